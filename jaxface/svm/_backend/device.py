"""Runs `pairs` as one differentiable JAX program: under a trace, on an accelerator or on a mesh."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from jaxface.svm import pairs
from jaxface.svm._backend import buckets, cpu_loop, decomposition, progress
from jaxface.svm._backend.schedule import Schedule
from jaxface.svm.dual import derivative, smo
from jaxface.svm.dual.gram import rank_of
from jaxface.svm.dual.problem import DualSolution
from jaxface.svm.pairs import Bucket, Solved, Task

_TINY_BATCH = 16


def _floats_held(task: Task, size: int, columns: int) -> int:
    """Returns the floats that a problem holds with `columns` columns of its kernel matrix."""
    return size * (task.gram.floats_per_row() + columns * task.gram.floats_per_value() + 16)


def _descend(
    schedule: Schedule, task: Task, bucket: Bucket, start: Array, limits: Array, watch: Any = None
) -> DualSolution:
    size, in_place = bucket.size, schedule.on_cpu and cpu_loop.reads_in_place(task.gram)
    if schedule.solves_whole(size, in_place=in_place):
        lanes = schedule.lanes(_floats_held(task, size, size))
        if in_place:
            lanes = schedule.lanes_within_budget(_floats_held(task, size, 0))
        run_smo = cpu_loop.solve if schedule.on_cpu else smo.solve
        return pairs.descend(task, bucket, start, limits, lanes, run_smo)
    if schedule.on_cpu:
        return decomposition.in_turn(task, bucket, start, limits, schedule)
    most = schedule.lanes(_floats_held(task, size, schedule.working_set(size)))
    return decomposition.in_lockstep(task, bucket, start, limits, schedule, most, watch)


def _finish(schedule: Schedule, task: Task, bucket: Bucket, needed: Array) -> Array:
    lanes = schedule.lanes(_floats_held(task, bucket.size, 2 * rank_of(task.gram, bucket.size)))
    if not schedule.on_cpu:
        return pairs.finish(task, bucket, needed, lanes)
    # jaxlib spreads a large batch of LAPACK calls over XLA's threads and waits for them, so two
    # such batches at once deadlock on two cores. Batches stay tiny, even under a caller's vmap.
    lanes = min(lanes, _TINY_BATCH) if bucket.size <= _TINY_BATCH else 1
    finish = jax.custom_batching.sequential_vmap(functools.partial(pairs.finish, lanes=lanes))
    return finish(task, bucket, needed)


def _over_devices(
    solver: Callable[..., DualSolution], mesh: Mesh, task: Task, bucket: Bucket, start: Array
) -> DualSolution:
    """Deals a bucket's problems to the devices in turn. They are sorted, so the shares are even."""
    count = len(bucket.keys)

    def solve_share(task: Task, keys: Array, start: Array) -> DualSolution:
        # The smallest problem is repeated to make up the number.
        mine = jnp.minimum(
            lax.axis_index(mesh.axis_names) + np.arange(0, count, mesh.size), count - 1
        )

        def collect(rows: Array) -> Array:
            gathered = lax.all_gather(rows, mesh.axis_names, axis=1)
            return gathered.reshape(-1, *rows.shape[1:])[:count]

        return jax.tree.map(collect, solver(task, Bucket(keys[mine], bucket.size), start[mine]))

    whole = PartitionSpec()
    sharded = jax.shard_map(
        solve_share, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False
    )
    return sharded(task, bucket.keys, start)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_derivative(
    schedule: Schedule, task: Task, bucket: Bucket, solution: DualSolution
) -> DualSolution:
    return solution


