"""The memory of L-BFGS, with its two loops as matrix products (Byrd, Nocedal and Schnabel 1994).

A `smoothed` gradient is the preconditioner times it. Keeping those, a step applies it only once.
"""

from typing import NamedTuple

import numpy as np

from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import inner, matmul

_GAIN = 0.6  # One step can meet a wall, so it moves the scale only part of the way.
_MOST_SKEW, _MOST_SHARED = 0.06, 0.9  # of two moves' curvatures


class Pair(NamedTuple):
    move: AnyArray
    change: AnyArray  # of the gradient
    smoothed: AnyArray  # the change of the smoothed gradient


def conjugated(pair: Pair, earlier: Pair) -> Pair:
    """Takes the earlier move out of this one, if the objective is nearly quadratic along both.

    The memory then holds the moves of an exact line search, at no cost (Vlcek and Luksan 2012).
    """
    own, before = inner(pair.move, pair.change), inner(earlier.move, earlier.change)
    forward, backward = inner(earlier.move, pair.change), inner(pair.move, earlier.change)
    is_quadratic = (forward - backward) ** 2 < _MOST_SKEW**2 * own * before
    is_new = forward * backward < _MOST_SHARED * own * before

    def remainder() -> Pair:
        share = (forward + backward) / (2 * before)
        return Pair(*(new - share * old for new, old in zip(pair, earlier, strict=True)))

    return portable.cond(is_quadratic & is_new, remainder, lambda: pair)


class Memory(NamedTuple):
    """The last M steps on P parameters, in a ring. A slot that is not in use holds zeros."""

    moves: AnyArray  # [M, P]
    changes: AnyArray  # [M, P] of the smoothed gradient
    curvatures: AnyArray  # [M] each move's product with its change of the plain gradient
    inverse: AnyArray  # [M, M] of the triangle of products of each move with the later such changes
    overlaps: AnyArray  # [M, M] the products of the two kinds of change
    scale: AnyArray  # of the preconditioner in the directions that no step has explored
    count: AnyArray


def empty(length: int, like: AnyArray, scale: AnyArray) -> Memory:
    xp = namespace(like)
    shapes = [(length, like.size)] * 2 + [(length,)] + [(length, length)] * 2
    moves, changes, curvatures, inverse, overlaps = (xp.zeros(s, like.dtype) for s in shapes)
    scale = xp.asarray(scale, like.dtype)
    return Memory(moves, changes, curvatures, inverse, overlaps, scale, xp.int32(0))


def _used(memory: Memory) -> slice:
    """Returns the slots that are worth reading. A traced shape cannot grow."""
    return slice(memory.count if namespace(memory.count) is np else None)


def _dots(memory: Memory, ring: AnyArray, vector: AnyArray) -> AnyArray:
    used, zeros = _used(memory), namespace(ring).zeros(len(ring), ring.dtype)
    return portable.put(zeros, used, matmul(ring[used], vector.ravel()))


def remember(memory: Memory, move: AnyArray, change: AnyArray, smoothed: AnyArray) -> Memory:
    """Replaces the oldest step. One that shows no curvature only clears its slot."""
    xp, slot = namespace(move), memory.count % len(memory.moves)
    memory = memory._replace(count=memory.count + 1)
    moves = portable.put(memory.moves, slot, move.ravel())
    changes = portable.put(memory.changes, slot, smoothed.ravel())
    with_moves, with_changes = _dots(memory, moves, change), _dots(memory, changes, change)
    curvature = with_moves[slot]
    usable = (curvature > 0) & (with_changes[slot] > 0)
    inverse = _with_cross(memory.inverse, slot, 0)
    column = portable.put(-matmul(inverse, with_moves), slot, 1) * xp.where(
        usable, 1 / curvature, 0
    )
    return Memory(
        moves,
        changes,
        portable.put(memory.curvatures, slot, curvature),
        portable.put(inverse, (slice(None), slot), column),
        _with_cross(memory.overlaps, slot, with_changes),
        memory.scale * xp.where(usable, curvature / with_changes[slot] / memory.scale, 1) ** _GAIN,
        memory.count,
    )


def _with_cross(matrix: AnyArray, index: AnyArray, values: AnyArray) -> AnyArray:
    return portable.put(portable.put(matrix, index, values), (slice(None), index), values)


def newton_step(memory: Memory, gradient: AnyArray, smoothed: AnyArray) -> AnyArray:
    """Returns the estimate of the inverse Hessian times the gradient."""
    moves, changes, curvatures, inverse, overlaps, scale, _ = memory
    along = matmul(inverse, _dots(memory, moves, gradient))
    left = _dots(memory, changes, gradient) - matmul(overlaps, along)
    correction = matmul(curvatures * along - scale * left, inverse)
    used = _used(memory)
    step = matmul(correction[used], moves[used]) - matmul(scale * along[used], changes[used])
    return scale * smoothed + step.reshape(gradient.shape)
