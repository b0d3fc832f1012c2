"""Large problems on the host: working sets, a cache of kernel rows, and shrinking.

NumPy's shapes are free to change. So once many variables look settled at their bounds, the others
are solved as a smaller problem, with shorter kernel rows, and then the whole is checked again.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxface._host import chunks, threads
from jaxface.svm._backend import cpu_loop, host_kernels, host_smo, primal
from jaxface.svm._backend.schedule import Schedule
from jaxface.svm.dual import problem as duals
from jaxface.svm.dual import working_set
from jaxface.svm.dual.gram import Gram, Runs, Stored
from jaxface.svm.dual.problem import DualSolution, Problem
from jaxface.svm.dual.working_set import State

_REACH = 0.1  # A variable is unsettled if its gradient is this share of the way past the bias.
_TILE_ROWS, _TILE_COLUMNS = 256, 4096
_VALUES_COPIED = 2**18  # from the cache at a time
_DENSE_SHARE = 0.5
_VALUES_WORTH_THREADS = 2**18


class _Policy(NamedTuple):
    shrinks_at: float  # the share of the variables that are unsettled
    gap_share: float  # The smaller problem is solved to this share of the whole one's gap.
    largest_whole: int  # Up to this size, it is solved in a matrix of its own.
    largest_working_set: int


# Where kernel rows cost little, SMO's steps are what shrinking should save, and otherwise rows.
_FOR_CHEAP_ROWS, _FOR_COMPUTED_ROWS = _Policy(0.6, 0.1, 512, 256), _Policy(0.2, 0.01, 2560, 512)


class _KernelRows:
    """Products with the kernel matrix of a problem's variables, through a first-in first-out cache.

    Variables may share a row, as a regression's do, so the work is on the distinct rows.
    """

    def __init__(self, gram: Gram, rows: np.ndarray, memory: np.ndarray) -> None:
        distinct, self.row_of = np.unique(rows, return_inverse=True)
        self.gram, self.memory, size = gram.take(distinct), memory, len(distinct)
        self.scale, self.repeats = self.gram.scale[self.row_of], size < len(rows)
        self.computes = not isinstance(gram, Stored) and self.gram.low_rank_factor() is None
        self.policy = _FOR_COMPUTED_ROWS if self.computes else _FOR_CHEAP_ROWS
        slots = min(len(memory) // size, size) * self.computes
        self.cache = memory[: slots * size].reshape(slots, size)
        self._clear()

    def _clear(self) -> None:
        slots, size = self.cache.shape
        self.slot_of, self.owners = np.full(size + 1, -1), np.full(slots, size)
        self.written = self.next_slot = 0

    def spare_memory(self) -> np.ndarray:
        """Returns memory for a smaller problem. A cache that fills much of it is given up."""
        if self.written * self.cache.shape[1] > len(self.memory) // 3:
            self._clear()
        return self.memory[self.written * self.cache.shape[1] :]

    def product(self, variables: np.ndarray, change: np.ndarray, keep: bool = True) -> np.ndarray:
        """Returns change @ K[variables, :], summed in float64. New rows are cached if `keep`."""
        rows, change = self.row_of[variables[change != 0]], change[change != 0]
        if self.repeats:
            rows, merged = np.unique(rows, return_inverse=True)
            change = np.bincount(merged, change).astype(change.dtype)
        if self.computes:
            return self._through_cache(rows, change, keep)[self.row_of]
        total = np.zeros(len(self.gram.scale))
        for some in _pieces(len(rows), 32 if isinstance(self.gram, Stored) else 512):
            total += self.gram.product(change[some], rows[some])
        return total[self.row_of]

    def _through_cache(self, rows: np.ndarray, change: np.ndarray, keep: bool) -> np.ndarray:
        is_new, size = self.slot_of[rows] < 0, len(self.gram.scale)
        # The held rows come first, since the new ones may take their slots.
        total = self._held_product(self.slot_of[rows[~is_new]], change[~is_new])
        rows, change = rows[is_new], change[is_new]
        lines = self._lines_for(rows) if keep and 0 < len(rows) <= len(self.cache) else None

        def add(columns: slice) -> None:
            for some in _pieces(len(rows), _TILE_ROWS):
                threads.stop_if_abandoned()
                where = self.gram, rows[some], columns
                if lines is None:
                    values = self.gram.block(*where[1:])
                else:
                    values = host_kernels.write_block(lines[some, columns], *where)
                total[columns] += change[some] @ values

        together = _threads_for(size * len(rows))
        width = _TILE_COLUMNS * max(_TILE_ROWS // max(len(rows), 1), 1)
        width = min(width, max(size // together + 1, 256))
        host_kernels.in_threads(add, _pieces(size, width), together)
        return total

    def _lines_for(self, rows: np.ndarray) -> np.ndarray:
        """Gives consecutive slots to these rows, and returns that part of the cache."""
        first = self.next_slot if self.next_slot + len(rows) <= len(self.cache) else 0
        slots, self.next_slot = slice(first, first + len(rows)), first + len(rows)
        self.slot_of[self.owners[slots]] = -1
        self.slot_of[rows], self.owners[slots] = np.arange(first, self.next_slot), rows
        self.written = max(self.written, self.next_slot)
        return self.cache[slots]

    def _held_product(self, slots: np.ndarray, change: np.ndarray) -> np.ndarray:
        size = self.cache.shape[1]
        if len(slots) > _DENSE_SHARE * self.written:  # Reading all the rows beats copying these.
            spread = np.zeros(self.written, change.dtype)
            spread[slots] = change
            parts: list[Any] = [(spread[s], s) for s in _pieces(self.written, _TILE_ROWS)]
        else:
            most = min(max(_VALUES_COPIED // size, 8), _TILE_ROWS)
            parts = [(change[s], slots[s]) for s in _pieces(len(slots), most)]

        def add_up(share: slice) -> np.ndarray:
            return sum((own @ self.cache[lines] for own, lines in parts[share]), np.zeros(size))

        shares = chunks.slices(len(parts), _threads_for(size * len(slots) // 4))
        return functools.reduce(np.add, host_kernels.in_threads(add_up, shares))

    def solve_block(
        self, index: np.ndarray, block: Problem, beta: np.ndarray, tol: Any, max_steps: Any
    ) -> tuple[np.ndarray, Any]:
        buffer, size = host_smo.scratch_buffer(beta.dtype), len(index)
        matrix = host_smo.matrices_in(buffer, size, size)
        host_kernels.fill(matrix, self.gram.take(self.row_of[index]))
        vectors = tuple(a[None] for a in cpu_loop.vectors_of(block, beta, beta, matrix.diagonal()))
        runs = Runs(0, 0, size, size)
        after, _, steps = host_smo.solve(buffer, size, 0, runs, vectors, tol, max_steps)
        return after[0], steps[0]

    def subtract_rows(
        self, gradient: Any, cache: None, index: Any, change: Any
    ) -> tuple[Any, None]:
        return gradient - self.product(index, change), None


def _threads_for(values: int) -> int:
    return threads.workers() if values > _VALUES_WORTH_THREADS else 1


def _pieces(count: int, most: int) -> list[slice]:
    return chunks.slices(count, -(-count // most))


def _unsettled(problem: Problem, state: State) -> np.ndarray:
    """Returns the variables that the bias pushes off their bounds, or nearly does."""
    free = duals.is_free(problem, state.beta)
    bias = duals.bias_of(free, state.gradient, state.highest, state.lowest)
    may_rise = state.gradient >= bias - _REACH * (bias - state.lowest)
    may_fall = state.gradient <= bias + _REACH * (state.highest - bias)
    return np.flatnonzero(
        may_rise & (state.beta < problem.upper) | may_fall & (state.beta > problem.lower)
    )


def _start(
    rows: _KernelRows, problem: Problem, beta: Any, gradient: Any, schedule: Schedule
) -> State:
    size = min(schedule.working_set(len(beta)), rows.policy.largest_working_set)
    return working_set.start(problem, beta.copy(), gradient, rows.scale, size, None)


def _descend(
    rows: _KernelRows,
    problem: Problem,
    state: State,
    tol: Any,
    max_steps: Any,
    schedule: Schedule,
    report: Callable[[float], Any],
) -> State:
    def solve_smaller(index: Any, block: Problem, beta: Any, tol: Any, most: Any) -> Any:
        if len(index) <= min(rows.policy.largest_whole, max(math.isqrt(len(rows.memory)), 512)):
            return rows.solve_block(index, block, beta, tol, most)
        fewer = _KernelRows(rows.gram, rows.row_of[index], rows.spare_memory())
        start = _start(fewer, block, beta, block.linear.astype(np.float64), schedule)
        end = _descend(fewer, block, start, 0.9 * tol, most, schedule, report)
        return end.beta, end.steps

    kernel = working_set.Kernel(rows.scale, rows.solve_block, rows.subtract_rows)
    while state.running:
        threads.stop_if_abandoned()
        index = _unsettled(problem, state)
        if 1 < len(index) <= rows.policy.shrinks_at * len(state.beta):
            limits = (
                max(tol, rows.policy.gap_share * (state.highest - state.lowest)),
                max_steps - state.steps,
            )
            smaller = kernel._replace(solve_block=solve_smaller)
            state = working_set.optimise(smaller, problem, state, index, limits, tol, max_steps)
            # Even if those could not move, others may.
            state = state._replace(
                running=(state.highest - state.lowest > tol) & (state.steps < max_steps)
            )
        if state.running:
            state = working_set.one_round(kernel, problem, state, tol, max_steps)
        report(state.highest - state.lowest)
    return state


def solve(
    gram: Gram,
    rows: np.ndarray,
    problem: Problem,
    beta: np.ndarray,
    tol: Any,
    max_steps: Any,
    schedule: Schedule,
    memory: np.ndarray,
    report: Callable[[float], Any],
) -> DualSolution:
    """Solves one problem on these `rows` of the Gram matrix. `report` is told each KKT gap."""
    kernel_rows = _KernelRows(gram, rows, memory)

    def descend_from(beta: np.ndarray, most: Any) -> State:
        # The order mixes the signs, so that terms cancel before rounding can matter.
        mixed = np.argsort(np.arange(len(rows)) % 61, kind="stable")
        gradient = problem.linear - kernel_rows.product(mixed, beta[mixed], keep=False)
        state = _start(kernel_rows, problem, beta, gradient, schedule)
        return _descend(kernel_rows, problem, state, tol, most, schedule, report)

    x = kernel_rows.gram.low_rank_factor()
    patience = max_steps if x is None else min(primal.patience(x), max_steps)
    state = descend_from(beta, patience)
    if x is not None and patience <= (spent := state.steps) < max_steps:
        beta = primal.head_start(x[kernel_rows.row_of], problem, state.beta, tol)
        state = descend_from(beta, max_steps - spent)
        state = state._replace(steps=state.steps + spent)
    return working_set.conclude(problem, state, kernel_rows.scale, tol)
