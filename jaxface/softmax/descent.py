"""Preconditioned L-BFGS, which moves up to a better preconditioner when its progress calls for one.

A phase is a run of steps with one preconditioner. `stopping` says when the descent is over.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import inner
from jaxface.softmax import ladder, lbfgs, line_search, objective, stopping
from jaxface.softmax.curvature import Point
from jaxface.softmax.ladder import Kind, Rung
from jaxface.softmax.space import Smoother, Space
from jaxface.softmax.stopping import Progress

_MEMORY, _SHORT_MEMORY = 12, 5  # in steps
_MANY_WEIGHTS = 2**17  # From here, reading a long memory costs more than the steps that it saves.
_SHORTEST_NEWTON_PHASE, _SHORTEST_PHASE, _LONGEST_PHASE = 2, 4, 400  # in steps
_CHEAP_REFRESH = 5  # in steps
_STALE = 0.97  # Once the objective has fallen to this share, the curvature has changed too.
_MOST_TIMES_AS_LONG = 4  # Early steps show a rate too poorly to predict further ahead.
_SLOWING = 1.5  # Later steps gain less than the earlier ones did.
_SHORT, _STUMBLES = 0.4, 2  # Steps that short, that often, show rows that it does not know of.
_TRUST = 0.6
_DAMPING = 15


class Settings(NamedTuple):
    max_steps: int
    rungs: tuple[Rung, ...]
    may_sample: bool
    known_slow: bool = False  # whether an earlier descent has shown the need for full caution
    report: Callable[[int, float], None] | None = None  # told of each step, if it runs in NumPy


class _Descent(NamedTuple):
    space: Space
    tol: AnyArray
    settings: Settings
    is_cold: bool


class _Step(NamedTuple):
    progress: Progress
    memory: lbfgs.Memory
    move: AnyArray  # the last one
    gradient: AnyArray  # before that move
    smoothed: AnyArray  # that gradient times the preconditioner
    pair: lbfgs.Pair  # the last one remembered
    stumbles: AnyArray  # the steps of this phase that had to be cut short


def begin(space: Space, start: AnyArray | None, settings: Settings) -> Progress:
    """Returns a descent that has taken no step. With no `start`, it is at the classes' shares."""
    parameters, here = space.at_prior() if start is None else (start, space.evaluate(start))
    return stopping.begin(parameters, here, settings.max_steps)


def run(
    space: Space, progress: Progress, tol: AnyArray, settings: Settings, *, is_cold: bool
) -> tuple[Progress, int]:
    """Returns the descent at its end, and the index of the last rung that it used."""
    descent, reached = _Descent(space, tol, settings, is_cold), -1
    rungs = settings.rungs if settings.max_steps else ()
    for rung, better in itertools.zip_longest(rungs, rungs[1:]):
        reached += stopping.is_running(progress)
        stays = functools.partial(_stays, descent, rung, better, progress)
        progress = portable.while_loop(
            stays, functools.partial(_phase, descent, rung, stays), progress
        )
    return progress, reached


def _distance(descent: _Descent, progress: Progress) -> AnyArray:
    """Returns how far from the optimum the descent seems, from 0 to 1."""
    caution = stopping.caution(descent.space.problem, progress, descent.settings.known_slow)
    return namespace(caution).minimum(progress.estimate / caution, 1)


def _stays(
    descent: _Descent,
    rung: Rung,
    better: Rung | None,
    first: Progress,
    progress: Progress,
) -> AnyArray:
    """Returns whether finishing at the rate seen on this rung is cheaper than moving up."""
    xp, running = namespace(progress.steps), stopping.is_running(progress)
    if better is None:
        return running
    gained = xp.log(_distance(descent, first) / _distance(descent, progress))
    to_gain = xp.maximum(
        xp.log(progress.estimate / descent.tol), xp.log(progress.norm / descent.tol) / 2
    )
    is_telling = (gained > 0) & ~stopping.is_misled(progress)
    as_long_again = xp.minimum(xp.where(is_telling, to_gain / gained, xp.inf), _MOST_TIMES_AS_LONG)
    steps_left = _SLOWING * (progress.steps - first.steps) * as_long_again
    return running & (steps_left * rung.step <= ladder.finishing_cost(better))


