"""Matrix factorisations, for NumPy arrays and JAX arrays alike."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul
from jaxface._math.rows import Rows

Multiply = Callable[[AnyArray, AnyArray], AnyArray]

# Above these orders, products of halves are faster than LAPACK.
_LEAF_IN_A_BATCH, _LEAF_IN_NUMPY, _LEAF_IN_JAX = 16, 48, 256


def _call(function: Callable[[Any, AnyArray], Any], matrix: AnyArray) -> Any:
    """Returns `function(namespace, matrix)`, with NaN where the factorisation fails."""
    if namespace(matrix) is np:
        try:
            if np.isfinite(matrix).all():
                return function(np, matrix)
        except np.linalg.LinAlgError:
            pass
        identity = np.zeros_like(matrix) + np.eye(*matrix.shape[-2:], dtype=matrix.dtype)
        return jax.tree.map(lambda leaf: leaf * np.nan, function(np, identity))

    if matrix.ndim > 2:
        return jax.vmap(lambda one: _call(function, one))(matrix)

    def in_jax(matrix: jax.Array) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(jnp, matrix)

    # A batch of LAPACK calls waits for XLA's thread pool, so two batches at once can deadlock.
    in_turn = jax.custom_batching.sequential_vmap(in_jax)
    return lax.platform_dependent(matrix, cpu=in_turn, default=in_jax)


def eigh(matrix: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns a symmetric matrix's eigenvalues, descending, and its eigenvectors as rows."""
    values, vectors = _call(lambda xp, a: tuple(xp.linalg.eigh(a)), matrix)
    return values[::-1], vectors.T[::-1].copy()


def svd(matrix: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns the singular values, descending, and the right singular vectors as rows."""
    return _call(lambda xp, a: tuple(xp.linalg.svd(a, full_matrices=False))[1:], matrix)


def qr(matrix: AnyArray) -> tuple[AnyArray, AnyArray]:
    return _call(lambda xp, a: tuple(xp.linalg.qr(a)), matrix)


def _small_inverse_root(xp: Any, matrix: AnyArray) -> AnyArray:
    order = matrix.shape[-1]
    if xp is not np:
        identity = xp.eye(order, dtype=matrix.dtype)
        return lax.linalg.triangular_solve(xp.linalg.cholesky(matrix), identity, lower=True)
    # NumPy has no triangular solver, but bordering with an identity makes Cholesky's method one.
    bordered, border = (
        np.zeros((*matrix.shape[:-2], 2 * order, 2 * order)),
        np.arange(order) + order,
    )
    bordered[..., :order, :order] = matrix
    bordered[..., border, border - order], bordered[..., border, border] = 1, np.finfo(float).max
    return np.linalg.cholesky(bordered)[..., order:, :order].mT


def _by_halves(matrix: AnyArray, multiply: Multiply, root: AnyArray, start: int = 0) -> AnyArray:
    """Puts the matrix's inverse root into `root`, from `start` along its diagonal."""
    order, half = matrix.shape[-1], matrix.shape[-1] // 2
    leaf = _LEAF_IN_A_BATCH if matrix.size > 4 * order**2 else _LEAF_IN_NUMPY
    if order <= (leaf if namespace(matrix) is np else _LEAF_IN_JAX):
        whole = slice(start, start + order)
        return portable.put(root, (..., whole, whole), _call(_small_inverse_root, matrix))
    top, bottom = slice(start, start + half), slice(start + half, start + order)
    root = _by_halves(matrix[..., :half, :half], multiply, root, start)
    beside = multiply(root[..., top, top], matrix[..., :half, half:])
    below = (-beside).mT
    rest = multiply(below, beside)
    rest += matrix[..., half:, half:]
    root = _by_halves(rest, multiply, root, start + half)
    corner = multiply(root[..., bottom, bottom], multiply(below, root[..., top, top]))
    return portable.put(root, (..., bottom, top), corner)


def inverse_root(matrix: AnyArray, diagonal: AnyArray, multiply: Multiply = matmul) -> AnyArray:
    """Returns the inverse Cholesky factors of semidefinite matrices, given new diagonals for them.

    The diagonal is raised by its rounding error, and by more if that fails, so that a singular
    matrix has a factor too.
    """
    xp, order = namespace(matrix), matrix.shape[-1]

    def attempt(state: tuple[AnyArray, ...]) -> tuple[AnyArray, ...]:
        raised = xp.where(diagonal == 0, 1, diagonal * (1 + state[0]))
        shifted = portable.put(matrix.copy(), (..., *np.diag_indices(order)), raised)
        root = _by_halves(shifted, multiply, xp.zeros_like(matrix))
        return 30 * state[0], ~xp.isfinite(root[..., -1, -1]).all() & (state[0] < 1), root

    rounding = xp.asarray(4 * order * xp.finfo(matrix.dtype).eps, matrix.dtype)
    first: tuple[AnyArray, ...] = (rounding, xp.bool_(True), matrix)
    return portable.while_loop(lambda state: state[1], attempt, first)[2]


def row_space(x: AnyArray, rows: Rows | None = None) -> tuple[AnyArray, AnyArray]:
    """Returns coordinates [N, N] and an orthonormal basis [N, D] whose product is x, for N < D.

    Where rows depend on each other, some of the basis may be zero. `rows` lends its machine.
    """
    if namespace(x) is not np or x.dtype != np.float32:
        basis, coordinates = qr(x.T)
        return coordinates.T, basis.T
    # In float64 the inner products hold all of float32's digits, and cost far less than a QR.
    precise = x.astype(np.float64)
    multiply = rows.matmul if rows else matmul
    gram = rows.inner_products(precise) if rows else precise @ precise.T
    root = inverse_root(gram, gram.diagonal(), multiply)
    return multiply(gram, root.T).astype(x.dtype), multiply(root, precise).astype(x.dtype)


def orthonormal(x: AnyArray) -> AnyArray:
    """Returns N orthonormal rows whose span holds the rows of x [N, D], for N <= D."""
    basis = row_space(x)[1]
    if namespace(x) is np and not (abs((basis * basis).sum(axis=1) - 1) < 2e-6).all():
        return qr(x.T)[0].T
    return basis
