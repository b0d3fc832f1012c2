"""Kernels on the host. NumPy computes them in tiles that stay in the cache, on all cores."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxface import kernels
from jaxface._host import chunks, threads
from jaxface._math import arrays
from jaxface.svm._backend import host_smo
from jaxface.svm.dual.gram import Computed, Gram

_FLOATS_A_JOB = 2**18
_FUNCTION_TILE = 256
_SAFE_EXPONENT = 1e3  # Up to this, rounding cannot push an exponent far above zero.
_FAR_EXPONENT = 1e7
# Where NumPy vectorises exp2, it takes two thirds of exp's time, unless its results underflow.
_EXP2_IS_VECTORISED = any(
    not target["current"].startswith("baseline")
    for target in np.lib.introspect.opt_func_info("^exp2$", "float32").get("exp2", {}).values()
)
_NORMAL_EXPONENT = 85


def in_threads(function: Callable[[Any], Any], items: Sequence[Any], most: Any = None) -> list[Any]:
    """Maps NumPy work over items. Overflow shows in a status, so its warnings are silenced."""
    if len(items) == 1:
        return [function(items[0])]
    with threads.serial_blas():
        return chunks.in_threads(np.errstate(all="ignore")(function), items, most)


def centred(
    kernel: kernels.Kernel, x: np.ndarray, offset: np.ndarray, dtype: np.dtype, order: Any = None
) -> np.ndarray:
    """Returns x[order] - offset, rounded only afterwards, as `on_host(kernel)` takes its rows.

    An RBF's rows get two more columns, so that one product gives its exponents.
    """
    count, features = len(x if order is None else order), x.shape[1]
    is_rbf = isinstance(kernel, kernels.RBF | _Gaussian | _FarGaussian)
    rows, length = np.empty((count, features + 2 * is_rbf), dtype), _FLOATS_A_JOB // features + 1
    exact = np.result_type(x, offset, dtype)

    def fill(start: int) -> None:
        some = slice(start, start + length)
        own = rows[some, :features]
        np.subtract(x[some] if order is None else x[order[some]], offset, out=own, dtype=exact)
        if is_rbf:
            rows[some, -2], rows[some, -1] = 1, -0.5 * kernels.squared_norms(own)

    in_threads(fill, range(0, count, length))
    return rows


@dataclasses.dataclass(frozen=True)
class _Gaussian(kernels.Kernel):
    """An RBF of rows from `centred`, which are (x, 1, -|x|^2 / 2)."""

    gamma: Any
    clips: bool
    in_base_two: bool

    def __call__(self, a: Any, b: Any, b_norms: Any = None, *, out: Any = None) -> np.ndarray:
        power, unit = (np.exp2, math.log(2)) if self.in_base_two else (np.exp, 1)
        a = 2 * self.gamma / unit * a
        a[..., -2:] = a[..., :-3:-1]
        exponents = a @ b.mT
        exponents = np.minimum(exponents, 0, out=exponents) if self.clips else exponents
        return power(exponents, out=exponents if out is None else out)

    def rounding_scale(self, x: Any) -> np.ndarray:
        return kernels.RBF(self.gamma).rounding_scale(x)


@dataclasses.dataclass(frozen=True)
class _FarGaussian(kernels.Kernel):
    """An RBF from differences, for rows so far apart that even float64's products cancel."""

    gamma: Any

    def __call__(self, a: Any, b: Any, b_norms: Any = None) -> np.ndarray:
        from scipy.spatial.distance import cdist

        if a.ndim > 2:
            return np.stack([self(*pair) for pair in zip(a, b, strict=True)])
        return np.exp(-self.gamma * cdist(a[:, :-2], b[:, :-2], "sqeuclidean"))

    def rounding_scale(self, x: Any) -> np.ndarray:
        return np.sqrt(kernels.RBF(self.gamma).rounding_scale(x))


@jax.jit
def _call(kernel: kernels.Kernel, a: jax.Array, b: jax.Array) -> jax.Array:
    return kernel(a, b)