def _damping(descent: _Descent, progress: Progress) -> AnyArray:
    """Returns what a preconditioner adds to the penalty, as in Levenberg's method.

    Far from the optimum, rows that are sure now may not stay so, and long steps overshoot.
    """
    xp, size = namespace(progress.steps), progress.here.size
    # After one step, the only estimate is from before it, and overstates the distance.
    distance = xp.where(progress.steps > 1, _distance(descent, progress), 0)
    return _DAMPING * distance * progress.here.value / xp.where(size > 0, size, xp.inf)


def _phase(
    descent: _Descent, rung: Rung, stays: Callable[[Progress], AnyArray], first: Progress
) -> Progress:
    xp, space = namespace(first.steps), descent.space
    point = Point(space.problem, space.survey, *first[:2], _damping(descent, first))
    smoother = space.smoother(point, rung)
    cost = round(rung.build / rung.step)
    shortest = max(cost, _SHORTEST_NEWTON_PHASE if rung.kind is Kind.WHOLE else _SHORTEST_PHASE)
    if descent.is_cold and cost <= _CHEAP_REFRESH:
        shortest = xp.where(first.steps == 0, 1, shortest)  # The first step changes the most.
    longest = xp.clip(4 * first.steps, 3 * shortest, max(_LONGEST_PHASE, 3 * cost))

    def unfinished(step: _Step) -> AnyArray:
        progress, steps = step.progress, step.progress.steps - first.steps
        is_stale = progress.here.value < _STALE * first.here.value
        is_stale |= stopping.is_misled(progress) | (step.stumbles >= _STUMBLES)
        return stays(progress) & (steps < xp.where(is_stale, shortest, longest))

    zero = xp.zeros_like(first.parameters)
    memory = lbfgs.empty(
        _MEMORY if zero.size < _MANY_WEIGHTS else _SHORT_MEMORY, zero, _trust(rung, first)
    )
    advance = functools.partial(_step, descent, smoother)
    step = _Step(first, memory, zero, zero, zero, lbfgs.Pair(zero, zero, zero), xp.int32(0))
    return portable.while_loop(unfinished, advance, step).progress


def _trust(rung: Rung, progress: Progress) -> AnyArray:
    """Returns the share of a Newton step to begin a phase with. Blocks understate the curvature."""
    is_exact = rung.kind is Kind.WHOLE or len(progress.parameters) == 2
    return namespace(progress.steps).where(is_exact | (progress.steps < 2), 1.0, _TRUST)


def _step(descent: _Descent, smoother: Smoother, last: _Step) -> _Step:
    space, tol, settings, is_cold = descent
    xp, problem, (parameters, here, steps, *_) = namespace(tol), space.problem, last.progress
    gradient = objective.constrain(problem, here.gradient)
    smoothed = smoother(here, gradient)
    changes = gradient - last.gradient, smoothed - last.smoothed
    pair = lbfgs.conjugated(lbfgs.Pair(last.move, *changes), last.pair)
    memory = lbfgs.remember(last.memory, *pair)
    newton = lbfgs.newton_step(memory, gradient, smoothed)
    slope, steepest = inner(newton, gradient), inner(smoothed, gradient)
    # Huge outliers can round even the preconditioner into an indefinite one.
    newton = portable.cond(slope > 0, lambda: newton, lambda: smoothed * xp.sign(steepest) / 2)
    caution = stopping.caution(problem, last.progress, settings.known_slow)
    estimate = caution * xp.sqrt(xp.fmax(slope, abs(steepest)) / (2 * here.value))
    norm = portable.cond(
        estimate <= tol,
        lambda: xp.maximum(estimate, stopping.duality_gap(problem, space.survey, parameters, here)),
        lambda: estimate,
    )
    direction, guess = -newton, xp.ones_like(slope)
    if is_cold:
        search = (space, parameters, direction, settings.may_sample)
        guess = portable.cond(steps == 0, lambda: line_search.from_prior(*search), lambda: guess)
    length, there = line_search.wolfe(space, parameters, here, guess * direction, norm > tol)
    move = length * guess * direction
    moved = last.progress._replace(
        parameters=parameters + move, here=there, estimate=estimate, norm=norm
    )
    progress = stopping.judged(problem, moved, length, tol, space.blur(*moved[:2]))
    if settings.report:
        settings.report(1, there.value)
    return _Step(
        progress, memory, move, gradient, smoothed, pair, last.stumbles + (length < _SHORT)
    )
