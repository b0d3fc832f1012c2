"""The sigmoids that turn margins into log odds, fitted to margins on held-out rows.

First all problems share one slope and have no intercept, which is all that a few rows a class can
support. Then each problem's own slope and intercept move from there as far as its rows justify.
Both steps maximise the likelihood of the coupled probabilities, not that of each pair alone.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface.svm.families import all_pairs
from jaxface.svm.votes import softmax

_LOG_SLOPES = (-7.0, 21.0)
_BISECTIONS, _STEPS = 12, 24
_LEAST_SPREAD = 0.01  # Margins that vary less than this show only the solver's tolerance.
_PRIOR = 8.0  # How stiffly a problem of one row is held to the shared sigmoid.


class HeldOut(NamedTuple):
    """What models that did not see N rows made of them."""

    margins: AnyArray  # [K, N] the row's own class's over each class, or each class's over the rest
    codes: AnyArray  # [N] each row's class
    weights: AnyArray  # [N]; zero where the model did not know the row's class
    known: AnyArray  # [K, N] whether the model knew the class


def _repeat(count: int, function: Callable[[AnyArray], AnyArray], state: AnyArray) -> AnyArray:
    if namespace(state) is not np:
        return jax.lax.fori_loop(0, count, lambda _, state: function(state), state)
    return functools.reduce(lambda state, _: function(state), range(count), state)


def _shared_slope(leads: AnyArray, own: AnyArray, known: AnyArray, weights: AnyArray) -> AnyArray:
    """Returns the slope that maximises the likelihood of Platt's smoothed targets."""
    # One imagined row on the margin decides the slope when no class has a row to spare.
    xp, classes = namespace(leads, weights), known.any(axis=1, keepdims=True)
    first = xp.arange(len(classes))[:, None] == classes.argmax()
    own, known = xp.hstack([own, first]), xp.hstack([known, classes])
    leads = xp.where(own, 0, xp.hstack([leads, xp.ones_like(leads[:, :1])]))
    rivals, count = known & ~own, weights.sum()
    weights = xp.append(weights, xp.ones_like(count))
    target = (
        (leads * rivals).sum(axis=0)
        / xp.maximum(rivals.sum(axis=0, dtype=leads.dtype), 1)
        / (count + 3)
    )

    def loss_slope_and_curvature(slope: AnyArray) -> tuple[AnyArray, AnyArray]:
        chances = softmax(-slope * leads, known | own)
        mean = (chances * leads).sum(axis=0)
        return (weights * (target - mean)).sum(), (weights * chances * (leads - mean) ** 2).sum()

    def halve(ends: AnyArray) -> AnyArray:
        middle = ends.mean()
        is_past = loss_slope_and_curvature(xp.exp(middle))[0] > 0
        return xp.where(is_past, xp.stack([ends[0], middle]), xp.stack([middle, ends[1]]))

    ends = _repeat(_BISECTIONS, halve, xp.asarray(_LOG_SLOPES, leads.dtype))
    slope = xp.exp(portable.stop_gradient(ends).mean())
    for _ in range(2):  # Newton's steps make it exact, and give it its derivative.
        gradient, curvature = loss_slope_and_curvature(slope)
        slope = slope - xp.clip(gradient / (curvature + 1e-30), -slope / 100, slope / 100)
    return slope


def _fit(held_out: HeldOut, one_vs_one: bool) -> tuple[AnyArray, AnyArray]:
    margins, codes, weights, known = held_out
    xp, classes = namespace(held_out), len(margins)
    own = portable.one_hot(codes, classes)
    count = (weights > 0).sum(dtype=weights.dtype)
    weights = weights * (count / xp.maximum(weights.sum(), 1e-30))
    leads = margins if one_vs_one else portable.pick(margins, codes) - margins
    shared = _shared_slope(leads, own, known, weights)

    def by_problem(values: AnyArray, sign: int) -> AnyArray:
        """Sums values [K, N] over each problem's rows. `sign` is that of a pair's second class."""
        if not one_vs_one:
            return values @ weights
        sums = portable.sum_by_code(codes, classes, weights, values.T).T
        return sums + sign * sums.T

    def at_rows(values: AnyArray) -> AnyArray:
        return values[:, codes] if one_vs_one else values[:, None]

    # Margins are taken about their mean, in units of their spread, so one prior suits any C.
    counted = (known & ~own if one_vs_one else known).astype(margins.dtype)
    rows = by_problem(counted, 1) + 1e-6
    mean = by_problem(counted * margins, -1) / rows
    spread = xp.sqrt(
        by_problem(counted * (margins - at_rows(mean)) ** 2, 1) / rows + _LEAST_SPREAD**2
    )
    units, start = (margins - at_rows(mean)) / at_rows(spread), shared * margins
    direction = -1 if one_vs_one else 1  # In a duel, the rival's odds fall as the margin rises.
    stiffness = _PRIOR / xp.sqrt(1 + rows)

    def step(changes: AnyArray) -> AnyArray:
        logits = start + at_rows(changes[0]) * units + at_rows(changes[1])
        chances = softmax(direction * logits * (counted if one_vs_one else 1), known | own)
        errors = direction * (chances - own) * counted
        curvature = (chances if one_vs_one else 2 * chances * (1 - chances)) * counted
        of_a = by_problem(errors * units, 1) + stiffness * changes[0]
        of_b = by_problem(errors, -1) + stiffness * changes[1]
        aa, ab = by_problem(curvature * units**2, 1) + stiffness, by_problem(curvature * units, -1)
        bb = by_problem(curvature, 1) + stiffness
        newton = xp.stack([bb * of_a - ab * of_b, aa * of_b - ab * of_a]) / (aa * bb - ab**2)
        return changes - newton / xp.maximum(abs(newton).max(axis=0), 1)

    changes = _repeat(_STEPS, step, xp.zeros((2, *mean.shape), margins.dtype))
    slope, intercept = shared + changes[0] / spread, changes[1] - changes[0] * mean / spread
    if not one_vs_one:
        return slope, intercept
    first, second = all_pairs(classes).T
    return slope[second, first], intercept[second, first]


_traced_fit = jax.jit(_fit, static_argnums=1)


def fit_sigmoids(held_out: HeldOut, *, one_vs_one: bool) -> tuple[AnyArray, AnyArray]:
    """Returns each problem's slope and intercept [P]."""
    with np.errstate(all="ignore"):
        return (_fit if namespace(held_out) is np else _traced_fit)(held_out, one_vs_one)
