"""Applies a fitted linear map to rows, wherever they are."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxface._host import chunks, devices, inputs, threads
from jaxface._host.rows import HostRows
from jaxface._math import arrays, thin
from jaxface._math.arrays import AnyArray
from jaxface._math.linalg import matmul

# What to make of the map's outputs. It is a module-level function, for either namespace.
Finish = Callable[[AnyArray], AnyArray]

# Below this many multiplications, BLAS's own threads finish before ours would have woken.
_WORK_WORTH_OUR_THREADS = 2e8
_FEW_ROWS = 512  # Chunks of so few would spend much of their time repacking the matrix.


def _unchanged(z: AnyArray) -> AnyArray:
    return z


def apply(
    x: AnyArray,
    matrix: AnyArray,
    *,
    centre: AnyArray | None = None,
    shift: AnyArray | None = None,
    scale: AnyArray | None = None,
    finish: Finish = _unchanged,
) -> AnyArray:
    """Returns `finish(((x - centre) @ matrix + shift) * scale)`.

    Rows on the host stay in NumPy. There, a map that is in float64 is applied in float64.
    """
    parameters = (matrix, centre, shift, scale)
    on_host = isinstance(x, np.ndarray) and (devices.on_cpu() or any(map(_is_wide, parameters)))
    if on_host and not inputs.is_traced(parameters):
        return _on_host(x, [p if p is None else np.asarray(p) for p in parameters], finish)
    x = inputs.as_floats(x, "x")
    inputs.require_finite(x)
    if isinstance(x, np.ndarray) and isinstance(centre, np.ndarray):
        x, parameters = x - centre, (matrix, None, shift, scale)
    function = jax.tree_util.Partial(finish)
    if jax.export.is_symbolic_dim(x.shape[0]):
        return _on_device((function, *parameters), x)
    chunk = chunks.rows_per_chunk(8 * sum(matrix.shape), at_least=256)
    return chunks.map_rows(_on_device, (function, *parameters), x, chunk)


def _is_wide(values: AnyArray | None) -> bool:
    return values is not None and values.dtype != arrays.working_dtype(values)


def _on_device(parameters: Any, x: jax.Array) -> jax.Array:
    finish, matrix, centre, shift, scale = parameters
    z = matmul(x if centre is None else x - centre, matrix)
    z = z if shift is None else z + shift
    return finish(z if scale is None else z * scale)


def _on_host(x: np.ndarray, parameters: list[Any], finish: Finish) -> np.ndarray:
    matrix, centre, shift, scale = parameters
    given = inputs.working_float(x)
    dtype = np.result_type(given, matrix, *(() if shift is None else (shift,)))
    rows = HostRows(x, dtype, centre, matrix.shape[1], chunks.HOST_BUDGET)
    matrix = arrays.cast(matrix, dtype)

    def mapped(chunk: slice, multiply: Any = thin.matmul) -> np.ndarray:
        z = multiply(rows.take(chunk), matrix)
        # NaN or infinity anywhere in a row spoils all its outputs, so the rows need no other pass.
        if not np.isfinite(z[:, :1].sum()):
            inputs.require_finite(x[chunk])
        if shift is not None:
            z += shift
        if scale is not None:
            z *= scale
        return finish(z)

    with np.errstate(all="ignore"):
        if x.size * (matrix.shape[1] + 64) < _WORK_WORTH_OUR_THREADS:
            return mapped(slice(None))
        if len(x) <= _FEW_ROWS and 2 * x.size * dtype.itemsize <= chunks.HOST_BUDGET:
            with threads.serial_blas():
                return mapped(slice(None), rows.matmul)
        first = mapped(slice(0, 0))
    result = chunks.empty((len(x), *first.shape[1:]), first.dtype)
    with threads.serial_blas():
        rows.for_chunks(lambda chunk: np.copyto(result[chunk], mapped(chunk)))
    return result
