"""Working sets for large problems under a trace: in turn on a CPU, and otherwise in lockstep."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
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


def _kernel(gram: grams.Gram, schedule: Schedule) -> working_set.Kernel:
    def solve_block(index: Array, block: Problem, beta: Array, *limits: Array) -> Any:
        if schedule.fused and beta.dtype == jnp.float32:
            return fused.solve(gram.take(index).dense(), block, beta, *limits)
        run_smo = cpu_loop.solve if schedule.on_cpu else smo.solve
        return run_smo(gram.take(index), block, beta, beta, *limits)[::2]

    subtract_rows = functools.partial(cache.subtract_rows, gram, schedule)
    return working_set.Kernel(gram.scale, solve_block, subtract_rows)


def _first_state(task: Task, size: int, schedule: Schedule, key: Array, start: Array) -> State:
    gram, problem = pairs.pose(task, key, size)
    beta = duals.make_feasible(problem, start)
    gradient = problem.linear - grams.multiplier(gram, beta != 0, whole=False)(beta)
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
    task: Task, bucket: Bucket, start: Array, limits: Array, schedule: Schedule, most: int
) -> DualSolution:
    """Gives a round to at `most` so many problems at once, in fewer lanes as problems finish."""
    size, keys = bucket.size, bucket.keys

    def one_round(key: Array, limit: Array, state: State) -> State:
        gram, problem = pairs.pose(task, key, size)
        after = working_set.one_round(_kernel(gram, schedule), problem, state, task.tol, limit)
        return jax.tree.map(functools.partial(jnp.where, state.running), after, state)

    def run(states: State, lanes: int, left: int) -> State:
        def advance(states: State) -> State:
            chosen = top_k(states.running, lanes)
            moved = jax.vmap(one_round)(*jax.tree.map(lambda a: a[chosen], (keys, limits, states)))
            return jax.tree.map(lambda old, new: old.at[chosen].set(new), states, moved)

        return lax.while_loop(lambda states: jnp.sum(states.running) > left, advance, states)

    first_state = functools.partial(_first_state, task, size, schedule)
    states = pairs.over_pairs(first_state, most, keys, start)
    widths = sorted({-(-min(most, len(keys)) // 4**stage) for stage in range(3)}, reverse=True)
    for lanes, left in zip(widths, [*widths[1:], 0], strict=True):
        states = run(states, lanes, left)
    return pairs.over_pairs(functools.partial(_conclude, task, size), most, keys, states)
