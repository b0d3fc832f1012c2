"""The SMO loop as one Mosaic GPU kernel, with its state in registers."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxface.svm import dual, smo

# Each of a warpgroup's 128 threads holds this many variables at a time, so blocks come in 512s.
_VECTOR = 4


def solve(
    matrix: Array, box: dual.Box, beta: Array, gradient: Array, tol: Array, max_steps: Array | int
) -> tuple[Array, Array]:
    """Does what `smo.solve` does, in float32. Under vmap each problem gets its own GPU block."""
    from jax.experimental.pallas import mosaic_gpu

    layout = mosaic_gpu.Layout.WG_STRIDED(beta.shape, vec_size=_VECTOR)

    def load(reference: Any) -> Array:
        return mosaic_gpu.load(reference, layout=layout, optimized=False)  # type: ignore[call-arg]

    def body(matrix: Any, tol: Any, max_steps: Any, *references: Any) -> None:
        *vectors, beta_out, steps_out = references
        index, diagonal, lower, upper, beta, gradient = map(load, vectors)

        def at(values: Array, i: Array) -> Array:
            # Registers cannot be indexed, so an element is read by a reduction.
            return jnp.sum(jnp.where(index == i, values, 0.0))

        block = smo.Block(index, diagonal, lower, upper, lambda i: load(matrix.at[i]), at, jnp.max)
        beta_out[...], steps = smo.iterate(block, beta, gradient, tol[0], max_steps[0])
        steps_out[...] = jnp.where(index == 0, steps, 0)

    index = jnp.arange(len(beta), dtype=jnp.int32)
    outputs = tuple(jax.ShapeDtypeStruct(like.shape, like.dtype) for like in (beta, index))
    scalars = (tol[None], jnp.int32(max_steps)[None])
    beta, steps = mosaic_gpu.kernel(body, out_type=outputs)(
        matrix, *scalars, index, jnp.diagonal(matrix), box.lower, box.upper, beta, gradient
    )
    return beta, steps[0]