@dataclasses.dataclass(frozen=True)
class _Function(kernels.Kernel):
    """A user's function. One written in JAX gets tiles of two shapes, so it compiles twice."""

    kernel: kernels.JaxFunction | kernels.NumpyFunction

    def __call__(self, a: Any, b: Any, b_norms: Any = None) -> np.ndarray:
        if a.ndim > 2:
            return np.stack([self(*pair) for pair in zip(a, b, strict=True)])
        if isinstance(self.kernel, kernels.NumpyFunction):
            return call_numpy(self.kernel.function, a, b)
        tile = _FUNCTION_TILE if min(len(a), len(b)) > 64 and a.shape[1] <= 256 else 64
        values = np.empty((len(a), len(b)), a.dtype)
        with jax.enable_x64(a.dtype == np.float64):
            for i, j in itertools.product(range(0, len(a), tile), range(0, len(b), tile)):
                part = values[i : i + tile, j : j + tile]
                sides = (arrays.pad_rows(side[:tile], tile) for side in (a[i:], b[j:]))
                part[:] = np.asarray(_call(self.kernel, *sides))[: len(part), : part.shape[1]]
        return values

    def rounding_scale(self, x: Any) -> np.ndarray:
        tiles = (x[start : start + 64] for start in range(0, len(x), 64))
        return np.sqrt(abs(np.concatenate([self(tile, tile).diagonal() for tile in tiles])))


def call_numpy(function: Callable[..., Any], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    values = np.array(function(a, b), a.dtype)
    if values.shape != (len(a), len(b)):
        raise ValueError(
            f"given {len(a)} and {len(b)} rows, the kernel function must return the shape "
            f"[{len(a)}, {len(b)}], not {list(values.shape)}"
        )
    return values


def on_host(kernel: kernels.Kernel, rows: np.ndarray) -> kernels.Kernel:
    """Returns the kernel in a form that NumPy is quick at, given a fit's rows from `centred`."""
    if isinstance(kernel, kernels.JaxFunction | kernels.NumpyFunction):
        return _Function(kernel)
    kernel = jax.tree.map(rows.dtype.type, kernel)
    if isinstance(kernel, kernels.RBF):
        farthest = -2 * kernel.gamma * rows[:, -1].min(initial=0)
        if rows.dtype == np.float64 and farthest > _FAR_EXPONENT:
            return _FarGaussian(kernel.gamma)
        in_base_two = _EXP2_IS_VECTORISED and 4 * farthest < _NORMAL_EXPONENT
        return _Gaussian(kernel.gamma, not farthest < _SAFE_EXPONENT, in_base_two)
    return kernel


def write_block(out: np.ndarray, gram: Gram, rows: Any, columns: Any) -> np.ndarray:
    """Writes K[rows, columns] to `out`, and returns it. An RBF's exp hides the cost of that."""
    if isinstance(gram, Computed) and isinstance(gram.kernel, _Gaussian):
        return gram.kernel(gram.x[rows], gram.x[columns], out=out)
    out[:] = gram.block(rows, columns)
    return out


def fill(matrix: np.ndarray, gram: Gram) -> None:
    """Writes the whole of a kernel matrix, computing only the tiles on and above its diagonal."""
    size = len(matrix)
    # A small matrix is done before a thread could wake to help.
    count = -(-size // (256 if gram.floats_per_row() < 256 and size > 512 else 512))

    def write(tile: tuple[slice, slice]) -> None:
        values = write_block(matrix[tile], gram, *tile)
        if tile[0] != tile[1]:
            matrix[tile[::-1]] = values.T

    tiles = list(itertools.combinations_with_replacement(chunks.slices(size, count), 2))
    with threads.serial_blas(size**2 * gram.floats_per_row() > 2**17):
        in_threads(write, tiles)


def store(gram: Gram) -> tuple[np.ndarray, np.ndarray]:
    """Returns a buffer for `host_smo`, and the kernel matrix in it."""
    size = len(gram.scale)
    buffer = host_smo.new_buffer(size**2, gram.scale.dtype)
    fill(matrix := host_smo.matrices_in(buffer, size, size), gram)
    return buffer, matrix
