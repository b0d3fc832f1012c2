"""The public PCA fit. It checks its input, and decides once where the work runs."""

import dataclasses
import numbers
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxface import status
from jaxface._host import chunks, inputs, rows
from jaxface._math import arrays
from jaxface.pca import eager, subspace, traced
from jaxface.pca.basis import Basis, truncate

METHODS = ("auto", "covariance", "gram", "svd", "randomized")
# Iterating on the rows costs as much as forming a matrix of this many times the block's width.
_PASSES = 56


def fit(
    x: Any,
    n_components: int | float | None = None,
    *,
    method: str = "auto",
    whiten: bool = False,
    sample_weight: Any = None,
    key: Array | int | None = None,
    memory_budget: int | None = None,
) -> Basis:
    """Finds the directions of greatest variance. It composes with jit, vmap and grad.

    Called eagerly, it starts again in float64 if float32 cannot resolve a kept variance.

    Args:
        x: Rows [N, D], which may be sharded by row, or be a memory map.
        n_components: How many to keep; None for all; or, outside jit, the share of the variance
            to keep, between 0 and 1.
        method: "covariance" (eigh of D x D), "gram" (eigh of N x N), "svd" or "randomized".
            That iterates from a random start to the same answer, and forms neither matrix. "auto"
            takes the cheapest. Sharded rows are never gathered, so they do not take "gram".
        whiten: Whether `transform` scales each component to unit variance.
        sample_weight: [N]. A weight of 2 is a repeated row, and a weight of 0 a deleted one.
        key: A key or a seed for the iteration, which also finds a few eigenvectors of a large
            matrix. The default is fixed.
        memory_budget: Bytes for chunks and a centred copy of host rows. Where that copy is too
            large, "auto" works through them a chunk at a time.

    Raises:
        ValueError: If the input is malformed or not finite.
    """
    x = inputs.as_rows(x, convert=False)
    weights, key = inputs.as_weights(sample_weight, len(x)), 0 if key is None else key
    count, share = _count_and_share(n_components, min(x.shape))
    budget = chunks.memory_budget(memory_budget, x)
    job = eager.Job(x, weights, count, share, _choose(method, x, count, budget), key, budget)
    if inputs.is_traced(x, weights, key) or (not rows.runs_here(x) and inputs.under_jit()):
        if share is not None:
            raise ValueError("under jit, n_components must be a whole number, as it sets a shape")
        basis = _on_device(job)
    else:
        basis = _on_host(job) if rows.runs_here(x) else _eagerly_on_device(job)
    if (info := inputs.concrete(basis.info)) is not None:
        status.check(dataclasses.replace(basis, info=info))
    return dataclasses.replace(basis, whiten=whiten)


def _on_host(job: eager.Job) -> Basis:
    seed = job.key if isinstance(job.key, int | np.integer) else jax.random.key_data(job.key)
    basis = eager.fit(job._replace(x=np.asarray(job.x), key=np.ravel(seed)))
    fields = ("mean", "components", "explained_variance", "total_variance")
    placed = {name: inputs.placed_unless_rounded(getattr(basis, name)) for name in fields}
    return dataclasses.replace(basis, **placed)


def _on_device(job: eager.Job) -> Basis:
    x, origin = inputs.as_floats(job.x, "x"), np.zeros(job.x.shape[1])
    dtype = arrays.working_dtype(x)
    if x.dtype != dtype:  # These host rows are centred before they are rounded.
        with np.errstate(all="ignore"):
            origin = eager.rough_moments(x, np.ones(len(x)))[0].astype(dtype)
            x = (x - origin).astype(dtype)
    key = jax.random.key(job.key) if isinstance(job.key, int | np.integer) else job.key
    return traced.fit(x, origin.astype(dtype), job.weights, key, job.components, job.method)


def _eagerly_on_device(job: eager.Job) -> Basis:
    basis = _on_device(job)
    if np.asarray(basis.info.status) == status.Status.INVALID:
        inputs.require_finite(job.x)
    if job.share is None and np.asarray(basis.info.converged):
        return basis
    if job.share is not None:
        variances, total = jax.device_get((basis.explained_variance, basis.total_variance))
        count = eager.count_for(job.share, variances, total)
        # The fault may lie in the components that are dropped.
        again = job._replace(components=count, share=None)
        return (
            truncate(basis, count)
            if np.asarray(basis.info.converged)
            else _eagerly_on_device(again)
        )
    return basis if inputs.is_sharded(job.x) else _on_host(job)


def _count_and_share(n_components: Any, most: int) -> tuple[int, float | None]:
    if isinstance(n_components, numbers.Integral) and 1 <= int(n_components) <= most:
        return int(n_components), None
    if n_components is None:
        return most, None
    if isinstance(n_components, numbers.Real) and 0 < float(n_components) < 1:
        return most, float(n_components)
    raise ValueError(
        f"n_components must be a whole number from 1 to min(rows, features) = {most}, "
        f"or a share between 0 and 1, not {n_components!r}"
    )


def _choose(method: str, x: Any, count: int, budget: int) -> str:
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}")
    if method != "auto":
        return method
    order = x.shape[1] if inputs.is_sharded(x) else min(x.shape)
    width = subspace.width_for(count)
    is_too_large = isinstance(x, np.ndarray) and order < x.shape[1] and 4 * x.size > budget
    if order > _PASSES * width or (is_too_large and order > 4 * width):
        return "randomized"
    return "covariance" if order == x.shape[1] else "gram"
