"""The public PCA fit, and the maps to and from its coordinates."""

import dataclasses
import functools
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxface._host import chunks, inputs, moments, precision, threads
from jaxface._math import arrays
from jaxface._math.linalg import matmul
from jaxface.pca import spectral, subspace

METHODS = ("auto", "covariance", "gram", "svd", "randomized")
# Iterating on the rows costs as much as forming a matrix of this many times the block's width.
_PASSES = 56


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Basis:
    """The leading C principal components. A component beyond the data's rank is all zero."""

    mean: Array  # [D]
    components: Array  # [C, D] orthonormal; each one's largest entry is positive
    explained_variance: Array  # [C] descending
    total_variance: Array  # over all features
    whiten: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def explained_variance_ratio(self) -> Array:
        total = self.total_variance[..., None]
        return self.explained_variance / jnp.where(total > 0, total, 1)


def fit(
    x: Any,
    n_components: int | float | None = None,
    *,
    method: str = "auto",
    whiten: bool = False,
    sample_weight: Any = None,
    key: Array | None = None,
) -> Basis:
    """Finds the directions of greatest variance. It composes with jit, vmap and grad.

    Args:
        x: Rows [N, D], which may be sharded by row.
        n_components: How many to keep; None for all; or, outside jit, the share of the variance
            to keep, between 0 and 1.
        method: "covariance" (eigh of D x D), "gram" (eigh of N x N), "svd" or "randomized".
            That iterates from a random start to the same answer, and forms neither matrix. "auto"
            takes the cheapest. Sharded rows are never gathered, so they do not take "gram".
        whiten: Whether `transform` scales each component to unit variance.
        sample_weight: [N]. A weight of 2 is a repeated row, and a weight of 0 a deleted one.
        key: Seeds the iteration, which also finds a few eigenvectors of a large matrix.
            The default is a fixed key.

    Raises:
        ValueError: If the input is malformed or not finite.
    """
    x = inputs.as_rows(x)
    weights = inputs.as_weights(sample_weight, len(x))
    count = _component_count(n_components, min(x.shape))
    method = _choose(method, x, count)
    eager = not (inputs.is_traced(x, weights) or inputs.under_jit())
    order = x.shape[1] if method == "covariance" else min(x.shape)
    iterates = method == "randomized" or (method != "svd" and spectral.is_few(count, order))
    factors_large = order > threads.LARGEST_SERIAL and not iterates
    with threads.serial_blas(eager and chunks.on_cpu() and not factors_large):
        if method == "covariance":
            mean, scatter = moments.scatter(x, weights)
            basis = _from_covariance(mean, scatter, weights.sum(), key, count, whiten)
        else:
            rows = chunks.padded_length(x)
            centred, mean = moments.centred(x, weights, rows, exactly=True)
            basis = _from_rows(
                centred, mean, arrays.pad_rows(weights, rows), key, count, method, whiten
            )
        failed = eager and not np.isfinite(np.asarray(basis.total_variance))
    if failed:
        inputs.require_finite(x)
        raise ValueError(f"the variance of x overflows {arrays.working_dtype(x)}")
    if not (n_components is None or isinstance(n_components, numbers.Integral)):
        if not eager:
            raise ValueError("a share of the variance sets a shape; under jit give a whole number")
        kept = np.cumsum(np.asarray(basis.explained_variance_ratio), dtype=np.float64)
        count = min(int(np.searchsorted(kept, n_components, side="right")) + 1, count)
        basis = truncate(basis, count)
    if eager and _is_blurred(basis, x, weights):
        return _in_float64(x, weights, key, count, method, whiten)
    return basis


def truncate(basis: Basis, n_components: int) -> Basis:
    """Returns the basis that a fit with fewer components would give."""
    return dataclasses.replace(
        basis,
        components=basis.components[:n_components],
        explained_variance=basis.explained_variance[:n_components],
    )


def transform(basis: Basis, x: Any) -> Array:
    """Returns the coordinates [N, C] of rows [N, D]."""
    return _map(_transform, basis, x, len(basis.mean))


def inverse_transform(basis: Basis, z: Any) -> Array:
    """Returns the rows [N, D] that have coordinates [N, C]."""
    return _map(_inverse_transform, basis, z, len(basis.components))


def _map(function: Any, basis: Basis, x: Any, features: int) -> Array:
    x = inputs.as_rows(x, features=features)
    chunk = chunks.rows_per_chunk(8 * len(basis.mean), at_least=128)
    return chunks.to_device(chunks.map_rows(function, basis, x, chunk, portable=True))


