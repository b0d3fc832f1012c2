"""Inverses of the weights' blocks of the Hessian, each as a function of gradients [K, D]."""

from collections.abc import Callable

from jaxface._math import factor, moments, portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface.softmax import curvature
from jaxface.softmax.curvature import Point

Linear = Callable[[AnyArray], AnyArray]

_ROUNDINGS = 300  # A low-rank inverse subtracts, so a lesser share of its top curvature is lost.


def least_diagonal(point: Point, totals: AnyArray, draws: int | None) -> AnyArray:
    """A rare feature that the draws missed still has curvature."""
    return (1e-4 if draws is None else 0.1) * totals * point.survey.variances


def scatter_root(point: Point, draws: int | None, weights: AnyArray) -> tuple[AnyArray, ...]:
    """Returns a block's inverse root, its centre, and the share of its diagonal that is data's."""
    xp, rows = namespace(weights), point.problem.rows
    index, counts = portable.merged(*curvature.drawn(point, weights, draws))
    x, drawn = rows.take(index), weights[index] * counts
    centre = curvature.centre(point, x, drawn)
    block = moments.scatter(rows.like(x - centre), drawn)[1]
    least = least_diagonal(point, weights.sum() + point.floor, draws)
    diagonal = xp.maximum(block.diagonal(), least)
    penalised = diagonal + point.damped_penalty
    from_data = (diagonal / xp.where(penalised > 0, penalised, 1)).mean()
    return factor.inverse_root(block, penalised, rows.matmul), centre, from_data


def from_roots(point: Point, roots: AnyArray) -> Linear:
    """Returns the inverse of matrices with these inverse roots: one [n, n], or one for each row."""
    multiply = point.problem.rows.matmul

    def inverse(vectors: AnyArray) -> AnyArray:
        grouped = vectors.reshape(*roots.shape[:-2], -1, roots.shape[-1])
        return multiply(multiply(grouped, roots.mT), roots).reshape(vectors.shape)

    return inverse


def low_rank(point: Point, draws: int, weights: AnyArray) -> tuple[Linear, AnyArray]:
    """Inverts a few rows' scatter matrix. Also returns the share of the rest that is data's."""
    xp, multiply = namespace(weights), point.problem.rows.matmul
    index, counts = curvature.drawn(point, weights, draws)
    x, drawn = point.problem.rows.take(index), weights[index] * counts
    x = (x - curvature.centre(point, x, drawn)) * xp.sqrt(drawn)[:, None]
    values, mixing = factor.eigh(point.problem.rows.inner_products(x))
    # The directions that so few rows miss curve about as much as the lesser ones that they find.
    least = _ROUNDINGS * xp.finfo(x.dtype).eps * values[0]
    rest = xp.maximum(1.5 * values[draws // 2], least) + point.floor * point.floor
    values, level = xp.maximum(values[: draws // 2], rest), rest + point.damped_penalty
    vectors = multiply(mixing[: draws // 2] * values[:, None] ** -0.5, x)
    lost = (values - rest) / (values - rest + level)

    def inverse(slopes: AnyArray) -> AnyArray:
        return (slopes - multiply(multiply(slopes, vectors.T) * lost, vectors)) / level

    return inverse, rest / level
