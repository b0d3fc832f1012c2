"""optax's L-BFGS in preconditioned coordinates, restarted as the curvature changes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface.softmax import objective, precondition
from jaxface.softmax.model import Info
from jaxface.softmax.objective import Evaluation, Problem
from jaxface.status import Status

_MEMORY = 10
_FIRST_PHASE, _LONGEST_PHASE = 6, 400
_MOST_TRIALS = 25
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


def _line_search(
    problem: Problem, parameters: Array, here: Evaluation, direction: Array, wanted: Array
) -> tuple[Array, Evaluation]:
    """Returns a step length, or zero, and the evaluation there.

    The objective is convex, so slopes decide. They stay accurate after differences of values have
    drowned in rounding.
    """
    first_slope = jnp.sum(here.gradient * direction)
    slack = 8 * jnp.finfo(first_slope.dtype).eps * here.value

    def trial(state: tuple) -> tuple:
        _, _, length, short, long, trials, _ = state
        there = objective.evaluate(problem, parameters + length * direction)
        slope = jnp.sum(there.gradient * direction) / -first_slope
        no_higher = (there.value <= here.value + slack) | (slope <= 0)
        accepted = (slope >= -0.9) & (slope <= 0.8) & no_higher
        short = jnp.where(slope < -0.9, length, short)
        long = jnp.where(slope < -0.9, long, length)
        secant = jnp.clip(jnp.nan_to_num(1 / (1 + jnp.abs(slope))), 0.1, 0.5)
        following = jnp.where(jnp.isinf(long), 4 * length, short + secant * (long - short))
        return length, there, following, short, long, trials + 1, accepted

    one = jnp.ones_like(first_slope)
    length, there, *_, accepted = lax.while_loop(
        lambda state: wanted & ~state[-1] & (state[-2] < _MOST_TRIALS),
        trial,
        (one, here, one, 0 * one, jnp.inf * one, jnp.int32(0), jnp.bool_(False)),
    )
    return jax.tree.map(lambda a, b: jnp.where(accepted, a, b), (length, there), (0 * one, here))


def solve(
    problem: Problem, start: Array, tol: Array, max_steps: int, size: precondition.Size
) -> tuple[Array, Info]:
    """Minimises until sqrt(expected further decrease / objective) is within `tol`."""
    import optax  # Loading it takes as long as a whole prediction, which does not need it.

    optimiser = optax.scale_by_lbfgs(_MEMORY)

    def phase(progress: _Progress) -> _Progress:
        coordinates = precondition.at(problem, progress.parameters, size)
        end = progress.steps + jnp.clip(progress.steps, _FIRST_PHASE, _LONGEST_PHASE)

        def step(state: tuple) -> tuple:
            progress, position, memory = state
            gradient = coordinates.from_gradient(problem, progress.here.gradient)
            with jax.default_matmul_precision("highest"):
                newton, memory = optimiser.update(gradient, memory, position)
            usable = (memory.count > 1) & (jnp.sum(newton * gradient) > 0)
            newton = jnp.where(usable, newton, gradient)
            direction = -coordinates.to_parameters(problem, newton)
            decrease = jnp.maximum(jnp.sum(newton * gradient), jnp.sum(gradient**2)) / 2
            norm = jnp.sqrt(decrease / progress.here.value)
            length, there = _line_search(
                problem, progress.parameters, progress.here, direction, wanted=norm > tol
            )
            moved = progress._replace(
                parameters=progress.parameters + length * direction, here=there
            )
            return _judged(problem, moved, norm, length, tol), position - length * newton, memory

        def unfinished(state: tuple) -> Array:
            return (state[0].status == _RUNNING) & (state[0].steps < jnp.minimum(end, max_steps))

        origin = jnp.zeros_like(start)
        return lax.while_loop(unfinished, step, (progress, origin, optimiser.init(origin)))[0]

    here = objective.evaluate(problem, start)
    record, history = jnp.full(2, jnp.inf, start.dtype), jnp.full(max_steps + 1, here.value)
    zero = jnp.int32(0)
    first = _Progress(start, here, zero, jnp.int8(_RUNNING), record[0], record, zero, history)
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
    endings = {
        Status.SEPARABLE: (problem.penalty == 0) & (here.worst_loss < _SEPARATED_LOSS),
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
