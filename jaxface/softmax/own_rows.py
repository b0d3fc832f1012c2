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

_TRIED_FOR_NOVELTY = 48
_ROUNDINGS = 30  # The identity subtracts, so a lesser share of the trace is lost.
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
    point: Point,
    count: int,
    by_row: AnyArray,
    distances: AnyArray,
    products_of: Callable[[AnyArray, AnyArray], AnyArray],
) -> tuple[AnyArray, AnyArray, Linear]:
    """Returns each block's chosen rows [K, M] and diagonal, and the inverse in Woodbury's identity.

    Args:
        point: Where the blocks are wanted.
        count: M.
        by_row: [K, N] the rows' weights in each block.
        distances: [K, N] their squared distances from its centre, in the survey's units.
        products_of: Takes rows [k, m] of the first k blocks, and a diagonal for each. Returns the
            centred rows' inner products [k, m, m], with each term divided by that diagonal.
    """
    chosen, eps = (
        curvature.choose(by_row, abs(distances), count),
        namespace(by_row).finfo(by_row.dtype).eps,
    )
    units = point.survey.units  # The rows left out become a diagonal, beside the penalty.
    novelty = _novelty(products_of(chosen.index[:1, :_TRIED_FOR_NOVELTY], units[None])[0])
    rest = _REST * chosen.bar * novelty + _ROUNDINGS * eps * chosen.trace + point.floor
    levels = point.damped_penalty + rest * units
    products = products_of(chosen.index, levels)
    products *= chosen.roots[:, :, None]
    products *= chosen.roots[:, None]
    roots = factor.inverse_root(products, products.diagonal(0, 1, 2) + 1, point.problem.rows.matmul)
    roots *= chosen.roots[:, None]
    return chosen.index, levels, blocks.from_roots(point, roots)


def inverse_of(point: Point, count: int, by_row: AnyArray) -> tuple[Linear, AnyArray]:
    """Returns the inverse of the blocks that weight the rows by [K, N], and their centres."""
    xp, rows, units = namespace(by_row), point.problem.rows, point.survey.units
    centres = centres_of(point, by_row)[1]
    crossed = rows.sum(lambda x: (None, thin.matmul(centres / units, x.T)))[1]
    distances = point.survey.lengths - 2 * crossed + dots(centres / units, centres)

    def products_of(index: AnyArray, levels: AnyArray) -> AnyArray:
        def of_blocks(k: AnyArray) -> AnyArray:
            x = rows.take(index[k])
            x -= centres[k, None]
            x *= levels[k, None] ** -0.5
            return rows.inner_products(x)

        return rows.in_batches(of_blocks, len(index), 2 * index.shape[1] * len(units))

    index, levels, solve = factored(point, count, by_row, distances, products_of)
    # One product serves all the classes, and reads just the chosen rows if they are fewer.
    pool = rows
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
