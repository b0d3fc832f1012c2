"""Inverts each class's block of the Hessian through the few rows that bend it most.

Where classes are nearly separable, most rows are sure, and a block is a diagonal plus the scatter
of a few hundred rows. Woodbury's identity inverts that with a matrix of their inner products.
"""

from collections.abc import Callable

from jaxface._math import factor, portable, thin
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import dots
from jaxface.softmax import blocks, curvature
from jaxface.softmax.blocks import Linear
from jaxface.softmax.curvature import Point

# (some blocks [k], rows of each [k, m], a diagonal for each) -> the inner products [k, m, m] of
# those rows less their block's centre, with each term divided by that diagonal
Products = Callable[[AnyArray, AnyArray, AnyArray], AnyArray]

_TRIED_FOR_NOVELTY = 48
_ROUNDINGS = 30  # The identity subtracts, so a lesser share of the trace is lost.
_WORTH_POOLING = 0.85  # of all the rows
_REST = 0.7  # of the new curvature that the weightiest row left out would bring


def _novelty(products: AnyArray) -> AnyArray:
    """Returns the typical share of a row's square that is outside the earlier rows' span."""
    xp = namespace(products)
    pivots = factor.inverse_root(products, products.diagonal()).diagonal() ** -2
    return xp.minimum(xp.median((pivots / products.diagonal())[len(products) // 2 :]), 1)


def centres_of(point: Point, by_row: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns the shares [K, N] of the rows in each block's centre, and those centres."""
    totals = by_row.sum(axis=1, keepdims=True) + point.floor
    shares = by_row * (point.problem.fit_intercept / totals)
    return shares, point.problem.rows.sum(lambda x, s: (thin.matmul(s, x), None), shares)[0]


def factored(
    point: Point, count: int, by_row: AnyArray, distances: AnyArray, products_of: Products
) -> tuple[AnyArray, AnyArray, Linear]:
    """Returns the blocks' chosen rows [K, M], diagonals, and inverses in Woodbury's identity.

    The rows' weights in the blocks, and their squared distances from the centres, are [K, N].
    """
    xp, rows, units = namespace(by_row), point.problem.rows, point.survey.units
    chosen = curvature.choose(by_row, abs(distances), count)
    tried = products_of(xp.arange(1), chosen.index[:1, :_TRIED_FOR_NOVELTY], units[None])
    # The rows left out become a diagonal, beside the penalty.
    rest = _REST * chosen.bar * _novelty(tried[0])
    rest += _ROUNDINGS * xp.finfo(by_row.dtype).eps * chosen.trace + point.floor
    levels = point.damped_penalty + rest * units

    def roots_of(k: AnyArray) -> AnyArray:
        products, scales = products_of(k, chosen.index[k], levels[k]), chosen.roots[k, None]
        products *= scales
        products *= scales.mT
        return factor.inverse_root(products, products.diagonal(0, 1, 2) + 1, rows.matmul) * scales

    roots = rows.in_batches(roots_of, len(by_row), count * (len(units) + 4 * count))
    return chosen.index, levels, blocks.from_roots(point, roots)


def inverse_of(point: Point, count: int, by_row: AnyArray) -> tuple[Linear, AnyArray]:
    """Returns the inverse of the blocks that weight the rows by [K, N], and their centres."""
    xp, rows, units = namespace(by_row), point.problem.rows, point.survey.units
    centres = centres_of(point, by_row)[1]
    crossed = rows.sum(lambda x: (None, thin.matmul(centres / units, x.T)))[1]
    distances = point.survey.lengths - 2 * crossed + dots(centres / units, centres)

    def products_of(k: AnyArray, index: AnyArray, levels: AnyArray) -> AnyArray:
        x = rows.take(index)
        x -= centres[k, None]
        x *= levels[:, None] ** -0.5
        return rows.inner_products(x)

    index, levels, solve = factored(point, count, by_row, distances, products_of)
    # One product serves all the classes, and reads just the chosen rows if they are fewer.
    pool, (pooled, places) = rows, portable.distinct(index)
    if len(pooled) < _WORTH_POOLING * rows.shape[0]:
        pool, index = rows.like(rows.take(pooled)), places
    where = (xp.arange(len(by_row))[:, None], index)

    def inverse(slopes: AnyArray) -> AnyArray:
        step = slopes / levels
        along = pool.sum(lambda x: (None, thin.matmul(step, x.T)))[1]
        pulls = solve(along[where] - dots(step, centres))
        by_pool = portable.put(xp.zeros_like(along), where, pulls)
        pulled = pool.sum(lambda x, pulls: (thin.matmul(pulls, x), None), by_pool)[0]
        return step - (pulled - pulls.sum(axis=1, keepdims=True) * centres) / levels

    return inverse, centres
