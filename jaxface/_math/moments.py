"""Centres, spreads and scatter matrices of weighted rows."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxface._math import linalg
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul
from jaxface._math.rows import Rows

_BLOCK = 192


def weighted_mean(x: AnyArray, weights: AnyArray) -> AnyArray:
    """Returns the mean [D] of rows [N, D]. A second pass removes the first one's rounding."""
    shares = weights / weights.sum()
    rough = matmul(shares, x)
    return rough + matmul(shares, x - rough)


def draw(weights: AnyArray, count: int) -> AnyArray:
    """Returns the indices of `count` evenly spaced draws, each row in proportion to its weight."""
    xp = namespace(weights)
    running = xp.cumsum(weights.astype(float) if xp is np else weights)
    marks = running[-1] * (xp.arange(count, dtype=running.dtype) + 0.5) / count
    return xp.minimum(xp.searchsorted(running, marks), len(weights) - 1)


def sample_size(rows: int, features: int) -> int:
    """Returns how many rows show `centre_and_spread` enough, at little cost beside a fit."""
    return min(max(2**15 // features, 15), 127, rows)


def centre_and_spread(sample: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns each feature's centre and spread [D], which outliers hardly change.

    The centre is the median where a feature lies far from zero, and otherwise zero. The spread is
    near the standard deviation of normal data, and zero if the sample is constant. It comes from
    the gaps between neighbouring values, so the distance between clusters hardly counts.
    """
    xp, tail = namespace(sample), len(sample) // 16
    ordered = xp.sort(sample, axis=0)
    median, width = ordered[len(sample) // 2], ordered[-1 - tail] - ordered[tail]
    gaps = xp.sort(xp.concatenate([0 * ordered[:1], ordered[1:] - ordered[:-1]]), axis=0)
    count = (gaps > 0).sum(axis=0)
    median_gap = xp.take_along_axis(gaps, (len(gaps) - 1 - count // 2)[None], axis=0)[0]
    spread = 0.4 * median_gap * count.astype(gaps.dtype)
    return xp.where(abs(median) > 2 * width, median, 0), spread


def symmetric_product(x: AnyArray, weights: AnyArray) -> AnyArray:
    """Returns x' diag(weights) x, computing only its upper half."""
    if namespace(x, weights) is np:
        scaled = x if (weights == 1).all() else x * np.sqrt(weights)[:, None]
        return scaled.T @ scaled
    # The barrier has each strip transposed once, and not once for each product that reads it.
    edges = linalg.strip_edges(x.shape[1], _BLOCK)
    strips = lax.optimization_barrier([jnp.asarray(x)[:, a:b].T for a, b in edges])
    return linalg.mirrored([strip * weights for strip in strips], strips)


def scatter(rows: Rows, weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns the rows' weighted sum [D], and X' diag(weights) X, [D, D]."""

    def terms(x: AnyArray, weights: AnyArray) -> tuple[tuple, None]:
        return (matmul(weights, x), symmetric_product(x, weights)), None

    return rows.sum(terms, weights, is_square=True)[0]


def squares(rows: Rows, weights: AnyArray) -> AnyArray:
    """Returns the diagonal [D] of that matrix."""
    return rows.sum(lambda x, weights: (matmul(weights, x * x), None), weights)[0]
