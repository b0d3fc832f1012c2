"""Inverses of the weights' blocks of the Hessian, each as a function of gradients [K, D]."""

from collections.abc import Callable

from jaxface._math import factor
from jaxface._math.arrays import AnyArray, namespace
from jaxface.softmax import curvature
from jaxface.softmax.curvature import Point

Linear = Callable[[AnyArray], AnyArray]

_ROUNDINGS = 300  # A low-rank inverse subtracts, so a lesser share of its top curvature is lost.


def least_diagonal(point: Point, totals: AnyArray, draws: int | None) -> AnyArray:
    """A rare feature that the draws missed still has curvature."""
    return (1e-4 if draws is None else 0.1) * totals * point.survey.variances


def scatter_roots(point: Point, draws: int | None, by_row: AnyArray) -> tuple[AnyArray, ...]:
    """Returns each block's inverse root, its centre, and the data's share of its diagonal."""
    xp, rows = namespace(by_row), point.problem.rows
    if draws is None:
        x, roots = xp.stack(len(by_row) * [rows.take(slice(None))]), xp.sqrt(by_row)
    else:
        index, roots, *_ = curvature.choose(by_row, point.survey.sizes[None], draws)
        x = rows.take(index)
    centres = curvature.centre(point, x, roots**2)
    x -= centres[:, None]
    x *= roots[:, :, None]
    scatters = rows.inner_products(x.mT)
    least = least_diagonal(point, by_row.sum(axis=1, keepdims=True) + point.floor, draws)
    diagonal = xp.maximum(scatters.diagonal(0, 1, 2), least)
    penalised = diagonal + point.damped_penalty
    from_data = (diagonal / xp.where(penalised > 0, penalised, 1)).mean(axis=1)
    return factor.inverse_root(scatters, penalised, rows.matmul), centres, from_data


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
    index, counts = curvature.drawn(point.survey, weights, draws)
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
