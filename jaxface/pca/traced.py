"""The PCA fit as a pure function."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._math import moments
from jaxface._math.rows import DeviceRows
from jaxface.pca import basis, derivative, spectral
from jaxface.pca.basis import Basis, Info
from jaxface.status import Status


@functools.partial(jax.jit, static_argnames=("count", "method"))
def fit(x: Array, origin: Array, weights: Array, key: Array, count: int, method: str) -> Basis:
    """Returns `count` components of the rows x + origin."""
    weights = weights.astype(x.dtype)
    mean = moments.weighted_mean(x, weights)
    centred = x - mean
    found = _spectrum(*lax.stop_gradient((centred, weights)), key, count, method)
    values, vectors = derivative.eigenpairs(count, centred, weights, found)
    trace = moments.squares(DeviceRows(centred), weights).sum()
    fitted = basis.from_scatter(mean + origin, values, vectors, trace, weights.sum())

    rounding = jnp.finfo(x.dtype).eps ** 2 * jnp.sum((fitted.components * fitted.mean) ** 2, axis=1)
    is_blurred = spectral.is_blurred(found, count, jnp.count_nonzero(weights) - 1)
    endings = {
        Status.INVALID: ~jnp.isfinite(trace) | jnp.any(weights < 0),
        Status.STEP_LIMIT: ~found.converged,
        Status.PRECISION_LIMIT: is_blurred | jnp.any(rounding > 1e-3 * fitted.explained_variance),
    }
    status = jnp.select(list(endings.values()), [code.value for code in endings])
    return dataclasses.replace(fitted, info=Info(status.astype(jnp.int8)))


def _spectrum(
    centred: Array, weights: Array, key: Array, count: int, method: str
) -> spectral.Spectrum:
    rows, start = (
        DeviceRows(centred),
        functools.partial(jax.random.normal, key, dtype=centred.dtype),
    )
    if method == "covariance":
        return spectral.by_covariance(rows, moments.scatter(rows, weights)[1], count, start)
    if method == "gram":
        # A derivative uses every pair that a whole decomposition finds. Otherwise jit drops them.
        is_few = spectral.is_few(count, len(centred), in_numpy=False)
        wanted = count if is_few else min(centred.shape)
        return spectral.by_gram(rows, weights, wanted, start)
    if method == "svd":
        return spectral.by_svd(rows, weights)
    return spectral.by_subspace(rows, weights, count, start)