@_with_derivative.defjvp
def _differentiate(
    schedule: Schedule, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[DualSolution, DualSolution]:
    (task, bucket, _), (task_dot, _, zero) = primals, tangents
    size, solution = bucket.size, _with_derivative(schedule, *primals)
    floats = _floats_held(task, size, size)
    whole = schedule.solves_whole(size) or 64 * floats <= schedule.memory_budget

    def one(key: Array, solution: DualSolution) -> tuple[Array, Array, Array]:
        def pose(task: Task) -> Any:
            return pairs.pose(task, key, size)

        posed, posed_dot = jax.jvp(pose, (task,), (task_dot,))
        return derivative.tangents(posed, posed_dot, solution, whole=whole)

    lanes = schedule.lanes_within_budget(floats) if whole else 1
    results = pairs.over_pairs(jax.checkpoint(one), lanes, bucket.keys, solution)
    return solution, derivative.as_tangent(zero, *results)


@jax.jit(static_argnames=("schedule", "mesh", "finishes"))
def _solve_bucket(
    task: Task,
    bucket: Bucket,
    start: Array,
    table: Array,
    schedule: Schedule,
    mesh: Mesh | None,
    finishes: bool,
) -> tuple[Array, Any]:
    """Returns `table` with this bucket's solutions added, and their bias, rounding and info."""
    finish = functools.partial(_finish, schedule) if finishes else None
    solver = functools.partial(
        pairs.solve, descend=functools.partial(_descend, schedule), finish=finish
    )
    if mesh is not None:
        solver = functools.partial(_over_devices, solver, mesh)
    solution = solver(*lax.stop_gradient((task, bucket, start[_cells(task, bucket)])))
    return _stored(task, bucket, table, _with_derivative(schedule, task, bucket, solution))


def _cells(task: Task, bucket: Bucket) -> tuple[Array, Array]:
    """Returns where the bucket's variables [B, size] lie in the table."""
    position = jnp.arange(bucket.size, dtype=jnp.int32)
    posed = jax.vmap(lambda key: task.family.pose(key, position))(bucket.keys)
    return posed.lines, posed.rows


@jax.jit
def _start_and_limits(task: Task, bucket: Bucket, start: Array) -> tuple[Array, Array]:
    spent = jnp.zeros(len(bucket.keys), jnp.int32)
    return start[_cells(task, bucket)], pairs.step_limits(task, bucket, spent)


@jax.jit
def _stored(task: Task, bucket: Bucket, table: Array, solution: DualSolution) -> tuple[Array, Any]:
    table = table.at[_cells(task, bucket)].add(solution.beta)
    return table, (solution.bias, solution.rounding, solution.info)


def solve(
    task: Task,
    start: Any,
    schedule: Schedule,
    mesh: Mesh | None,
    *,
    finishes: bool,
    report: progress.Report | None,
) -> Solved:
    """Solves a task from a table `start`, or from zero. Unless it `finishes`, the caller does."""
    family, parts = task.family, []
    keys, sizes = family.keys(), family.sizes()
    order, levels = buckets.largest_first(sizes), buckets.levels(sizes)
    table = jnp.zeros((family.table_lines(), len(family.limit)), family.limit.dtype)
    start = table if start is None else start
    ends = itertools.pairwise(np.cumsum([0, *(count for _, count in levels)]))
    for (size, _), (first, last) in zip(levels, ends, strict=True):
        bucket = Bucket(keys[order[first:last]], size)
        share = buckets.work_of(sizes[order[first:last]]).sum() / buckets.work_of(sizes).sum()
        with progress.by_gaps(report, share, task.tol) as watch:
            if finishes or mesh or schedule.on_cpu or schedule.solves_whole(size):
                table, part = _solve_bucket(task, bucket, start, table, schedule, mesh, finishes)
            else:  # These may take minutes, so the host looks in between their rounds.
                beta, limits = _start_and_limits(task, bucket, start)
                solution = _descend(schedule, task, bucket, beta, limits, watch)
                table, part = _stored(task, bucket, table, solution)
            parts.append(jax.block_until_ready(part) if report else part)
    return Solved(table, *_in_order(parts, np.argsort(order).astype(np.int32)))


@jax.jit
def _in_order(parts: list[Any], places: Array) -> Any:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves)[places], *parts)