def _deviations(basis: Basis) -> Array:
    return (basis.explained_variance + (basis.explained_variance == 0)) ** 0.5


def _transform(basis: Basis, x: Array) -> Array:
    z = (x - basis.mean) @ basis.components.T
    return z / _deviations(basis) if basis.whiten else z


def _inverse_transform(basis: Basis, z: Array) -> Array:
    return (z * _deviations(basis) if basis.whiten else z) @ basis.components + basis.mean


def _component_count(n_components: Any, most: int) -> int:
    if isinstance(n_components, numbers.Integral) and 1 <= int(n_components) <= most:
        return int(n_components)
    if n_components is None or (
        isinstance(n_components, numbers.Real) and 0 < float(n_components) < 1
    ):
        return most
    raise ValueError(
        f"n_components must be a whole number from 1 to min(rows, features) = {most}, "
        f"or a share between 0 and 1, not {n_components!r}"
    )


def _choose(method: str, x: Any, count: int) -> str:
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}")
    if method != "auto":
        return method
    rows, features = x.shape
    order = features if inputs.is_sharded(x) else min(rows, features)
    if order > _PASSES * subspace.width_for(count):
        return "randomized"
    return "covariance" if order == features else "gram"


def _is_blurred(basis: Basis, x: Any, weights: Any) -> bool:
    """Returns whether a kept variance is too small, beside the others, for float32 to resolve."""
    variances = np.asarray(basis.explained_variance)[: np.count_nonzero(np.asarray(weights)) - 1]
    if variances.dtype == np.float64 or inputs.is_sharded(x) or not len(variances):
        return False
    return bool(variances[-1] < max(1e-4 * variances[0], 1e-5 * float(basis.total_variance)))


def _in_float64(x: Any, weights: Any, key: Any, count: int, method: str, whiten: bool) -> Basis:
    precise, weights = np.asarray(x, np.float64), np.asarray(weights)
    with precision.float64_on_host():
        basis = fit(precise, count, method=method, whiten=whiten, sample_weight=weights, key=key)
        basis = jax.device_get(basis)
    # The rows' own rounding to float32 is not a direction of the data.
    squares = np.einsum("ij,ij->j", precise, precise) / len(x)
    noise = np.finfo(np.float32).eps ** 2 * (basis.components**2 @ squares)
    real = basis.explained_variance > 4 * noise * max(x.shape[1] / len(x), 1)
    kept = {"components": basis.components * real[:, None]}
    kept["explained_variance"] = basis.explained_variance * real
    return inputs.cast_floats(dataclasses.replace(basis, **kept), np.dtype(np.float32))


@functools.partial(jax.jit, static_argnames=("count", "whiten"))
def _from_covariance(
    mean: Array, scatter: Array, rows: Array, key: Array | None, count: int, whiten: bool
) -> Basis:
    values, vectors = spectral.top_eigh(scatter, count, key)
    return _basis(mean, values, vectors, jnp.trace(scatter), rows, whiten)


@functools.partial(jax.jit, static_argnames=("count", "method", "whiten"))
def _from_rows(
    centred: Array,
    mean: Array,
    weights: Array,
    key: Array | None,
    count: int,
    method: str,
    whiten: bool,
) -> Basis:
    weights = weights.astype(centred.dtype)
    if method == "gram":
        values, components = spectral.by_gram(centred, weights, count, key)
    elif method == "svd":
        values, components = spectral.by_svd(centred, weights, count)
    else:
        values, components = spectral.by_subspace(centred, weights, count, key)
    total = matmul(weights, jnp.sum(centred * centred, axis=1))
    return _basis(mean, values, components, total, jnp.sum(weights), whiten)


def _basis(
    mean: Array, values: Array, components: Array, total: Array, rows: Array, whiten: bool
) -> Basis:
    """Turns eigenvalues of the scatter matrix into variances, and fixes the components' signs."""
    # Weights count rows. If they sum to one or less they are shares, and nothing is corrected.
    freedom = jnp.maximum(rows - 1, jnp.minimum(rows, 1)).astype(mean.dtype)
    # Of entries that tie but for rounding the first decides, so that every method agrees.
    size = jnp.abs(components)
    largest = jnp.argmax(size >= (1 - 1e-4) * jnp.max(size, axis=1, keepdims=True), axis=1)
    signs = jnp.sign(jnp.take_along_axis(components, largest[:, None], axis=1))
    components = jnp.where(values[:, None] > 0, signs * components, 0)
    return Basis(mean, components, values / freedom, total / freedom, whiten)
