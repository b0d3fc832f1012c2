"""The retry in float64 under a plain `jax.grad`, whose derivative must be taken in float64 too."""

from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core
import numpy as np
from jax.interpreters import ad, batching

from jaxface._host import inputs
from jaxface._host.precision import float64_on_host, to_numpy

# A linear map given as Python functions, which can therefore run under settings of their own.
_linear_map = jax.extend.core.Primitive("float64_linear_map")
_linear_map.multiple_results = True
_linear_map.def_impl(lambda *values, maps, shapes: maps[0](*values))
_linear_map.def_abstract_eval(lambda *values, maps, shapes: list(shapes[0]))


def _transposed(cotangents: Any, *values: Any, maps: Any, shapes: Any) -> Any:
    cotangents = map(ad.instantiate_zeros, cotangents)
    results = _linear_map.bind(*cotangents, maps=maps[::-1], shapes=shapes[::-1])
    return [r if ad.is_undefined_primal(v) else None for r, v in zip(results, values, strict=True)]


def _batched(values: Any, axes: Any, *, maps: Any, shapes: Any) -> Any:
    results = jax.vmap(maps[0], tuple(axes))(*values)
    return results, [0] * len(results)


ad.primitive_transposes[_linear_map] = _transposed
batching.primitive_batchers[_linear_map] = _batched


def _may_vary(leaf: Any) -> bool:
    """NumPy leaves are constants, and stay in float64."""
    return isinstance(leaf, jax.Array) and leaf.dtype.kind == "f"


def call[T](function: Callable[..., T], *arguments: Any) -> T:
    """Calls a function on float64 copies of pytrees, and returns float32 that has a derivative.

    JAX would transpose the derivative later, in float32, so both directions are made here.
    """
    leaves, structure = jax.tree.flatten(arguments)
    wide = to_numpy(inputs.concrete(leaves), np.float64)
    varying = [i for i, a in enumerate(leaves) if inputs.is_traced(a) and a.dtype.kind == "f"]

    def floats_and_all(*values: Any) -> tuple[list[Any], Any]:
        given = dict(zip(varying, values, strict=True))
        own = [given[i].astype(float) if i in given else leaf for i, leaf in enumerate(wide)]
        result = function(*jax.tree.unflatten(structure, own))
        result = jax.tree.map(lambda a: a.astype(np.float32) if _may_vary(a) else a, result)
        return [a for a in jax.tree.leaves(result) if _may_vary(a)], result

    point = [wide[i].astype(leaves[i].dtype) for i in varying]
    with float64_on_host():
        floats, forward, result = jax.linearize(floats_and_all, *point, has_aux=True)
        backward = jax.linear_transpose(forward, *point)
    maps = tuple(
        float64_on_host()(one) for one in (forward, lambda *values: list(backward(list(values))))
    )
    shapes = tuple(tuple(map(jax.typeof, side)) for side in (floats, point))

    @jax.custom_jvp
    def attached(*values: Any) -> list[Any]:
        return floats

    @attached.defjvp
    def derivative(values: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
        if inputs.is_traced(values):
            raise ValueError(
                "this fit needs float64, so its second derivatives need jax_enable_x64"
            )
        return floats, _linear_map.bind(*tangents, maps=maps, shapes=shapes)

    outputs = iter(attached(*(leaves[i] for i in varying)))
    return jax.tree.map(lambda a: next(outputs) if _may_vary(a) else a, result)
