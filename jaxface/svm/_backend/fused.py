"""The SMO loop as one Mosaic GPU kernel, with its state in registers."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxface.svm.dual import smo
from jaxface.svm.dual.problem import Problem

# Each of a warpgroup's 128 threads holds this many variables at a time, so blocks come in 512s.
_VECTOR = 4


def solve(
    matrix: Array, problem: Problem, beta: Array, tol: Array, max_steps: Array | int
) -> tuple[Array, Array]:
    """Does what `smo.solve` does from its origin, in float32. Each lane gets a GPU block."""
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

        state = beta, gradient
        fixed = smo.Variables(index, *state, lower, upper, diagonal, lambda i: load(matrix.at[i]))
        state, steps = smo.iterate(
            smo.whole_vectors(fixed, at), state, smo.AIM * tol[0], max_steps[0], 16
        )
        beta_out[...] = state[0]
        steps_out[...] = jnp.where(index == 0, steps, 0)

    index = jnp.arange(len(beta), dtype=jnp.int32)
    outputs = tuple(jax.ShapeDtypeStruct(like.shape, like.dtype) for like in (beta, index))
    scalars = (tol[None], jnp.int32(max_steps)[None])
    vectors = index, jnp.diagonal(matrix), problem.lower, problem.upper, beta, problem.linear
    beta, steps = mosaic_gpu.kernel(body, out_type=outputs)(matrix, *scalars, *vectors)
    return beta, steps[0]
