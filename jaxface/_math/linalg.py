"""Products at full precision, and solvers of equations."""

import contextlib
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface._math.arrays import AnyArray, namespace

LONG_ROW = 1024

_LARGEST_BATCHED = 16


def matmul(a: AnyArray, b: AnyArray) -> AnyArray:
    """Multiplies in the inputs' own precision; GPUs and TPUs round them further by default."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        # With under 500 results `@` keeps the interpreter's lock. `dot` would copy a strided array.
        is_matvec = {a.ndim, b.ndim} == {1, 2} and a.flags.forc and b.flags.forc
        return np.dot(a, b) if is_matvec else a @ b
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def matvec(matrix: AnyArray, vector: AnyArray) -> AnyArray:
    """Returns matrix @ vector, for any leading batch axes."""
    return matmul(matrix, vector[..., None])[..., 0]


def inner(a: AnyArray, b: AnyArray) -> AnyArray:
    """Returns the sum of the products of two arrays' entries."""
    return matmul(a.ravel(), b.ravel())


def dots(a: AnyArray, b: AnyArray) -> AnyArray:
    """Returns the product of each row of `a` with that of `b`, as a column."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.vecdot(a, b)[..., None]
    return (a * b).sum(axis=-1, keepdims=True)


def definite_solver(matrix: AnyArray, diagonal: AnyArray) -> Callable[[AnyArray], AnyArray]:
    """Returns b -> the x of (matrix + diag(diagonal)) x = b, or NaN if that is not definite.

    NumPy arrays may have one leading batch axis.
    """
    xp, order = namespace(matrix, diagonal), diagonal.shape[-1]
    matrix = matrix + diagonal[..., None] * xp.eye(order, dtype=bool)
    if xp is not np:
        root = lax.linalg.cholesky(matrix, symmetrize_input=False)
        return lambda target: jax.scipy.linalg.cho_solve((root, True), target)
    if order <= _LARGEST_BATCHED:
        with contextlib.suppress(np.linalg.LinAlgError):  # One failure fails the whole batch.
            inverse = np.linalg.inv(np.linalg.cholesky(matrix).mT)
            return lambda target: matvec(inverse, matvec(inverse.mT, target))
    from scipy.linalg import get_lapack_funcs

    factor, solve = get_lapack_funcs(("potrf", "potrs"), (matrix,))
    factored = (factor(one.T, overwrite_a=True) for one in matrix.reshape(-1, order, order))
    roots = [np.nan * root if failed else root for root, failed in factored]
    return lambda target: np.reshape(
        [solve(*one)[0] for one in zip(roots, target.reshape(-1, order), strict=True)], target.shape
    )


def strip_edges(size: int, width: int) -> list[tuple[int, int]]:
    """Returns the starts and stops of at most six strips, about `width` wide."""
    count = min(max(round(size / width), 1), 6)
    return list(itertools.pairwise([*(size * i // count // 16 * 16 for i in range(count)), size]))


def mirrored(left: Sequence[Array], right: Sequence[Array]) -> Array:
    """Returns a symmetric product left @ right.T from strips of rows, by its upper blocks."""
    upper = [[matmul(a, b.T) for b in right[i:]] for i, a in enumerate(left)]
    return jnp.block([[upper[j][i - j].T for j in range(i)] + row for i, row in enumerate(upper)])


def inner_products(x: Array) -> Array:
    """Returns x @ x.T. For long rows, half the arithmetic pays for assembling blocks."""
    strips = [x[start:stop] for start, stop in strip_edges(len(x), 512)]
    return mirrored(strips, strips) if x.shape[1] >= LONG_ROW else matmul(x, x.T)


def solve_semidefinite(
    operator: Callable[[Array], Array],
    target: Array,
    *,
    max_steps: int,
    precondition: Callable[[Array], Array] = lambda vector: vector,
) -> Array:
    """Solves a symmetric, possibly singular system by conjugate residuals. It is differentiable.

    Unlike conjugate gradients, the method minimises the residual. If the target is partly outside
    the operator's range, it ends at a finite least-squares solution where they would diverge.
    """
    eps = jnp.finfo(target.dtype).eps

    def dot(a: Array, b: Array) -> Array:
        return jnp.sum(a * b)

    def solve(apply: Callable[[Array], Array], target: Array) -> Array:
        size = jnp.max(jnp.abs(target))
        size = jnp.where(size > 0, size, 1)  # Solving at unit size keeps squares in range.
        target = target / size

        def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
            x, residual, direction, image, energy, largest, count, _ = state
            smoothed = precondition(residual)
            pushed = apply(smoothed)
            new_energy = dot(smoothed, pushed)
            norm = dot(smoothed, residual)
            largest = jnp.maximum(largest, new_energy / jnp.where(norm > 0, norm, 1))
            # What is left lies in the null space once its Rayleigh quotient is rounding error.
            useful = (norm > smallest_norm) & (new_energy > 4 * eps * largest * norm)
            momentum = new_energy / energy
            direction = smoothed + momentum * direction
            image = pushed + momentum * image
            length = jnp.where(useful, new_energy / dot(image, precondition(image)), 0)
            x, residual = x + length * direction, residual - length * image
            return x, residual, direction, image, new_energy, largest, count + 1, useful

        smallest_norm = (4 * eps) ** 2 * dot(target, precondition(target))
        zero, one = jnp.zeros_like(target), jnp.ones_like(size)
        start: tuple[Array, ...] = (
            zero,
            target,
            zero,
            zero,
            one,
            0 * one,
            jnp.int32(0),
            jnp.bool_(True),
        )
        return size * lax.while_loop(lambda s: s[-1] & (s[-2] < max_steps), step, start)[0]

    return lax.custom_linear_solve(operator, target, solve, symmetric=True)
