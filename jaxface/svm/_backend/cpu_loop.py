"""SMO for a CPU: one native loop over a batch of problems, whose sizes are data and not shapes.

No problem waits for a slower one, and kernel rows are read in place from a shared matrix. Since
nothing here depends on a problem's size, one compiled program serves every eager fit.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxface._math.arrays import AnyArray
from jaxface.svm.dual import gram as grams
from jaxface.svm.dual import smo
from jaxface.svm.dual.gram import Runs
from jaxface.svm.dual.problem import Problem
from jaxface.svm.dual.smo import element

STRETCH = 128  # A longer problem is swept this many variables at a time.
_MOST_RESTARTS = 3


class Batch(NamedTuple):
    """Problems laid end to end, each padded with zeros to a multiple of the program's width."""

    flat: AnyArray  # the kernel matrices, with `STRETCH` spare values at both ends
    header: AnyArray  # [2] the number of problems, and the length of a matrix's row
    places: AnyArray  # [7, B] where its variables and its matrix start, its `Runs`, its most steps
    vectors: AnyArray  # [7, V] see `vectors_of`; the last has the tolerance at a problem's start


def vectors_of(problem: Problem, origin: Any, beta: Any, diagonal: Any) -> tuple[Any, ...]:
    return beta, problem.linear, origin, problem.lower, problem.upper, diagonal


def _largest(values: Array) -> Array:
    """XLA's CPU back end does not vectorise a reduction of more than 32 values."""
    while len(values) > 32:
        half = (len(values) + 1) // 2
        values = jnp.maximum(values[:half], values[-half:])
    return jnp.max(values)


