"""The maps to and from a basis's coordinates."""

from typing import Any

import numpy as np
from jax import Array

from jaxface._host import affine, devices, inputs
from jaxface._math.arrays import AnyArray, namespace
from jaxface.pca.basis import Basis

# Subtracting the mean after the product spares a pass over the rows. That is done where its
# squared length is within this many of the least variance, so that at most three digits are lost.
_NEAR = 1e5


def transform(basis: Basis, x: Any) -> Array:
    """Returns the coordinates [N, C] of rows [N, D]."""
    return devices.to_device(coordinates(basis, x))


def inverse_transform(basis: Basis, z: Any) -> Array:
    """Returns the rows [N, D] that have coordinates [N, C]: in NumPy's float64 if the mean is."""
    return inputs.placed_unless_rounded(reconstruction(basis, z))


def _leaves(basis: Basis, x: AnyArray) -> tuple[AnyArray, ...]:
    """Returns the mean, the components and the variances: in NumPy if the rows are."""
    if basis.components.ndim != 2:
        raise ValueError("this is a batch of bases; use jax.vmap over the transform too")
    leaves = (basis.mean, basis.components, basis.explained_variance)
    on_host = isinstance(x, np.ndarray) and not inputs.is_traced(leaves)
    return tuple(map(np.asarray, leaves)) if on_host else leaves


def _deviations(variances: AnyArray) -> AnyArray:
    return (variances + (variances == 0)) ** 0.5


def coordinates(basis: Basis, x: Any) -> AnyArray:
    """Does what `transform` does, but leaves a result on the host as it is."""
    x = inputs.as_rows(x, features=basis.mean.shape[-1], convert=False)
    mean, components, variances = leaves = _leaves(basis, x)
    scale = 1 / _deviations(variances) if basis.whiten else None
    # `@` would wake BLAS's threads, which would then compete with ours.
    if (
        namespace(*leaves) is np
        and mean.dtype == components.dtype in (np.float32, np.float64)
        and np.vecdot(mean, mean) <= _NEAR * variances.min(initial=np.inf)
    ):
        shift = -np.vecdot(components, mean)
        return affine.apply(x, components.T, shift=shift, scale=scale)
    return affine.apply(x, components.T, centre=mean, scale=scale)


def reconstruction(basis: Basis, z: Any) -> AnyArray:
    """Does what `inverse_transform` does, but leaves a result on the host as it is."""
    z = inputs.as_rows(z, features=basis.components.shape[-2], convert=False)
    mean, components, variances = _leaves(basis, z)
    matrix = components * _deviations(variances)[:, None] if basis.whiten else components
    return affine.apply(z, matrix, shift=mean)
