"""Conversion and checks of what users pass in. Values are checked only where they are concrete."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxface._math.arrays import AnyArray, cast, working_dtype


def is_traced(*trees: Any) -> bool:
    """Returns whether any leaf is being traced by jit, vmap or grad."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def under_jit() -> bool:
    """Returns whether computations are being staged, even those on concrete values."""
    return is_traced(_identity(np.int32(0)))


_identity = jax.jit(lambda value: value)


def is_sharded(values: AnyArray) -> bool:
    """Returns whether an array is split over several devices."""
    if is_traced(values):
        return jax.typeof(values).sharding.mesh.size > 1
    return isinstance(values, jax.Array) and not values.sharding.is_fully_replicated


def as_floats(values: Any, name: str) -> AnyArray:
    """Returns real numbers in float32 or float64: in NumPy unless traced or on other devices.

    NumPy's float64 is kept even where JAX would round it, for the solvers that fall back on it.
    """
    if hasattr(values, "toarray"):
        raise ValueError(f"{name} is sparse; pass {name}.toarray()")
    if not isinstance(values, jax.Array) or _is_on_host(values):
        try:
            values = np.asarray(values)
            if values.dtype == object:
                values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    else:
        values = _with_automatic_sharding(values)
    if values.dtype.kind in "cSUMm":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}")
    if values.dtype in (np.float32, np.float64):
        return values
    is_wide_integer = values.dtype.kind in "iu" and values.dtype.itemsize == 8
    return values.astype(np.float64 if is_wide_integer else np.float32)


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
    if is_traced(values) or len(values.devices()) > 1:
        return False
    return next(iter(values.devices())).platform == "cpu"


def as_rows(x: Any, *, features: int | None = None, name: str = "x") -> AnyArray:
    """Returns a float matrix [N, D]: rows to fit, or, given `features`, rows for a fitted model."""
    x = as_floats(x, name)
    if x.ndim != 2:
        raise ValueError(f"{name} must have the shape [rows, features], not {list(x.shape)}")
    if features is None and 0 in x.shape:
        raise ValueError(f"{name} has no {'rows' if len(x) == 0 else 'features'}")
    if features is not None and x.shape[1] != features:
        raise ValueError(f"{name} has {x.shape[1]} features, but the model takes {features}")
    if features is None and x.dtype != working_dtype(x):
        _require_spread_to_survive(x[:: -(-len(x) // 64)], name)
    return x


def _require_spread_to_survive(sample: np.ndarray, name: str) -> None:
    with np.errstate(all="ignore"):
        rounding = sample - sample.astype(np.float32)
        if np.inf > np.ptp(rounding, axis=0).max() > 0.01 * np.ptp(sample, axis=0).max():
            raise ValueError(
                f"{name} varies too little beside its size to survive rounding to float32; "
                "subtract its mean first, or set jax_enable_x64"
            )


def cast_floats(tree: Any, dtype: np.dtype) -> Any:
    """Returns a pytree with its floating-point leaves on the default device, in `dtype`."""

    def convert(leaf: AnyArray) -> AnyArray:
        return jax.device_put(cast(leaf, dtype)) if leaf.dtype.kind == "f" else leaf

    return jax.tree.map(convert, tree)


def require_finite(values: AnyArray, name: str = "x") -> None:
    """Raises ValueError if concrete values hold NaN or infinity, or overflow JAX's dtype."""
    if is_traced(values) or values.size == 0:
        return
    dtype = working_dtype(values)
    with jax.ensure_compile_time_eval():
        if isinstance(values, jax.Array) or values.dtype == dtype:
            if (jnp if isinstance(values, jax.Array) else np).isfinite(values).all():
                return
        elif max(values.max(), -values.min()) <= np.finfo(dtype).max:
            return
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
    """Returns `size` non-negative weights, all one if `weights` is None."""
    if weights is None:
        return np.ones(size, np.float32)
    weights = as_floats(weights, name)
    if weights.shape != (size,):
        raise ValueError(f"{name} must have the shape [{size}], not {list(weights.shape)}")
    if isinstance(weights, np.ndarray):
        require_finite(weights, name)
        if (weights < 0).any():
            raise ValueError(f"{name} contains negative weights")
        if not weights.any():
            raise ValueError(f"{name} is zero everywhere")
    return weights