def _write(state: Array, start: Array, values: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(state, values, start, 0, allow_negative_indices=False)


def _kahan_difference(total: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    """Returns total - term and its lost digits. A class's terms pile up uncancelled."""
    step = lost - term
    return total + step, step - ((total + step) - total)


class _OneProblem:
    """Reads and writes one problem of a batch. The state is every beta, gradient and step count.

    XLA 0.12 gives up on a native loop if independent operations in it touch large arrays. So the
    state is one array, and values that are read together are read as one, behind a barrier.
    """

    def __init__(self, batch: Batch, offset: Any, places: Array, width: int) -> None:
        self.flat, self.stride, self.vectors = batch.flat, batch.header[1], batch.vectors.ravel()
        self.offset, self.width, self.capacity = offset, width, batch.vectors.shape[1]
        self.corner, self.runs, self.max_steps = places[1], Runs(*places[2:6]), places[6]
        self.stretches = lax.div(self.runs.count + (width - 1), jnp.int32(width))

    def read(self, array: Array, start: Array, length: int | None) -> Array:
        if length is None:
            return element(array, start)
        return lax.dynamic_slice_in_dim(array, start, length, allow_negative_indices=False)

    def vector(self, array: Array, which: int, start: Array, length: int | None) -> Array:
        return self.read(array, which * self.capacity + self.offset + start, length)

    def kernel(self, start: Array, length: int | None, i: Array) -> Array:
        first, second, split, count = self.runs
        line = self.corner + self.runs.row_at(jnp.minimum(i, count - 1)) * self.stride
        if length is None:
            return element(self.flat, line + self.runs.row_at(start))
        # Where a run has no part in this stretch, its read stays put, and so in the cache.
        firsts = self.read(self.flat, line + first + jnp.minimum(start, split), length)
        seconds = self.read(self.flat, line + second + jnp.maximum(start, split - length), length)
        return jnp.where(start + jnp.arange(length, dtype=jnp.int32) < split, firsts, seconds)

    def variables(self, state: Array, start: Array, length: int | None) -> smo.Variables:
        position = start if length is None else start + jnp.arange(length, dtype=jnp.int32)
        moving = (self.vector(state, which, start, length) for which in (0, 1))
        fixed = (self.vector(self.vectors, which, start, length) for which in (3, 4, 5))
        kernel = functools.partial(self.kernel, start, length)
        return smo.Variables(position, *moving, *fixed, kernel)  # type: ignore[arg-type, call-arg]

    def sweep(self, function: Callable[[Array, Any], Any], value: Any) -> Any:
        return lax.fori_loop(0, self.stretches, lambda i, v: function(i * self.width, v), value)

    def largest(self, state: Array, function: Callable[..., Array]) -> Array:
        def values_at(start: Array) -> Array:
            return function(self.variables(state, start, self.width))

        like = jax.eval_shape(values_at, self.corner)
        least = jnp.full(like.shape, 0 if like.dtype.kind == "i" else -np.inf, like.dtype)
        return _largest(self.sweep(lambda start, best: jnp.maximum(best, values_at(start)), least))

    def at(self, state: Array, function: Callable[..., Any], i: Array) -> tuple[Array, ...]:
        values = jnp.stack(function(self.variables(state, i, None)))
        return tuple(lax.optimization_barrier(values))

    def update(self, state: Array, function: Callable[..., Any]) -> Array:
        def move(start: Array, state: Array) -> Array:
            # Each write reads only what it replaces, or XLA would copy the whole state.
            for which in (0, 1):
                values = function(self.variables(state, start, self.width))[which]
                state = _write(state, which * self.capacity + self.offset + start, values)
            return state

        return self.sweep(move, state)

    def refresh(self, state: Array) -> Array:
        """Sums the gradient anew. Its lost digits lie where the step count will."""

        def write(state: Array, start: Array, total: Array, lost: Array) -> Array:
            sums, place = lax.optimization_barrier(jnp.stack([total, lost])), self.offset + start
            state = _write(state, self.capacity + place, sums[0])
            return _write(state, 2 * self.capacity + place, sums[1])

        def reset(start: Array, state: Array) -> Array:
            linear = self.vector(self.vectors, 1, start, self.width)
            return write(state, start, linear, jnp.zeros_like(linear))

        def subtract_row(i: Array, state: Array) -> Array:
            def subtract(stretch: Array, state: Array) -> Array:
                start = stretch * self.width
                total, lost = (self.vector(state, which, start, self.width) for which in (1, 2))
                term = change * self.kernel(start, self.width, i)
                return write(state, start, *_kahan_difference(total, lost, term))

            change = self.vector(state, 0, i, None) - self.vector(self.vectors, 2, i, None)
            change = lax.optimization_barrier(change)
            return lax.fori_loop(0, jnp.where(change != 0, self.stretches, 0), subtract, state)

        return lax.fori_loop(0, self.runs.count, subtract_row, self.sweep(reset, state))


def _with_restarts(
    one: _OneProblem, refresh: Callable[[Any], Any], access: smo.Access, state: Any, tol: Array
) -> tuple[Any, Array]:
    """Runs SMO, and starts again from a fresh gradient until that, too, is within the tolerance."""

    def restart(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        state, steps, restarts, _ = loop
        aim = jnp.where(restarts == 0, smo.AIM * tol, tol)
        left = jnp.where(restarts < _MOST_RESTARTS, one.max_steps - steps, 0)
        burst = jnp.clip(one.runs.count >> 1, 2, 16)
        state, more = smo.iterate(access, refresh(state), aim, left, burst)
        return state, steps + more, restarts + 1, more > 0

    start = state, jnp.int32(0), jnp.int32(0), jnp.bool_(True)
    return lax.while_loop(lambda loop: loop[3], restart, start)[:2]


def _solve_long(one: _OneProblem, state: Array) -> Array:
    tol = lax.optimization_barrier(element(one.vectors, 6 * one.capacity + one.offset))
    access = smo.Access(one.largest, one.at, one.update)
    state, steps = _with_restarts(one, one.refresh, access, state, tol)
    return _write(state, 2 * one.capacity + one.offset, steps[None].astype(state.dtype))


def _solve_short(one: _OneProblem, vectors: Array) -> Array:
    """Takes [7, width], and returns [3, width]. It is quickest in small arrays of its own."""
    beta, linear, origin, lower, upper, diagonal, tol = vectors
    width, count = len(beta), one.runs.count

    def copy_row(i: Array, matrix: Array) -> Array:
        return _write(matrix, i, one.kernel(jnp.int32(0), width, i)[None])

    # Any filler serves. This one makes the copy wait for the vectors, which keeps the loop native.
    matrix = lax.fori_loop(0, count, copy_row, lax.broadcast(diagonal, [width]))
    row = functools.partial(element, matrix)

    def refresh(state: tuple[Array, Array]) -> tuple[Array, Array]:
        change = lax.optimization_barrier(state[0] - origin)

        def subtract_row(i: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            return _kahan_difference(*sums, element(change, i) * row(i))

        return state[0], lax.fori_loop(0, count, subtract_row, (linear, 0 * linear))[0]

    position = jnp.arange(width, dtype=jnp.int32)
    fixed = smo.Variables(position, beta, linear, lower, upper, diagonal, row)
    access = smo.whole_vectors(fixed, largest=_largest)
    state, steps = _with_restarts(one, refresh, access, (beta, linear), tol[0])
    return jnp.stack([*state, jnp.full(width, steps, beta.dtype)])


@jax.jit(static_argnames="width")
def _in_turn(batch: Batch, width: int) -> Array:
    def columns(table: Array, start: Array, count: int) -> Array:
        return lax.optimization_barrier(lax.dynamic_slice_in_dim(table, start, count, axis=1))

    def solve_in_place(number: Array, state: Array) -> Array:
        places = columns(batch.places, number, 1)[:, 0]
        return _solve_long(_OneProblem(batch, places[0], places, width), state)

    def solve_a_copy(number: Array, state: Array) -> Array:
        places = columns(batch.places, number, 1)[:, 0]
        one = _OneProblem(batch, places[0], places, width)
        solved = _solve_short(one, columns(batch.vectors, places[0], width))
        return lax.dynamic_update_slice_in_dim(state, solved, places[0], axis=1)

    if width < STRETCH:
        return lax.fori_loop(0, batch.header[0], solve_a_copy, batch.vectors[:3])
    return lax.fori_loop(0, batch.header[0], solve_in_place, batch.vectors[:3].ravel())


def solve_batch(batch: Batch, width: int) -> Array:
    """Returns 3 V values: every beta, every gradient, and the steps taken, at each problem's start.

    A `width` below `STRETCH` is the problems' size, and makes a quicker program for just that size.
    """
    # Dispatching an operation costs more than a step's arithmetic, so the whole loop must become
    # one native function, and XLA must be asked. It aborts if such a call ignores an argument, so
    # each must be needed, and the barrier keeps any from being folded away.
    results = _in_turn(lax.optimization_barrier(batch), width)
    return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")


def padded_size(size: int) -> int:
    return size if size < STRETCH else -(-size // STRETCH) * STRETCH


@jax.custom_batching.custom_vmap
def _solve_lanes(matrices: Array, places: Array, vectors: Array, tol: Array) -> tuple[Array, ...]:
    """Takes matrices [M, N, N], and for each problem its matrix, `Runs` and most steps [B, 6]."""
    (count, _, size), stride = vectors.shape, matrices.shape[-1]
    padded = padded_size(size)
    vectors = jnp.pad(vectors, [(0, 0), (0, 0), (0, padded - size)]).swapaxes(0, 1).reshape(6, -1)
    vectors = jnp.vstack([vectors, jnp.repeat(tol, padded)])
    places = places.at[:, 0].set(STRETCH + places[:, 0] * stride**2).T
    places = jnp.vstack([padded * jnp.arange(count, dtype=jnp.int32), places])
    header = np.array([count, stride], np.int32)
    batch = Batch(jnp.pad(matrices.ravel(), STRETCH), header, places, vectors)
    beta, gradient, steps = solve_batch(batch, min(padded, STRETCH)).reshape(3, count, padded)
    return beta[:, :size], gradient[:, :size], steps[:, 0].astype(jnp.int32)


@_solve_lanes.def_vmap
def _join_lanes(
    lanes: int, batched: list[Any], matrices: Array, *arguments: Array
) -> tuple[tuple[Array, ...], tuple[bool, ...]]:
    places, vectors, tol = (
        leaf if has_lanes else lax.broadcast(leaf, [lanes])
        for leaf, has_lanes in zip(arguments, batched[1:], strict=True)
    )
    if batched[0] and matrices.size + 2 * STRETCH >= 2**31:  # Past the reach of 32-bit indices.
        results = lax.map(lambda lane: _solve_lanes(*lane), (matrices, places, vectors, tol))
        return results, (True,) * 3
    if batched[0]:
        firsts = matrices.shape[1] * jnp.arange(lanes, dtype=jnp.int32)
        places, matrices = places.at[..., 0].add(firsts[:, None]), lax.collapse(matrices, 0, 2)
    results = _solve_lanes(matrices, *(lax.collapse(a, 0, 2) for a in (places, vectors, tol)))
    return tuple(leaf.reshape(lanes, -1, *leaf.shape[1:]) for leaf in results), (True,) * 3


def reads_in_place(gram: grams.Gram) -> bool:
    return isinstance(gram, grams.Stored) and gram.matrix.size < 2**30


def solve(
    gram: Any, problem: Problem, origin: Array, beta: Array, tol: Array, max_steps: Array | int
) -> tuple[Array, Array, Array]:
    """Does what `smo.solve` does. Under vmap, the lanes become one batch."""
    if not (reads_in_place(gram) and gram.runs is not None):
        gram = grams.Stored(gram.dense(), gram.scale, runs=Runs(0, 0, len(beta), len(beta)))
    places = jnp.array([0, *gram.runs, max_steps], jnp.int32)
    vectors = jnp.stack(vectors_of(problem, origin, beta, gram.diagonal()))
    lane = _solve_lanes(*(jnp.asarray(a)[None] for a in (gram.matrix, places, vectors, tol)))
    return lane[0][0], lane[1][0], lane[2][0]
