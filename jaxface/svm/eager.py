"""Solves buckets from the host, which can use every core, report progress and change precision."""

import functools
import math
import queue
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxface._host import chunks, precision, threads
from jaxface._math import arrays
from jaxface.status import Status
from jaxface.svm import batch, cache, problems, working_set
from jaxface.svm.dual import DualSolution
from jaxface.svm.problems import Bucket, Data
from jaxface.svm.schedule import Schedule

# Told how much of a fit's work, in units of `problems.work_of`, has just been done.
Report = Callable[[float], Any]

_LEAST_JOB_WORK, _MOST_JOB_WORK = 1e5, 2e7
_SECONDS_BETWEEN_PAUSES = 0.5


def ignore(work: float) -> None:
    del work


def _job_length(data: Data, bucket: Bucket, schedule: Schedule) -> int:
    """Returns how many problems a job takes: enough to pay for it, and few enough for Ctrl-C."""
    if not batch.is_direct(data, bucket.size, schedule):
        return 1
    count, work = len(bucket.pairs), problems.work_of(bucket.size)
    # Where there is plenty, several jobs a thread even out the differences between problems.
    share = threads.workers() * (4 if count * work > 50 * _LEAST_JOB_WORK else 1)
    jobs = max(min(share, int(count * work / _LEAST_JOB_WORK)), 1)
    return min(-(-count // jobs), arrays.power_of_two(int(_MOST_JOB_WORK / work)))


def _in_jobs(
    function: Callable[[Bucket, Any], Any], bucket: Bucket, extra: Any, length: int, report: Report
) -> Any:
    """Runs `function` on all cores, on `length` problems of a bucket and `extra` at a time."""
    count, work = len(bucket.pairs), problems.work_of(bucket.size)

    def run(rows: slice) -> Any:
        # The last job is filled up with repeats, so that all jobs have one shape.
        index = np.arange(rows.start, rows.stop) % count if rows.stop > count else rows
        result = function(*jax.tree.map(lambda a: a[index], (bucket, extra)))
        result = jax.tree.map(np.asarray, result)
        report((min(rows.stop, count) - rows.start) * work)
        return result

    return chunks.in_pieces(run, count, length)


def _descend(
    data: Data,
    bucket: Bucket,
    start: np.ndarray | None,
    schedule: Schedule,
    length: int,
    report: Report,
) -> DualSolution:
    """Does what `batch.descend` does, in jobs of `length` problems. The result is in NumPy."""
    if batch.is_direct(data, bucket.size, schedule):
        solve = functools.partial(batch.descend, data, schedule=schedule)
        return _in_jobs(solve, bucket, start, length, report)

    storages: queue.SimpleQueue[Array] = queue.SimpleQueue()  # Fresh memory is slow to touch.
    max_steps = np.int32(batch.step_budget(data, bucket.size, schedule))

    def decompose(one: Bucket, start: np.ndarray | None) -> DualSolution:
        try:
            storage = storages.get_nowait()
        except queue.Empty:
            shape = cache.storage_shape(data.gram, bucket.size, schedule)
            storage = jnp.zeros(shape, data.limit.dtype)
        rows, state = _begin(data, one, start, storage, schedule)
        rounds = max(10**10 // (bucket.size * 256 * (data.gram.floats_per_row() + 16)), 1)
        reported = 0.0
        while True:
            began = time.monotonic()
            state, solution = _resume(data, one, rows, state, max_steps, rounds, schedule)
            if not np.asarray(state.running):
                break
            threads.stop_if_abandoned()
            done = max(reported, _share_done(solution, data) * problems.work_of(bucket.size))
            report(done - reported)
            reported = done
            if time.monotonic() - began < _SECONDS_BETWEEN_PAUSES / 2:
                rounds *= 2
        report(problems.work_of(bucket.size) - reported)
        if np.asarray(solution.info.status) != Status.INVALID:
            storages.put(state.cache.rows)
        return solution

    return _in_jobs(decompose, bucket, start, 1, ignore)


def _share_done(solution: DualSolution, data: Data) -> float:
    """Guesses a running problem's progress from its gap, which falls geometrically from 2."""
    gap, tol = max(np.asarray(solution.info.kkt_gap).item(), 1e-30), min(float(data.tol), 1.0)
    return min(math.log(2 / gap) / math.log(2 / tol), 1.0)


@functools.partial(jax.jit, static_argnames="schedule", donate_argnames="storage")
def _begin(
    data: Data, one: Bucket, start: Array | None, storage: Array, schedule: Schedule
) -> tuple[Any, working_set.State]:
    """Returns the problem's own rows, unless it shares a stored matrix, and its first state."""
    gram, box = problems.problem_of(data, one.pairs[0], one.size)
    state = working_set.start(gram, box, None if start is None else start[0], storage, schedule)
    return gram if gram.floats_per_row() and not data.all_rows else None, state


@functools.partial(jax.jit, static_argnames="schedule", donate_argnames="state")
def _resume(
    data: Data,
    one: Bucket,
    rows: Any,
    state: working_set.State,
    max_steps: Array,
    rounds: Array,
    schedule: Schedule,
) -> tuple[working_set.State, DualSolution]:
    gram, box = problems.problem_of(data, one.pairs[0], one.size)
    gram = gram if rows is None else rows
    state = working_set.advance(gram, box, state, data.tol, max_steps, rounds, schedule)
    solution = working_set.conclude(gram, box, state, data.tol)
    return state, jax.tree.map(lambda leaf: leaf[None], solution)


def solve(
    data: Data,
    buckets: Sequence[Bucket],
    starts: Sequence[Any],
    schedule: Schedule,
    mesh: Mesh | None,
    precise_data: Callable[[], Data],
    report: Report = ignore,
) -> tuple[list[DualSolution], bool]:
    """Solves all buckets. Returns their solutions, and whether float64 had to finish any.

    `precise_data` builds the data again in float64. It is called only if needed.
    """
    solutions = []
    for bucket, start in zip(buckets, starts, strict=True):
        if schedule.on_cpu and mesh is None:
            length = _job_length(data, bucket, schedule)
            solutions.append(_descend(data, bucket, start, schedule, length, report))
        else:
            solutions.append(batch.solve(data, bucket, start, schedule, mesh, complete=False))
            report(len(bucket.pairs) * problems.work_of(bucket.size))
    if not any(np.asarray(solution.info.status).any() for solution in solutions):
        return solutions, False
    host = Schedule(on_cpu=True, memory_budget=min(schedule.memory_budget, chunks.HOST_BUDGET))
    with precision.float64_on_host():
        data = precise_data()
        return [_refine(data, *one, host) for one in zip(buckets, solutions, strict=True)], True


def _refine(data: Data, bucket: Bucket, solution: DualSolution, schedule: Schedule) -> DualSolution:
    """Solves again, on float64 `data`, the problems that did not converge. The result is in NumPy.

    SMO carries on where only precision stopped it. What stalls goes to the interior-point method.
    """
    solution = jax.tree.map(
        lambda leaf: np.array(leaf, np.float64 if leaf.dtype.kind == "f" else None), solution
    )
    status = solution.info.status

    def retry(failed: np.ndarray, restart: bool) -> None:
        if not (count := np.count_nonzero(failed)):
            return
        # Whole jobs of a fixed length compile once, however many problems failed.
        length = min(max(2**14 // bucket.size**2, 1), len(failed))
        chosen = np.resize(np.flatnonzero(failed), -(-count // length) * length)
        before = jax.tree.map(lambda leaf: leaf[chosen], solution)
        subset, start = Bucket(bucket.pairs[chosen], bucket.size), np.nan_to_num(before.beta)
        if restart:
            finish = functools.partial(batch.finish, data, schedule=schedule)
            start = _in_jobs(finish, subset, np.ones(len(chosen), bool), length, ignore)
        after = _descend(data, subset, start, schedule, length, ignore)
        for leaf, new in zip(*map(jax.tree.leaves, (solution, after)), strict=True):
            leaf[chosen] = new

    if batch.can_finish(data, bucket.size, schedule):
        retry((status != Status.CONVERGED) & (status != Status.STEP_LIMIT), restart=False)
        retry(status != Status.CONVERGED, restart=True)
    else:
        retry(status != Status.CONVERGED, restart=False)
    return solution
