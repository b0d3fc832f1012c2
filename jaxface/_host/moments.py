"""Weighted means and scatter matrices of rows, always taken about the centre."""

from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxface._host import chunks, threads
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray
from jaxface._math.moments import symmetric_product, weighted_mean


@np.errstate(all="ignore")
def _rough_mean(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns a sample's mean, so near the true one that correcting for it cancels no digits."""
    running, draws = np.cumsum(weights, dtype=float), min(len(x) // 16 + 1, 256)
    sample = np.searchsorted(running, running[-1] * (np.arange(draws) + 0.5) / draws)
    return x[sample].mean(axis=0, dtype=float).astype(arrays.working_dtype(x))


def centred(
    x: AnyArray, weights: AnyArray, rows: int, *, exactly: bool
) -> tuple[AnyArray, AnyArray]:
    """Returns x [N, D] less its mean, padded with zeros to `rows`, and that mean [D].

    Unless `exactly`, the mean may be a rough one, which derivatives take as a constant.
    """
    if not _on_host(x, weights):
        return _centred(x, weights, rows, exactly)
    result = chunks.empty((rows, x.shape[1]), arrays.working_dtype(x))
    result[len(x) :] = 0
    length = max(2**19 // x.shape[1], 1)
    pieces = [slice(start, min(start + length, len(x))) for start in range(0, len(x), length)]

    mean = _rough_mean(x, weights)

    @np.errstate(all="ignore")
    def subtract(piece: slice) -> Any:
        np.subtract(x[piece], mean, out=result[piece])
        return weights[piece].astype(result.dtype) @ result[piece] if exactly else 0

    sums = threads.map_in_threads(subtract, pieces)
    if not exactly:
        return result, mean
    with np.errstate(all="ignore"):
        shift = (sum(sums) / weights.sum(dtype=float)).astype(result.dtype)
        result[: len(x)] -= shift
        return result, mean + shift


@jax.jit(static_argnames=("rows", "exactly"))
def _centred(x: Array, weights: Array, rows: int, exactly: bool) -> tuple[Array, Array]:
    mean = weighted_mean(x, weights.astype(x.dtype))
    mean = mean if exactly else lax.stop_gradient(mean)
    return arrays.pad_rows(x - mean, rows), mean


def _on_host(*arrays: AnyArray) -> bool:
    return chunks.on_cpu() and all(isinstance(array, np.ndarray) for array in arrays)


@jax.jit
def _scatter(x: Array, weights: Array) -> tuple[Array, Array]:
    weights = weights.astype(x.dtype)
    mean = weighted_mean(x, weights)
    return mean, symmetric_product(x, weights, mean)


def _scatter_in_pieces(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Spares a copy of all the rows to JAX, and uses NumPy's symmetric product, which XLA lacks."""
    dtype, piece = arrays.working_dtype(x), max(2**20 // x.shape[1], 2048)
    piece = min(piece, len(x) if x.size < 2**18 else -(-len(x) // threads.workers()))
    starts = np.arange(0, len(x), piece)

    @np.errstate(all="ignore")
    def sums(starts: np.ndarray) -> tuple[Any, Any]:
        linear, square, buffer = 0, 0, np.empty((piece, x.shape[1]), dtype)
        for start in starts:
            roots = np.sqrt(weights[start : start + piece], dtype=dtype)
            rows = np.subtract(x[start : start + piece], centre, out=buffer[: len(roots)])
            if (roots != 1).any():
                rows *= roots[:, None]
            linear += roots @ rows
            square += rows.T @ rows
        return linear, square

    with np.errstate(all="ignore"), threads.serial_blas():
        centre = _rough_mean(x, weights)
        shares = np.array_split(starts, min(threads.workers(), len(starts)))
        linear, square = map(sum, zip(*threads.map_in_threads(sums, shares), strict=True))
        shift = (linear / weights.sum(dtype=float)).astype(dtype)
        return centre + shift, square - np.outer(shift, linear)


def scatter(x: AnyArray, weights: AnyArray) -> tuple[AnyArray, ...]:
    """Returns the mean [D] and the scatter matrix [D, D] of rows [N, D]."""
    return (_scatter_in_pieces if _on_host(x, weights) else _scatter)(x, weights)
