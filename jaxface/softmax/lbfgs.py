"""The memory of L-BFGS, with its two loops as matrix products (Byrd, Nocedal and Schnabel 1994)."""

from typing import NamedTuple

from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul


class Memory(NamedTuple):
    """The last M steps on P parameters, in a ring. A slot that is not in use holds zeros."""

    moves: AnyArray  # [M, P]
    changes: AnyArray  # [M, P] of the gradient
    curvatures: AnyArray  # [M] each move's product with its change
    inverse: AnyArray  # [M, M] of the triangle of products of each move with the later changes
    scale: AnyArray  # of the inverse Hessian in the directions that no step has explored
    count: AnyArray


def empty(length: int, like: AnyArray, scale: AnyArray) -> Memory:
    xp = namespace(like)
    shapes = [(length, like.size)] * 2 + [(length,), (length, length)]
    moves, changes, curvatures, inverse = (xp.zeros(shape, like.dtype) for shape in shapes)
    return Memory(moves, changes, curvatures, inverse, xp.asarray(scale, like.dtype), xp.int32(0))


def remember(memory: Memory, move: AnyArray, change: AnyArray) -> Memory:
    """Replaces the oldest step. One that shows no curvature only clears its slot."""
    xp, slot = namespace(move), memory.count % len(memory.moves)
    move, change = move.ravel(), change.ravel()
    curvature = matmul(move, change)
    usable = curvature > 0
    reciprocal = xp.where(usable, 1 / curvature, 0)
    inverse = portable.put(portable.put(memory.inverse, slot, 0), (slice(None), slot), 0)
    column = portable.put(-matmul(inverse, matmul(memory.moves, change)), slot, 1) * reciprocal
    return Memory(
        portable.put(memory.moves, slot, move),
        portable.put(memory.changes, slot, change),
        portable.put(memory.curvatures, slot, curvature),
        portable.put(inverse, (slice(None), slot), column),
        xp.where(usable, curvature / matmul(change, change), memory.scale),
        memory.count + 1,
    )


def newton_step(memory: Memory, gradient: AnyArray) -> AnyArray:
    """Returns the estimate of the inverse Hessian times the gradient."""
    moves, changes, curvatures, inverse, scale, _ = memory
    along = matmul(inverse, matmul(moves, gradient.ravel()))
    step = scale * (gradient.ravel() - matmul(along, changes))
    correction = matmul(curvatures * along - matmul(changes, step), inverse)
    return (step + matmul(correction, moves)).reshape(gradient.shape)
