"""The maps to and from a basis's coordinates."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxface._host import affine, chunks, inputs, rows
from jaxface._math.arrays import AnyArray
from jaxface.pca.basis import Basis

# Subtracting a mean that is within this of a variance, squared, after the product loses no more
# than three digits of a deviation in the worst case, and spares a pass over the rows.
_NEAR = 1e5


def transform(basis: Basis, x: Any) -> Array:
    """Returns the coordinates [N, C] of rows [N, D]."""
    return chunks.to_device(coordinates(basis, x))


def inverse_transform(basis: Basis, z: Any) -> Array:
    """Returns the rows [N, D] that have coordinates [N, C]: in NumPy's float64 if the mean is."""
    return inputs.placed_unless_rounded(reconstruction(basis, z))


def _for_rows(basis: Basis, x: AnyArray) -> Basis:
    if basis.components.ndim != 2:
        raise ValueError("this is a batch of bases; use jax.vmap over the transform too")
    return (
        jax.tree.map(np.asarray, basis)
        if rows.runs_here(x) and not inputs.is_traced(basis)
        else basis
    )


def _deviations(basis: Basis) -> AnyArray:
    return (basis.explained_variance + (basis.explained_variance == 0)) ** 0.5


def coordinates(basis: Basis, x: Any) -> AnyArray:
    """Does what `transform` does, but leaves a result on the host as it is."""
    x = inputs.as_rows(x, features=basis.mean.shape[-1], convert=False)
    basis = _for_rows(basis, x)
    mean, matrix, variances = basis.mean, basis.components.T, basis.explained_variance
    scale = 1 / _deviations(basis) if basis.whiten else None
    is_known = all(isinstance(leaf, np.ndarray) for leaf in (x, mean, matrix, variances))
    if (
        is_known
        and mean.dtype == matrix.dtype
        and mean @ mean <= _NEAR * variances.min(initial=np.inf)
    ):
        return affine.apply(x, matrix, shift=-(mean @ matrix), scale=scale)
    return affine.apply(x, matrix, centre=mean, scale=scale)


def reconstruction(basis: Basis, z: Any) -> AnyArray:
    """Does what `inverse_transform` does, but leaves a result on the host as it is."""
    z = inputs.as_rows(z, features=basis.components.shape[-2], convert=False)
    basis = _for_rows(basis, z)
    matrix = basis.components * _deviations(basis)[:, None] if basis.whiten else basis.components
    return affine.apply(z, matrix, shift=basis.mean)
