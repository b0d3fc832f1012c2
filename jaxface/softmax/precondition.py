"""Estimates of the inverse Hessian, which `ladder` lists from the cheapest to the best."""

import math
from collections.abc import Callable

from jaxface._math import factor, portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import dots
from jaxface.softmax import blocks, curvature, objective, own_rows
from jaxface.softmax.blocks import Linear
from jaxface.softmax.curvature import Point
from jaxface.softmax.ladder import Kind, Rung

# An inverse for the rows less their centres: (the weights' slopes, the bias's) -> their steps.
_Centred = Callable[[AnyArray, AnyArray], tuple[AnyArray, AnyArray]]

# A class's curvature changes within a few steps, so its scale is drawn toward the typical one.
_OWN_SCALE = 0.75


def at(point: Point, rung: Rung) -> Linear:
    """Returns the function that takes a constrained gradient to an estimate of Newton's step."""
    own = {Kind.OWN_ROWS: _for_each_class, Kind.EACH_CLASS: _for_each_class, Kind.WHOLE: _whole}
    centred_inverse, centres = own.get(rung.kind, _shared)(point, rung)

    def inverse(gradient: AnyArray) -> AnyArray:
        bias = gradient[:, -1:]
        weights, bias = centred_inverse(gradient[:, :-1] - bias * centres, bias)
        step = objective.joined(weights, bias - dots(weights, centres))
        return objective.constrain(point.problem, step)

    return inverse


def _for_each_class(point: Point, rung: Rung) -> tuple[_Centred, AnyArray]:
    by_row = curvature.by_class(point)
    if rung.kind is Kind.OWN_ROWS:
        inverse, centres = own_rows.inverse_of(point, rung.draws or 0, by_row)
    else:
        rows, features = point.problem.rows.shape
        roots, centres, _ = point.problem.rows.in_batches(
            lambda k: blocks.scatter_roots(point, rung.draws, by_row[k]),
            len(by_row),
            features * (4 * features + (rung.draws or rows)) + 8 * rows,
        )
        inverse = blocks.from_roots(point, roots)
    totals = by_row.sum(axis=1, keepdims=True) + point.floor

    def with_bias(weights: AnyArray, bias: AnyArray) -> tuple[AnyArray, AnyArray]:
        step = inverse(weights[: len(by_row)])
        if len(by_row) == 1:  # The second class mirrors the first, unless it is held at zero.
            step = namespace(step).concatenate([step, -step])
        return step, bias / totals

    return with_bias, centres


def _shared(point: Point, rung: Rung) -> tuple[_Centred, AnyArray]:
    """Corrects one matrix for each class by a scale, a centre and one direction.

    It needs no logits: with p for p (1 - p) on other classes' rows, the gradient has their sums.
    """
    xp, problem, floor, doubts = (
        namespace(point.parameters),
        point.problem,
        point.floor,
        point.doubts,
    )
    own = objective.class_sums(problem, doubts)
    totals = xp.maximum(own[:, -1:] + point.here.gradient[:, -1:], 0.1 * own[:, -1:]) + floor
    sums = (own + point.here.gradient - problem.penalty * point.parameters)[:, :-1]
    centres = sums / totals * problem.fit_intercept
    typical = totals.sum() / problem.present.sum(dtype=totals.dtype)
    by_row = doubts * (typical / (doubts.sum() + floor))
    if rung.kind is Kind.LOW_RANK:
        common, from_data = blocks.low_rank(point, rung.draws or 0, by_row)
    else:
        root, _, from_data = blocks.scatter_roots(point, rung.draws, by_row[None])
        common = blocks.from_roots(point, root)
    scales = 1 / (1 + _OWN_SCALE * from_data * (totals / typical - 1))
    # A class's own rows lie to one side of its centre, and its rivals' to the other.
    inside = objective.class_totals(problem.targets, len(own), point.own_bends)
    odds = inside[:, None] / xp.maximum(totals - inside[:, None], 0.1 * totals)
    spikes = (own[:, :-1] / (own[:, -1:] + floor) - sums / totals) * xp.sqrt(totals * odds)
    smoothed = scales * common(spikes)
    shrunk = smoothed / (1 + dots(smoothed, spikes))

    def inverse(weights: AnyArray, bias: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Adds each spike to its class's matrix, by Sherman and Morrison's formula."""
        return scales * common(weights) - shrunk * dots(smoothed, weights), bias / totals

    return inverse, centres


def _whole(point: Point, rung: Rung) -> tuple[_Centred, AnyArray]:
    xp, problem, doubts = namespace(point.parameters), point.problem, point.doubts
    classes, width = point.parameters.shape
    index, counts = portable.merged(*curvature.drawn(point.survey, doubts, rung.draws))
    x = problem.rows.take(index)
    centre = curvature.centre(point, x, doubts[index] * counts)
    logits = objective.logits_of(problem, point.parameters, x)
    lowest = 0.45 * math.log(xp.finfo(x.dtype).tiny)  # Their products must not be subnormal.
    odds = portable.exp_from(lowest, logits - logits.max(axis=0))
    chances = odds * (xp.sqrt(problem.shares[index] * counts) / odds.sum(axis=0))
    columns = xp.concatenate([(x - centre).T, xp.full((1, len(x)), problem.fit_intercept, x.dtype)])
    lifted = (chances[:, None] * columns.copy()).reshape(classes * width, -1)
    # Block (k, l) sums -p_k p_l x x'. Each row of blocks sums to zero, which gives the diagonal.
    is_own = xp.eye(classes, dtype=x.dtype)[:, None, :, None]
    pulls = problem.rows.inner_products(lifted).reshape(2 * (classes, width)) * (1 - is_own)
    totals = pulls[:, -1, :, -1].sum(axis=1, keepdims=True) + point.floor
    hessian = is_own * pulls.sum(axis=2, keepdims=True) - pulls
    if problem.reference_class:
        is_free = xp.arange(classes) < classes - 1
        hessian *= is_free[:, None, None, None] & is_free[:, None]
    hessian = hessian.reshape(len(lifted), -1)
    diagonal = hessian.diagonal().reshape(classes, width)[:, :-1]
    diagonal = xp.maximum(diagonal, 0.1 * blocks.least_diagonal(point, totals, rung.draws))
    diagonal = objective.joined(diagonal + problem.penalty, totals)
    root = factor.inverse_root(hessian, diagonal.ravel(), problem.rows.matmul)
    solve = blocks.from_roots(point, root)

    def inverse(weights: AnyArray, bias: AnyArray) -> tuple[AnyArray, AnyArray]:
        step = solve(objective.joined(weights, bias))
        return step[:, :-1], step[:, -1:]

    return inverse, centre
