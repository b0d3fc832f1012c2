"""Eager solves: problems dealt to threads, posed and judged in NumPy, and solved natively."""

import contextlib
import dataclasses
import functools
import math
import queue
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxface._host import threads
from jaxface.svm import pairs
from jaxface.svm._backend import buckets, cpu_loop, host_kernels, host_smo, progress, shrinking
from jaxface.svm._backend.schedule import Schedule
from jaxface.svm.dual import problem as duals
from jaxface.svm.dual.gram import Runs
from jaxface.svm.dual.problem import DualSolution, Info
from jaxface.svm.families import Posed
from jaxface.svm.pairs import Solved, Task

_LEAST_JOB_WORK, _MOST_JOB_WORK = 4e5, 2e7
_JOB_VARIABLES, _JOB_FLOATS = 2**16, 2**22
_LARGEST_TRIED_WHOLE = 6144
_LEAST_CACHED_ROWS = 512  # With fewer for each, more threads gain nothing.


class Job(NamedTuple):
    """Some problems that one thread takes together."""

    numbers: np.ndarray  # [B]
    posed: Posed  # each [B, size]
    width: int  # of the program that solves them
    memory: np.ndarray  # for a large problem's kernel rows


@dataclasses.dataclass(frozen=True)
class Runner:
    """A task on the host. If its Gram matrix is stored for `host_smo`, `buffer` holds it."""

    task: Task
    buffer: np.ndarray | None
    schedule: Schedule
    report: progress.Report | None = None

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return self.task.family.sizes()

    def solve(self, start: np.ndarray | None) -> Solved:
        """Runs SMO on every problem, from a table of coefficients or from zero."""
        family, count = self.task.family, len(self.sizes)
        table = np.zeros((family.table_lines(), len(family.limit)), family.limit.dtype)
        bias, rounding, gap, objective = (np.empty(count, table.dtype) for _ in range(4))
        info = Info(np.empty(count, np.int8), gap, np.empty(count, np.int32), objective)

        def descend(job: Job) -> DualSolution:
            return self.descend(
                job, start if start is None else start[job.posed.lines, job.posed.rows]
            )

        self.run(descend, np.ones(count, bool), solved := Solved(table, bias, rounding, info))
        return solved

    def descend(self, job: Job, start: np.ndarray | None, spent: Any = 0) -> DualSolution:
        """Does what `pairs.descend` does, for problems that have `spent` some steps already."""
        task, (problem, _, rows, _) = self.task, job.posed
        beta: Any = 0 if start is None else duals.make_feasible(problem, start)
        limits = pairs.step_limit(task, problem, spent)
        if self._solves_whole(size := rows.shape[1]):
            return self._whole(job, beta, limits)
        steps = 0
        # Rounds hold the interpreter's lock, which matters more when several threads want it.
        if self.buffer is not None and size <= _LARGEST_TRIED_WHOLE * min(len(self.sizes), 2):
            # Most such problems take few steps, which costs less than the rounds' overhead.
            solution = self._whole(job, beta, np.minimum(limits, size), tells=False)
            if (steps := solution.info.steps[0]) < size:
                with self._progress(job):
                    return solution
            beta = solution.beta
        posed = task.gram, rows[0], problem.take(0), (beta + np.zeros_like(problem.linear))[0]
        with self._progress(job) as report:
            rest: Any = task.tol, limits[0] - steps, self.schedule, job.memory, report
            solution = shrinking.solve(*posed, *rest)
        info = dataclasses.replace(solution.info, steps=solution.info.steps + steps)
        solution = dataclasses.replace(solution, info=info)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], solution)

    def _whole(self, job: Job, beta: Any, limits: np.ndarray, tells: bool = True) -> DualSolution:
        task, (problem, runs, rows, _) = self.task, job.posed
        if self.buffer is None:
            where, diagonal = self._own_matrices(job.posed)
        else:
            where = self.buffer, len(task.gram.scale), 0, runs
            diagonal = task.gram.diagonal()[rows]  # type: ignore[union-attr]
        vectors = cpu_loop.vectors_of(problem, 0, beta, diagonal)
        is_warm = np.ndim(beta) > 0
        beta, gradient, steps = host_smo.solve(*where, vectors, task.tol, limits, job.width)
        scale = task.gram.scale[rows]
        # From a cold start, only the last variable to move can be left beside its bound.
        if is_warm or (duals.is_free(problem, beta).sum(axis=1) == 1).any():
            beta = duals.onto_bounds(problem, beta, scale)
        error = duals.rounding_error(scale, duals.mass_of(scale, beta))
        if self.report and tells:
            self.report(self._share_of(job))
        return duals.conclude(problem, beta, gradient, error, steps, task.tol)

    def run(
        self,
        function: Callable[[Job], DualSolution],
        chosen: np.ndarray,
        solved: Solved,
        floats_of: Callable[[int], int] | None = None,
    ) -> None:
        """Solves the chosen problems into `solved`, on as many cores as the budget allows."""
        if not chosen.any():
            return
        family, floats_of = self.task.family, floats_of or self._floats_to_descend
        groups, keys = list(self._groups(np.flatnonzero(chosen), floats_of)), family.keys()
        floats, largest = self.schedule.memory_budget // solved.table.itemsize, groups[0][1]
        cached = (
            0 if self._solves_whole(largest) else min(_LEAST_CACHED_ROWS * largest, floats // 2)
        )
        needs = max(cached, *(len(numbers) * floats_of(size) for numbers, size, _ in groups))
        together = threads.running(len(groups), needs, floats) if len(groups) > 1 else 1
        caches: queue.SimpleQueue[np.ndarray] = (
            queue.SimpleQueue()
        )  # Fresh memory is slow to touch.
        for _ in range(together):
            caches.put(
                np.empty(cached and min(floats // together, 2 * largest**2), solved.table.dtype)
            )

        def run_one(group: tuple[np.ndarray, int, int]) -> None:
            numbers, size, width = group
            # NumPy is slow along a short last axis, unless the other axis is the contiguous one.
            position = np.empty((len(numbers), size), np.intp, "F" if size <= 32 else "C")
            position[:] = np.arange(size)
            job = Job(numbers, family.pose(keys[numbers], position), width, caches.get())
            try:
                solution = function(job)
            finally:
                caches.put(job.memory)
            solved.table[job.posed.lines, job.posed.rows] = solution.beta
            for whole, part in zip(_per_problem(solved), _per_problem(solution), strict=True):
                whole[numbers] = part

        with threads.serial_blas(largest > 256):
            host_kernels.in_threads(run_one, groups, together)

    def _solves_whole(self, size: int) -> bool:
        return self.schedule.solves_whole(size, in_place=self.buffer is not None)

    def _floats_to_descend(self, size: int) -> int:
        if self.buffer is not None or not self._solves_whole(size):
            return 32 * size
        return size * (32 + 2 * self.task.gram.floats_per_row() + 2 * size)

    def _groups(self, numbers: np.ndarray, floats_of: Any) -> Iterator[tuple[np.ndarray, int, int]]:
        """Yields (problems, size, width): enough to pay for a job, and few enough for Ctrl-C."""
        numbers = numbers[buckets.largest_first(self.sizes[numbers])]
        sizes, first = self.sizes[numbers], 0
        work = float(buckets.work_of(sizes).sum())
        # Where there is plenty, several jobs a thread even out the differences between problems.
        parts = 1 if work < 2 * _LEAST_JOB_WORK else threads.workers()
        parts = min(parts * (4 if work > 15 * _LEAST_JOB_WORK else 1), int(work / _LEAST_JOB_WORK))
        share = min(work / max(parts, 1), _MOST_JOB_WORK)
        floats = min(_JOB_FLOATS, self.schedule.memory_budget // 16)
        ends = {width: int((sizes > width).sum()) for width in self._short_widths()}
        while first < len(sizes):
            size = int(sizes[first])
            length = min(math.ceil(share / buckets.work_of(size)), _JOB_VARIABLES // size)
            length = (
                max(min(length, floats // floats_of(size)), 1) if self._solves_whole(size) else 1
            )
            last = min([first + length, *(end for end in ends.values() if end > first)])
            yield (
                numbers[first:last],
                size,
                min([cpu_loop.STRETCH, *(w for w in ends if w >= size)]),
            )
            first = last

    def _short_widths(self) -> list[int]:
        """Returns the widths that enough problems would have. Only float32 has such programs."""
        return [
            width
            for width, least in host_smo.SHORT_WIDTHS.items()
            if len(self.sizes) >= least
            and self.task.tol.dtype == np.float32
            and np.count_nonzero((self.sizes <= width) & (self.sizes > width // 2 - 9)) >= least
        ]

    def _own_matrices(self, posed: Posed) -> tuple[tuple[Any, Any, Any, Any], np.ndarray]:
        gram, (count, size) = self.task.gram, posed.rows.shape
        buffer = host_smo.scratch_buffer(gram.scale.dtype)
        matrices = host_smo.matrices_in(buffer, count, size, size)
        if size <= 256:
            matrices[:] = gram.take(np.ascontiguousarray(posed.rows)).dense()
        else:
            for matrix, rows in zip(matrices, posed.rows, strict=True):
                host_kernels.fill(matrix, gram.take(rows))
        runs = Runs(0, 0, posed.runs.count, posed.runs.count)
        return (buffer, size, size**2 * np.arange(count), runs), matrices.diagonal(0, 1, 2)

    def _share_of(self, job: Job) -> float:
        return buckets.work_of(self.sizes[job.numbers]).sum() / self._work

    @functools.cached_property
    def _work(self) -> float:
        return buckets.work_of(self.sizes).sum()

    def _progress(self, job: Job) -> contextlib.AbstractContextManager[Callable[[Any], None]]:
        return progress.by_gaps(self.report, self._share_of(job), self.task.tol)


def _per_problem(solved: Solved | DualSolution) -> tuple[np.ndarray, ...]:
    info = solved.info
    return solved.bias, solved.rounding, info.status, info.kkt_gap, info.steps, info.dual_objective
