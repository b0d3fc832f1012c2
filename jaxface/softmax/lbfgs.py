"""optax's L-BFGS in preconditioned coordinates, restarted as the curvature changes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface.softmax import line_search, objective, precondition
from jaxface.softmax.model import Info
from jaxface.softmax.objective import Evaluation, Problem
from jaxface.status import Status

_MEMORY = 10
_MANY_WEIGHTS = 2**17  # From here, reading all that memory costs more than the steps that it saves.
_SHORTEST_PHASE, _LONGEST_PHASE = 6, 400
_CHEAP_REFRESH = 3  # in steps
_BRISK_DESCENT, SLOW_DESCENT = 40, 400  # in steps
MOST_CAUTION = 10
_PATIENCE = 40  # Steps with no progress, after which only rounding is left.
_SEPARATED_LOSS = 0.1  # Below log 2, so every row is on its own side.
_RUNNING = Status.STEP_LIMIT.value


class _Progress(NamedTuple):
    parameters: Array
    here: Evaluation
    steps: Array
    status: Array
    norm: Array  # of the gradient; see `solve`
    record: Array  # [2] the objective and the norm when they last improved
    idle_steps: Array
    history: Array


class Settings(NamedTuple):
    max_steps: int
    preconditioner: precondition.Size
    known_slow: bool  # whether an earlier descent has shown the need for full caution


def solve(
    problem: Problem, start: Array | None, tol: Array, settings: Settings
) -> tuple[Array, Info]:
    """Minimises until sqrt(expected further decrease / objective) is within `tol`.

    With no `start`, it begins with one Newton step from the classes' shares.
    """
    import optax  # Loading it takes as long as a whole prediction, which does not need it.

    max_steps, size, known_slow = settings
    weight_count = len(problem.class_shares) * len(problem.variances)
    least_caution = MOST_CAUTION if known_slow else 1
    optimiser = optax.scale_by_lbfgs(_MEMORY if weight_count < _MANY_WEIGHTS else _MEMORY // 2)

    def phase(progress: _Progress) -> _Progress:
        coordinates = precondition.at(problem, progress.parameters, progress.here, size)
        shortest = max(size.cost, _SHORTEST_PHASE)
        end = progress.steps + jnp.clip(progress.steps, shortest, _LONGEST_PHASE)
        if start is None and (not size.shared or size.cost <= _CHEAP_REFRESH):
            end = jnp.where(progress.steps == 0, 1, end)  # The first step changes the most.

        def step(state: tuple) -> tuple:
            progress, position, memory = state
            parameters, here, steps = progress[:3]
            gradient = coordinates.from_gradient(problem, here.gradient)
            with jax.default_matmul_precision("highest"):
                newton, memory = optimiser.update(gradient, memory, position)
            usable = (memory.count > 1) & (jnp.sum(newton * gradient) > 0)
            # The blocks leave out how classes pull on each other, which can double the curvature.
            trust = jnp.where(steps > 1, 0.5, 1 - jnp.sum(problem.class_shares**2))
            newton = jnp.where(usable, newton, trust * gradient)
            decrease = jnp.maximum(jnp.sum(newton * gradient), jnp.sum(gradient**2)) / 2
            # A slow descent shows flat directions, along which the decrease is underestimated.
            slowness = (steps.astype(decrease.dtype) / _BRISK_DESCENT) ** 2
            caution = jnp.clip(slowness, least_caution, MOST_CAUTION)
            norm = caution * jnp.sqrt(decrease / here.value)
            direction = -coordinates.to_parameters(problem, newton)
            guess = first_guess(steps, parameters, direction)
            length, there = line_search.wolfe(
                problem, parameters, here, guess * direction, wanted=norm > tol
            )
            length *= guess
            moved = progress._replace(parameters=parameters + length * direction, here=there)
            return _judged(problem, moved, norm, length, tol), position - length * newton, memory

        def unfinished(state: tuple) -> Array:
            return (state[0].status == _RUNNING) & (state[0].steps < jnp.minimum(end, max_steps))

        origin = jnp.zeros_like(progress.parameters)
        return lax.while_loop(unfinished, step, (progress, origin, optimiser.init(origin)))[0]

    def first_guess(steps: Array, prior: Array, direction: Array) -> Array:
        if start is not None:
            return jnp.ones_like(tol)
        may_sample = size.draws is not None
        search = functools.partial(line_search.from_prior, problem, prior, direction, may_sample)
        return lax.cond(steps == 0, search, lambda: jnp.ones_like(tol))

    if start is None:
        parameters, here = objective.at_prior(problem)
    else:
        parameters, here = start, objective.evaluate(problem, start)
    record, history = jnp.full(2, jnp.inf, parameters.dtype), jnp.full(max_steps + 1, here.value)
    zero = jnp.int32(0)
    first = _Progress(parameters, here, zero, jnp.int8(_RUNNING), record[0], record, zero, history)
    last = lax.while_loop(lambda p: (p.status == _RUNNING) & (p.steps < max_steps), phase, first)
    history = jnp.where(jnp.arange(max_steps + 1) <= last.steps, last.history, last.here.value)
    return last.parameters, Info(last.status, last.steps, last.here.value, last.norm, history)


def _judged(
    problem: Problem, progress: _Progress, norm: Array, length: Array, tol: Array
) -> _Progress:
    """Counts a step, and decides whether to stop."""
    here, steps = progress.here, progress.steps + 1
    latest = jnp.stack([here.value, norm])
    improved = latest < progress.record * jnp.array(
        [1 - 8 * jnp.finfo(norm.dtype).eps, 0.9], norm.dtype
    )
    idle_steps = jnp.where(jnp.any(improved), 0, progress.idle_steps + jnp.where(length > 0, 1, 10))
    separated = jnp.all(here.losses < _SEPARATED_LOSS, where=problem.shares > 0)
    endings = {
        Status.SEPARABLE: (problem.penalty == 0) & separated,
        Status.INVALID: ~jnp.isfinite(norm) | jnp.any(problem.shares < 0) | (problem.penalty < 0),
        Status.CONVERGED: norm <= tol,
        Status.PRECISION_LIMIT: idle_steps >= _PATIENCE,
    }
    status = jnp.select(list(endings.values()), [code.value for code in endings], _RUNNING)
    return progress._replace(
        steps=steps,
        status=status.astype(jnp.int8),
        norm=norm,
        record=jnp.where(improved, latest, progress.record),
        idle_steps=idle_steps.astype(jnp.int32),
        history=progress.history.at[steps].set(here.value),
    )
