"""Conversion and checks of what users pass in. Values are checked only where they are concrete."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxface._host import devices
from jaxface._math.arrays import PLAIN, AnyArray, cast, working_dtype

_MOST_FLAGS = 2**24  # A larger array is checked with no array of flags beside it.


def is_traced(*trees: Any) -> bool:
    """Returns whether any leaf is being traced by jit, vmap or grad."""
    for tree in trees:
        if not isinstance(tree, PLAIN):
            for leaf in jax.tree_util.tree_leaves(tree):
                if isinstance(leaf, jax.core.Tracer):
                    return True
    return False


def concrete(tree: Any) -> Any:
    """Returns a pytree's values, which a plain `jax.grad` knows, or None under jit or vmap."""
    leaves, structure = jax.tree.flatten(tree)
    values = [a.to_concrete_value() if isinstance(a, jax.core.Tracer) else a for a in leaves]
    return None if any(value is None for value in values) else jax.tree.unflatten(structure, values)


def under_jit() -> bool:
    """Returns whether computations are being staged, even those on concrete values."""
    return is_traced(_identity(np.int32(0)))


_identity = jax.jit(lambda value: value)


def is_sharded(values: AnyArray) -> bool:
    """Returns whether an array is split over several devices."""
    if isinstance(values, PLAIN):
        return False
    if is_traced(values):
        return jax.typeof(values).sharding.mesh.size > 1
    return isinstance(values, jax.Array) and not values.sharding.is_fully_replicated


def to_host(values: Any, name: str) -> np.ndarray:
    """Returns concrete values in NumPy, from every process that holds a part of them."""
    if isinstance(values, jax.Array) and not values.is_fully_addressable:
        from jax.experimental import multihost_utils

        return multihost_utils.process_allgather(values, tiled=True)
    parts = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise ValueError(f"{name} has masked cells; fill them or drop their rows")
    try:
        return np.asarray(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


def as_numbers(values: Any, name: str) -> AnyArray:
    """Returns real numbers in their own type: in NumPy unless traced or on other devices."""
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return values
    if hasattr(values, "toarray"):
        raise ValueError(f"{name} is sparse; pass {name}.toarray()")
    if isinstance(values, jax.Array) and not _is_on_host(values):
        values = _with_automatic_sharding(values)
    elif (values := to_host(values, name)).dtype == object:
        try:
            values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if values.dtype.kind in "cSUMm":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}")
    return values


def exact_float(dtype: np.dtype) -> np.dtype:
    """Returns the narrower of float32 and float64 that holds a type's values."""
    fits = dtype.itemsize < 4 or (dtype.kind == "f" and dtype.itemsize == 4)
    return np.dtype(np.float32 if fits else np.float64)


def working_float(x: AnyArray) -> np.dtype:
    """Returns the type that a fit of these numbers computes and answers in."""
    return np.dtype(jax.dtypes.canonicalize_dtype(exact_float(x.dtype)))


def as_floats(values: Any, name: str) -> AnyArray:
    """Does what `as_numbers` does, and converts to float32 or float64.

    On the host nothing is rounded, even where JAX would: rows such as timestamps keep their
    variation only if they are centred first.
    """
    values = as_numbers(values, name)
    on_host = isinstance(values, np.ndarray)
    return cast(values, exact_float(values.dtype) if on_host else working_float(values))


def automatic(mesh: Any) -> Any:
    """Returns a mesh whose sharding the compiler works out. `jax.make_mesh`'s is explicit."""
    return mesh.update(axis_types=(jax.sharding.AxisType.Auto,) * len(mesh.axis_names))


def _with_automatic_sharding(values: jax.Array) -> jax.Array:
    typed = jax.typeof(values).sharding
    if not typed.mesh.explicit_axes:
        return values
    if is_traced(values):
        return jax.reshard(values, jax.NamedSharding(automatic(typed.mesh), jax.P()))
    sharding: Any = values.sharding
    return jax.device_put(values, sharding.update(mesh=automatic(sharding.mesh)))


def _is_on_host(values: jax.Array) -> bool:
    """NumPy rows go to the default device, so a CPU's array stays one if that is another."""
    is_single = not is_traced(values) and len(values.devices()) == 1
    return is_single and devices.on_cpu(values) and devices.on_cpu()


def as_rows(
    x: Any, *, features: int | None = None, name: str = "x", convert: bool = True
) -> AnyArray:
    """Returns a float matrix [N, D]: rows to fit, or, given `features`, rows for a fitted model.

    Without `convert`, host rows keep their type, for callers that convert a chunk at a time.
    """
    x = as_numbers(x, name)
    if x.ndim != 2:
        raise ValueError(f"{name} must have the shape [rows, features], not {list(x.shape)}")
    if features is None and 0 in x.shape:
        raise ValueError(f"{name} has no {'rows' if len(x) == 0 else 'features'}")
    if features is not None and x.shape[1] != features:
        raise ValueError(f"{name} has {x.shape[1]} features, but the model takes {features}")
    return as_floats(x, name) if convert or not isinstance(x, np.ndarray) else x


def placed_unless_rounded(values: AnyArray) -> AnyArray:
    """Returns host values as a JAX array, unless JAX would round them."""
    is_exact = not isinstance(values, jax.Array) and values.dtype == working_dtype(values)
    return jax.device_put(values) if is_exact else values


def require_finite(values: AnyArray, name: str = "x") -> None:
    """Raises ValueError if concrete values hold NaN or infinity, or overflow JAX's dtype."""
    if is_traced(values) or values.size == 0 or values.dtype.kind in "biu":
        return
    dtype = working_dtype(values)
    if not isinstance(values, np.ndarray | np.generic):
        with jax.ensure_compile_time_eval():
            is_finite = jax.device_get(jnp.isfinite(values).all())
    elif values.dtype == dtype and values.size < _MOST_FLAGS:
        is_finite = np.isfinite(np.asarray(values)).all()
    else:
        is_finite = max(float(values.max()), -float(values.min())) <= float(np.finfo(dtype).max)
    if not is_finite:
        raise ValueError(f"{name} contains NaN, infinity or values too large for {dtype}")


def as_positive(value: Any, name: str, *, allow_infinite: bool = False) -> AnyArray:
    """Returns a positive scalar."""
    value = as_floats(value, name)
    if value.ndim != 0:
        raise ValueError(f"{name} must be a scalar; use jax.vmap for several values")
    if not is_traced(value):
        number = float(value)
        if not (number > 0 and (allow_infinite or number < np.inf)):
            kind = "positive" if allow_infinite else "positive and finite"
            raise ValueError(f"{name} must be {kind}, not {number}")
    return value


def as_weights(weights: Any, size: int, name: str = "sample_weight") -> AnyArray:
    """Returns `size` non-negative weights, all one for None. They are in NumPy unless traced."""
    if weights is None:
        return np.ones(size, np.float32)
    weights = as_floats(weights, name)
    if weights.shape != (size,):
        raise ValueError(f"{name} must have the shape [{size}], not {list(weights.shape)}")
    if not is_traced(weights):
        weights = to_host(weights, name)
        require_finite(weights, name)
        if (weights < 0).any():
            raise ValueError(f"{name} contains negative weights")
        if not weights.any():
            raise ValueError(f"{name} is zero everywhere")
    return weights
