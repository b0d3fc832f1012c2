"""Working sets for large problems under a trace: in turn on a CPU, and otherwise in lockstep."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface._math.arrays import top_k
from jaxface.svm import pairs
from jaxface.svm._backend import cache, cpu_loop, fused
from jaxface.svm._backend.schedule import Schedule
from jaxface.svm.dual import gram as grams
from jaxface.svm.dual import problem as duals
from jaxface.svm.dual import smo, working_set
from jaxface.svm.dual.problem import DualSolution, Problem
from jaxface.svm.dual.working_set import State
from jaxface.svm.pairs import Bucket, Task

_ROUNDS_A_CALL = 8


def _kernel(gram: grams.Gram, schedule: Schedule) -> working_set.Kernel:
    def solve_block(index: Array, block: Problem, beta: Array, *limits: Array) -> Any:
        if schedule.fused and beta.dtype == jnp.float32:
            return fused.solve(gram.take(index).dense(), block, beta, *limits)
        run_smo = cpu_loop.solve if schedule.on_cpu else smo.solve
        return run_smo(gram.take(index), block, beta, beta, *limits)[::2]

    subtract_rows = functools.partial(cache.subtract_rows, gram, schedule)
    return working_set.Kernel(gram.scale, solve_block, subtract_rows)


def _times_kernel(gram: grams.Gram, beta: Array) -> Array:
    """Returns K beta from the rows where beta is not zero. From a cold start that costs nothing."""
    count, tiles = jnp.count_nonzero(beta), -(-len(beta) // grams.TILE)
    index = jnp.nonzero(beta, size=tiles * grams.TILE)[0].reshape(tiles, -1)
    values = beta[index] * (jnp.arange(index.size) < count).reshape(index.shape)

    def add(tile: Array, total: Array) -> Array:
        return total + gram.product(values[tile], index[tile])

    return lax.fori_loop(0, -(-count // grams.TILE), add, jnp.zeros_like(beta))


def _first_state(task: Task, size: int, schedule: Schedule, key: Array, start: Array) -> State:
    gram, problem = pairs.pose(task, key, size)
    beta = duals.make_feasible(problem, start)
    gradient = problem.linear - _times_kernel(gram, beta)
    empty = cache.empty(gram, schedule)
    return working_set.start(problem, beta, gradient, gram.scale, schedule.working_set(size), empty)


def _conclude(task: Task, size: int, key: Array, state: State) -> DualSolution:
    gram, problem = pairs.pose(task, key, size)
    return working_set.conclude(problem, state, gram.scale, task.tol)


def in_turn(
    task: Task, bucket: Bucket, start: Array, limits: Array, schedule: Schedule
) -> DualSolution:
    # Under a caller's vmap, a batched loop would copy every lane's cache at each step.
    @jax.custom_batching.sequential_vmap
    def solve(task: Task, key: Array, start: Array, limit: Array) -> DualSolution:
        gram, problem = pairs.pose(task, key, bucket.size)
        kernel = _kernel(gram, schedule)
        state = lax.while_loop(
            lambda state: state.running,
            lambda state: working_set.one_round(kernel, problem, state, task.tol, limit),
            _first_state(task, bucket.size, schedule, key, start),
        )
        return _conclude(task, bucket.size, key, state)

    return pairs.over_pairs(functools.partial(solve, task), 1, bucket.keys, start, limits)


def in_lockstep(
    task: Task,
    bucket: Bucket,
    start: Array,
    limits: Array,
    schedule: Schedule,
    most: int,
    watch: Callable[[np.ndarray], Any] | None = None,
) -> DualSolution:
    """Gives a round to at `most` so many problems at once, in fewer lanes as problems finish.

    An eager caller may `watch` the KKT gaps. The rounds then run in short calls, between which
    Ctrl-C is heard.
    """
    states = _first_states(task, bucket, start, schedule, most)
    widths = sorted({-(-min(most, len(start)) // 4**stage) for stage in range(3)}, reverse=True)
    for lanes, left in zip(widths, [*widths[1:], 0], strict=True):
        run = functools.partial(_rounds, task, bucket, limits, schedule, lanes, left)
        if watch is None:
            states = run(pairs.NO_STEP_LIMIT, states)
            continue
        while jax.device_get(states.running).sum() > left:
            states = run(_ROUNDS_A_CALL, states)
            watch(np.subtract(*jax.device_get((states.highest, states.lowest))))
    return _conclusions(task, bucket, states, most)


@jax.jit(static_argnames=("schedule", "most"))
def _first_states(task: Task, bucket: Bucket, start: Array, schedule: Schedule, most: int) -> State:
    first_state = functools.partial(_first_state, task, bucket.size, schedule)
    return pairs.over_pairs(first_state, most, bucket.keys, start)


@jax.jit(static_argnames=("schedule", "lanes"))
def _rounds(
    task: Task,
    bucket: Bucket,
    limits: Array,
    schedule: Schedule,
    lanes: int,
    left: int,
    most_rounds: int,
    states: State,
) -> State:
    """Runs until only `left` problems are unfinished."""

    def one_round(key: Array, limit: Array, state: State) -> State:
        gram, problem = pairs.pose(task, key, bucket.size)
        after = working_set.one_round(_kernel(gram, schedule), problem, state, task.tol, limit)
        return jax.tree.map(functools.partial(jnp.where, state.running), after, state)

    def advance(loop: tuple[State, Array]) -> tuple[State, Array]:
        states, chosen = loop[0], top_k(loop[0].running, lanes)
        own = jax.tree.map(lambda leaf: leaf[chosen], (bucket.keys, limits, states))
        moved = jax.vmap(one_round)(*own)
        return jax.tree.map(lambda old, new: old.at[chosen].set(new), states, moved), loop[1] + 1

    def unfinished(loop: tuple[State, Array]) -> Array:
        return (jnp.sum(loop[0].running) > left) & (loop[1] < most_rounds)

    return lax.while_loop(unfinished, advance, (states, jnp.int32(0)))[0]


@jax.jit(static_argnames="most")
def _conclusions(task: Task, bucket: Bucket, states: State, most: int) -> DualSolution:
    conclude = functools.partial(_conclude, task, bucket.size)
    return pairs.over_pairs(conclude, most, bucket.keys, states)
