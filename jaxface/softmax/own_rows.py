"""Inverts each class's block of the Hessian through the few rows that bend it most.

Where classes are nearly separable, most rows are sure, and a block is a diagonal plus the scatter
of a few hundred rows. Woodbury's identity inverts that with a matrix of their inner products.
"""

from typing import NamedTuple

from jaxface._math import arrays, factor, portable, thin
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import dots, matmul
from jaxface.softmax import blocks
from jaxface.softmax.blocks import Linear
from jaxface.softmax.curvature import Point

_GOLDEN = 0.618034  # Its multiples are spread evenly, and stand in for random numbers.
_TRIED_FOR_NOVELTY = 48
_ROUNDINGS = 30  # The identity subtracts, so a lesser share of the trace is lost.
_REST = 0.7  # of the new curvature that the weightiest row left out would bring


class _Chosen(NamedTuple):
    index: AnyArray  # [K, M]
    roots: AnyArray  # [K, M] of the weights with which those rows stand for all
    bar: AnyArray  # [K, 1] the most curvature that a row left out can have
    trace: AnyArray  # [K, 1] the curvature of all the chosen rows


def _choose(by_row: AnyArray, sizes: AnyArray, count: int) -> _Chosen:
    """Samples by priority (Duffield, Lund and Thorup 2007), which keeps every weighty row."""
    xp, length = namespace(by_row), by_row.shape[1]
    claims = by_row * sizes / (1 - xp.arange(length, dtype=by_row.dtype) * _GOLDEN % 1)
    index = arrays.top_k(claims, count)
    by_row, sizes, claims = (xp.take_along_axis(a, index, axis=1) for a in (by_row, sizes, claims))
    bar = claims.min(axis=1, keepdims=True) * (count < length)
    weights = xp.maximum(by_row, bar / xp.where(sizes > 0, sizes, 1))
    return _Chosen(index, xp.sqrt(weights), bar, dots(weights, sizes))


def _novelty(x: AnyArray) -> AnyArray:
    """Returns the typical share of a row's square that is outside the earlier rows' span."""
    xp, products = namespace(x), matmul(x, x.T)
    pivots = factor.inverse_root(products, products.diagonal()).diagonal() ** -2
    return xp.minimum(xp.median((pivots / products.diagonal())[len(x) // 2 :]), 1)


def inverse_of(point: Point, count: int, by_row: AnyArray) -> tuple[Linear, AnyArray]:
    """Returns the inverse of the blocks that weight the rows by [K, N], and their centres."""
    xp, rows, penalty = namespace(by_row), point.problem.rows, point.damped_penalty
    totals = by_row.sum(axis=1, keepdims=True) + point.floor
    centres = rows.sum(lambda x, weights: (thin.matmul(weights, x), None), by_row)[0]
    centres *= point.problem.fit_intercept / totals
    units = point.survey.units
    crossed = rows.sum(lambda x: (None, thin.matmul(centres / units, x.T)))[1]
    distances = point.survey.lengths - 2 * crossed + dots(centres / units, centres)
    chosen = _choose(by_row, abs(distances), count)

    def standardised(k: AnyArray, count: int, squares: AnyArray) -> AnyArray:
        x = rows.take(chosen.index[k, :count])
        x -= centres[k]
        x *= squares**-0.5
        return x

    # The rows left out become a diagonal, beside the penalty.
    rest = _REST * chosen.bar * _novelty(standardised(0, _TRIED_FOR_NOVELTY, units))
    rest += _ROUNDINGS * xp.finfo(by_row.dtype).eps * chosen.trace + point.floor
    levels = penalty + rest * units
    products = rows.each(
        lambda k: rows.inner_products(standardised(k, count, levels[k])), xp.arange(len(by_row))
    )
    products *= chosen.roots[:, :, None] * chosen.roots[:, None]
    roots = factor.inverse_root(products, products.diagonal(0, 1, 2) + 1, rows.matmul)
    solve = blocks.from_roots(point, roots * chosen.roots[:, None])
    # One product serves all the classes, and reads just the chosen rows if they are fewer.
    pool, index = rows, chosen.index
    if index.size < rows.shape[0]:
        pool = rows.like(rows.take(index.ravel()))
        index = xp.arange(index.size).reshape(index.shape)
    where = (xp.arange(len(by_row))[:, None], index)

    def inverse(slopes: AnyArray) -> AnyArray:
        step = slopes / levels
        along = pool.sum(lambda x: (None, thin.matmul(step, x.T)))[1]
        pulls = solve(along[where] - dots(step, centres))
        by_pool = portable.put(xp.zeros_like(along), where, pulls)
        pulled = pool.sum(lambda x, pulls: (thin.matmul(pulls, x), None), by_pool)[0]
        return step - (pulled - pulls.sum(axis=1, keepdims=True) * centres) / levels

    return inverse, centres
