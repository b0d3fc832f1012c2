"""Many dual problems at once: SMO vmapped over the pairs, and a finisher for those that stall.

Everything here is pure. `_backend` runs the same policy from the host, on threads, and in shards.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface._math import arrays
from jaxface._math.arrays import AnyArray, namespace
from jaxface.status import Status
from jaxface.svm.dual import interior_point, smo
from jaxface.svm.dual import problem as duals
from jaxface.svm.dual.gram import Gram, rank_of
from jaxface.svm.dual.problem import DualSolution, Info, Problem
from jaxface.svm.families import Family

NO_STEP_LIMIT = 2**30

_LARGEST_FACTORISATION = 3072


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Task:
    """All the problems of one fit."""

    gram: Gram
    family: Family
    tol: AnyArray
    max_steps: AnyArray  # the caller's limit on each problem's SMO steps
    memory_budget: int = dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bucket:
    """Problems that are padded to one size."""

    keys: AnyArray  # [B, 2] such as the two classes of a pair
    size: int = dataclasses.field(metadata={"static": True})


class Solved(NamedTuple):
    """The solutions of a task's P problems."""

    table: AnyArray  # [lines, R] see `families`
    bias: AnyArray  # [P]
    rounding: AnyArray  # [P]
    info: Info  # each [P]
    weights: AnyArray | None = None  # [P, D] where the finisher gave them, and otherwise NaN


def pose(task: Task, key: Array, size: int) -> tuple[Gram, Problem]:
    posed = task.family.pose(key, jnp.arange(size, dtype=jnp.int32))
    return task.family.gram_of(task.gram, posed), posed.problem


def over_pairs(function: Callable[..., Any], lanes: int, *batched: Any) -> Any:
    """Maps a function of one problem over a bucket, `lanes` problems to a vmap."""
    if lanes == 1 or len(batched[0]) == 1:
        return lax.map(lambda arguments: function(*arguments), batched)
    return arrays.map_chunks(lambda arguments: jax.vmap(function)(*arguments), batched, lanes)


def descend(
    task: Task,
    bucket: Bucket,
    start: Array,
    limits: Array,
    lanes: int,
    run_smo: Callable[..., tuple[Array, Array, Array]] = smo.solve,
) -> DualSolution:
    """Runs SMO on every problem, from `start` [B, size], for at most `limits` [B] steps."""

    def solve_pair(key: Array, start: Array, limit: Array) -> DualSolution:
        gram, problem = pose(task, key, bucket.size)
        beta = duals.make_feasible(problem, start)
        beta, gradient, steps = run_smo(gram, problem, 0 * beta, beta, task.tol, limit)
        beta = duals.onto_bounds(problem, beta, gram.scale)
        error = duals.rounding_error(gram.scale, duals.mass_of(gram.scale, beta))
        return duals.conclude(problem, beta, gradient, error, steps, task.tol)

    return over_pairs(solve_pair, lanes, bucket.keys, start, limits)


def finish(task: Task, bucket: Bucket, needed: Array, lanes: int) -> Array:
    """Returns the interior-point method's beta [B, size] for the problems that need it."""

    def finish_pair(key: Array, needed: Array) -> Array:
        tol = jnp.where(needed, task.tol, jnp.inf)
        return interior_point.solve(*pose(task, key, bucket.size), tol).beta

    return over_pairs(finish_pair, lanes, bucket.keys, needed)


def can_finish(task: Task, size: int) -> bool:
    """Returns whether the interior-point method is affordable at this size."""
    rank = rank_of(task.gram, size)
    fits = rank < size or size <= 256 or 16 * size**2 <= task.memory_budget
    return fits and rank <= _LARGEST_FACTORISATION


def step_limit(task: Task, problem: Problem, spent: Any = 0) -> AnyArray:
    """Returns SMO's steps: about the finisher's cost, or LIBSVM's limit where there is none."""
    xp, size = namespace(problem, spent, task.max_steps), problem.linear.shape[-1]
    n, rank = (
        (problem.upper > problem.lower).sum(axis=-1, dtype=np.float32),
        rank_of(task.gram, size),
    )
    limit = n * xp.clip(n / 2, 50, 500) if can_finish(task, size) else xp.maximum(200 * n, 1e7)
    if can_finish(task, size) and rank < size:
        # The finisher is cheap, so the first attempt is short. A second has nothing to wait for.
        limit = xp.minimum(limit, n * (8 + rank**2 / 200) + xp.where(spent > 0, 2e5, 1e4))
    return xp.minimum(xp.minimum(limit, NO_STEP_LIMIT).astype(np.int32), task.max_steps - spent)


def step_limits(task: Task, bucket: Bucket, spent: Array) -> Array:
    limit = jax.vmap(lambda key, spent: step_limit(task, pose(task, key, bucket.size)[1], spent))
    return limit(bucket.keys, spent)


def has_stalled(task: Task, info: Info) -> AnyArray:
    """Returns which problems are unsolved, though they are valid and may take more steps."""
    is_open = ~info.converged & (info.status != Status.INVALID.value)
    return is_open & (info.steps < task.max_steps)


def better_of(first: DualSolution, second: DualSolution) -> DualSolution:
    """Returns the later solution where it converged or gained, with the steps of both."""
    xp = namespace(first, second)
    gained = second.info.dual_objective >= first.info.dual_objective
    take = second.info.converged | gained | (first.info.status == Status.INVALID.value)
    take &= ~first.info.converged
    best = jax.tree.map(lambda a, b: xp.where(take, b.T, a.T).T, first, second)
    steps = first.info.steps + xp.where(first.info.converged, 0, second.info.steps)
    return dataclasses.replace(best, info=dataclasses.replace(best.info, steps=steps))


def solve(
    task: Task,
    bucket: Bucket,
    start: Array,
    descend: Callable[..., DualSolution],
    finish: Callable[..., Array] | None,
) -> DualSolution:
    """Runs SMO, then the finisher on what has stalled, and SMO again from the finisher's answer."""

    def descend_from(start: Array, spent: Array) -> DualSolution:
        return descend(task, bucket, start, step_limits(task, bucket, spent))

    solution = descend_from(start, jnp.zeros(len(start), jnp.int32))
    if finish is None or not can_finish(task, bucket.size):
        return solution
    needed = has_stalled(task, solution.info)

    def retry(state: tuple[DualSolution, Array]) -> tuple[DualSolution, Array]:
        first = state[0]
        beta = jnp.where(needed[:, None], finish(task, bucket, needed), first.beta)
        return better_of(first, descend_from(beta, first.info.steps)), jnp.bool_(False)

    # A loop of at most one pass: under vmap, a `cond` would run even if no lane needed it.
    return lax.while_loop(lambda state: state[1], retry, (solution, jnp.any(needed)))[0]
