"""Runs `cpu_loop` on NumPy arrays, through a closed set of programs whose shapes never change."""

import collections
import functools
import math
import threading
import weakref
from typing import Any

import jax
import numpy as np

from jaxface._host import chunks, devices, threads
from jaxface.svm._backend import cpu_loop
from jaxface.svm._backend.cpu_loop import STRETCH, Batch
from jaxface.svm.dual import smo
from jaxface.svm.dual.gram import Runs, from_matrix
from jaxface.svm.dual.problem import Problem

MOST_STORED = 2**30 - 2 * STRETCH  # values in a matrix that is read in place
# Problems of at most these sizes get a program of their own, if a fit has this many of them.
SHORT_WIDTHS = {4: 20_000, 24: 400, 48: 700, 96: 1000}

_LEAST_BUFFER = 2**26  # Its length is part of a program, but untouched pages cost nothing.
_VARIABLES = 3 * 2**13  # in one call
_MOST_VALUES_REUSED = 2**23
_WORK_WORTH_A_THREAD = 40_000  # in kernel values

_compiling = threading.Lock()
_spares: dict[np.dtype, collections.deque[np.ndarray]] = {}


def new_buffer(values: int, dtype: np.dtype) -> np.ndarray:
    """Returns memory for matrices of so many values, which start at `STRETCH`.

    Fresh memory is slow to touch, so a small fit's is used again once its buffer is dropped.
    """
    length = chunks.rung(values + 2 * STRETCH, _LEAST_BUFFER, 4)
    if not 0 < values <= _MOST_VALUES_REUSED:
        return chunks.empty((length,), dtype)
    spares = _spares.setdefault(dtype, collections.deque(maxlen=2))
    try:
        memory = spares.pop()
    except IndexError:
        memory = chunks.empty((length,), dtype)
    weakref.finalize(buffer := memory[:], spares.append, memory)
    return buffer


def matrices_in(buffer: np.ndarray, *shape: int) -> np.ndarray:
    return buffer[STRETCH : STRETCH + math.prod(shape)].reshape(shape)


class _Scratch(threading.local):
    """Each thread's own arrays, kept since fresh memory is slow to touch."""

    def __init__(self) -> None:
        self.buffer = functools.cache(lambda dtype: new_buffer(0, dtype))
        self.vectors = functools.cache(lambda dtype: chunks.empty((7, _VARIABLES), dtype))


_scratch = _Scratch()


def scratch_buffer(dtype: np.dtype) -> np.ndarray:
    return _scratch.buffer(dtype)


@functools.cache
def _program(dtype: np.dtype, length: int, width: int) -> Any:
    """Compiles ahead of time, so that a call runs at once even while a caller is being traced."""
    shapes = (length,), (2,), (7, _VARIABLES // width), (7, _VARIABLES)
    batch = Batch(
        *map(jax.ShapeDtypeStruct, shapes, (dtype, np.int32, np.int32, dtype), strict=True)
    )
    # At its highest level, LLVM unrolls a short loop before it can vectorise it.
    short, long = {"xla_backend_optimization_level": 2}, {"xla_cpu_prefer_vector_width": 512}
    options: Any = short if width < STRETCH else long
    with jax.default_device(devices.host_device()):
        return jax.jit(cpu_loop.solve_batch, static_argnums=1).lower(batch, width).compile(options)


def solve(
    buffer: np.ndarray,
    stride: int,
    corners: Any,
    runs: Runs,
    vectors: tuple[Any, ...],
    tol: Any,
    max_steps: Any,
    width: int = STRETCH,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns beta [B, n], its gradient [B, n] and the steps [B] of a batch of problems.

    Args:
        buffer: From `new_buffer` or `scratch_buffer`.
        stride: The length of a row of the matrices in it.
        corners: Where each problem's matrix starts among them.
        runs: Each problem's rows in its matrix.
        vectors: From `cpu_loop.vectors_of`; each [B, n], or a scalar.
        tol: The KKT gap at which a problem is solved.
        max_steps: For each problem, or for all.
        width: One of `SHORT_WIDTHS` that is at least n, or `STRETCH` for any n.
    """
    (count, size), dtype = vectors[1].shape, buffer.dtype
    padded = -(-size // width) * width
    places = np.empty((6, count), np.int32)
    for row, values in zip(places, (STRETCH + corners, *runs, max_steps), strict=True):
        row[:] = values
    # The results keep the vectors' order in memory, on which NumPy's later speed depends.
    beta, gradient = np.empty_like(vectors[1]), np.empty_like(vectors[1])
    steps = np.empty(count, np.int32)
    if devices.host_device() is None:
        with jax.enable_x64(dtype == np.float64):
            return _on_default_device(buffer, stride, places, vectors, tol)

    def run(some: slice) -> None:
        taken, packed = len(steps[some]), _scratch.vectors(dtype)
        table = packed[:, : taken * padded].reshape(7, taken, padded)
        packed[:6, : taken * padded], table[6, :, 0] = 0, tol
        for row, values in zip(table[:6], vectors, strict=True):
            row[:, :size] = values[some] if isinstance(values, np.ndarray) else values
        own = np.empty((7, _VARIABLES // width), np.int32)
        own[0, :taken], own[1:, :taken] = np.arange(0, taken * padded, padded), places[:, some]
        with jax.enable_x64(dtype == np.float64):
            with _compiling:
                program = _program(dtype, len(buffer), width)
            state = program(Batch(buffer, np.array([taken, stride], np.int32), own, packed))
        state = np.asarray(state).reshape(3, -1)[:, : taken * padded].reshape(3, taken, padded)
        beta[some], gradient[some], steps[some] = *state[:2, :, :size], state[2, :, 0]

    calls = -(-count // (_VARIABLES // padded))
    together = min(threads.workers(), count, count * size * padded // _WORK_WORTH_A_THREAD)
    threads.map_in_threads(run, chunks.slices(count, max(calls, together)))
    return beta, gradient, steps


def _on_default_device(
    buffer: np.ndarray, stride: int, places: np.ndarray, vectors: tuple[Any, ...], tol: Any
) -> Any:
    """Without a CPU back end, the lockstep solver takes the problems' own matrices."""
    beta, linear, origin, lower, upper, _ = np.broadcast_arrays(*vectors)
    corners, *runs, max_steps = places[:, :, None]
    rows = Runs(*runs).row_at(np.minimum(np.arange(beta.shape[1]), runs[-1] - 1))
    matrices = buffer[(corners + rows * stride)[:, :, None] + rows[:, None]]
    arguments = (a.astype(buffer.dtype) for a in (linear, lower, upper, origin, beta))
    with jax.ensure_compile_time_eval():
        return jax.tree.map(np.array, _in_lockstep(matrices, *arguments, max_steps[:, 0], tol))


@jax.jit
@functools.partial(jax.vmap, in_axes=(*[0] * 7, None))
def _in_lockstep(matrix: Any, linear: Any, lower: Any, upper: Any, *rest: Any) -> Any:
    origin, beta, max_steps, tol = rest
    problem = Problem(linear, lower, upper, 0)
    return smo.solve(from_matrix(matrix), problem, origin, beta, tol, max_steps)
