"""The memory of L-BFGS, with its two loops as matrix products (Byrd, Nocedal and Schnabel 1994).

A `smoothed` gradient is the preconditioner times it. Keeping those, a step applies it only once.
"""

from typing import NamedTuple

from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul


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


def remember(memory: Memory, move: AnyArray, change: AnyArray, smoothed: AnyArray) -> Memory:
    """Replaces the oldest step. One that shows no curvature only clears its slot."""
    xp, slot = namespace(move), memory.count % len(memory.moves)
    move, change = move.ravel(), change.ravel()
    moves = portable.put(memory.moves, slot, move)
    changes = portable.put(memory.changes, slot, smoothed.ravel())
    with_moves, with_changes = matmul(moves, change), matmul(changes, change)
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
        xp.where(usable, curvature / with_changes[slot], memory.scale),
        memory.count + 1,
    )


def _with_cross(matrix: AnyArray, index: AnyArray, values: AnyArray) -> AnyArray:
    return portable.put(portable.put(matrix, index, values), (slice(None), index), values)


def newton_step(memory: Memory, gradient: AnyArray, smoothed: AnyArray) -> AnyArray:
    """Returns the estimate of the inverse Hessian times the gradient."""
    moves, changes, curvatures, inverse, overlaps, scale, _ = memory
    along = matmul(inverse, matmul(moves, gradient.ravel()))
    left = matmul(changes, gradient.ravel()) - matmul(overlaps, along)
    correction = matmul(curvatures * along - scale * left, inverse)
    step = matmul(correction, moves) - matmul(scale * along, changes)
    return scale * smoothed + step.reshape(gradient.shape)
