"""Working-set decomposition for large problems: SMO on a few hundred variables at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace, top_k
from jaxface.svm.dual import problem as duals
from jaxface.svm.dual.problem import Problem

_BLOCK_GAP_SHARE = 0.1  # A block is solved to this share of the whole problem's gap.
_BLOCK_STEPS_PER_VARIABLE = 20
_ROUNDINGS = 5  # The running gradient is rounded at every sum, so each term counts several times.


class State(NamedTuple):
    beta: AnyArray  # [n]
    gradient: AnyArray  # [n]
    highest: AnyArray  # the gradient's `extremes`
    lowest: AnyArray
    kept: AnyArray  # the half of the last working set that stays for the next
    mass: AnyArray  # of all terms summed into the gradient; see `rounding_error`
    steps: AnyArray
    running: AnyArray
    cache: Any


class Kernel(NamedTuple):
    """What a back end does with the problem's kernel matrix."""

    scale: AnyArray  # [n] see `Kernel.rounding_scale`
    # index, the block's problem, its beta, tol, max_steps -> its new beta, and the steps taken
    solve_block: Callable[..., tuple[AnyArray, AnyArray]]
    # gradient, cache, index, change -> gradient - change @ K[index, :], and the new cache
    subtract_rows: Callable[..., tuple[AnyArray, Any]]


def start(
    problem: Problem, beta: AnyArray, gradient: AnyArray, scale: AnyArray, size: int, cache: Any
) -> State:
    """Returns the state at a feasible beta, for working sets of `size` variables."""
    xp = namespace(gradient)
    spread = xp.asarray(np.linspace(0, len(beta) - 1, size // 2).astype(np.int32))
    ends, mass = duals.extremes(problem, beta, gradient), _ROUNDINGS * duals.mass_of(scale, beta)
    return State(beta, gradient, *ends, spread, mass, xp.int32(0), xp.bool_(True), cache)


def _select(problem: Problem, state: State) -> AnyArray:
    """Returns a working set: the worst violators in each direction, then the kept half."""
    xp, count, taken, worst = namespace(state.beta), len(state.kept) // 2, state.kept, []
    directions = (
        (state.beta > problem.lower, state.highest - state.gradient),
        (state.beta < problem.upper, state.gradient - state.lowest),
    )
    for can_move, violation in directions:
        priority = xp.where(can_move, violation.astype(np.float32), -1e30)
        worst.append(top_k(portable.put(priority, taken, -np.inf), count))
        taken = xp.concatenate([taken, worst[-1]])
    # Alternating the directions lets their terms cancel as they are summed into the gradient.
    return xp.concatenate([xp.stack(worst, axis=1).ravel(), state.kept])


def one_round(
    kernel: Kernel, problem: Problem, state: State, tol: AnyArray, max_steps: AnyArray
) -> State:
    """Selects a working set, and solves it roughly."""
    xp, index = namespace(state.beta), _select(problem, state)
    block_tol = xp.maximum(tol, _BLOCK_GAP_SHARE * (state.highest - state.lowest))
    most = xp.minimum(_BLOCK_STEPS_PER_VARIABLE * len(index), max_steps - state.steps)
    state = optimise(kernel, problem, state, index, (block_tol, most), tol, max_steps)
    # Free variables are the likeliest to move again. Ties go to the newer, which come first.
    is_free = duals.is_free(problem.take(index), state.beta[index])
    worth = is_free - np.arange(len(index), dtype=np.float32) / len(index)
    return state._replace(kept=index[top_k(worth, len(state.kept))])


def optimise(
    kernel: Kernel,
    problem: Problem,
    state: State,
    index: AnyArray,
    block_limits: tuple[AnyArray, AnyArray],
    tol: AnyArray,
    max_steps: AnyArray,
) -> State:
    """Solves for some variables, to a tolerance and step limit, and updates the whole gradient."""
    xp, before, scale = namespace(state.beta), state.beta[index], kernel.scale[index]
    # A constant added to the gradient moves no optimum, and taking it out saves digits.
    level = xp.where(xp.isfinite(state.lowest), state.lowest, 0)
    block = problem.take(index)._replace(linear=(state.gradient[index] - level).astype(scale.dtype))
    after, steps = kernel.solve_block(index, block, before, *block_limits)
    change = after - before
    gradient, cache = kernel.subtract_rows(state.gradient, state.cache, index, change)
    beta = portable.put(state.beta, index, after)
    mass, steps = state.mass + _ROUNDINGS * duals.mass_of(scale, change), state.steps + steps
    highest, lowest = duals.extremes(problem, beta, gradient)
    noise = 2 * duals.rounding_error(scale, mass).min()
    running = (highest - lowest > xp.maximum(tol, noise)) & (steps < max_steps) & change.any()
    return State(beta, gradient, highest, lowest, state.kept, mass, steps, running, cache)


def conclude(problem: Problem, state: State, scale: AnyArray, tol: AnyArray) -> duals.DualSolution:
    error, gradient = duals.rounding_error(scale, state.mass), state.gradient.astype(scale.dtype)
    beta = duals.onto_bounds(problem, state.beta, scale)
    return duals.conclude(problem, beta, gradient, error, state.steps, tol)
