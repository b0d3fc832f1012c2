"""Which device work runs on, and how results reach it."""

import functools
from typing import Any

import jax
import numpy as np

from jaxface._math.arrays import AnyArray


def is_cpu(device: Any) -> bool:
    """Every choice between the host and an accelerator asks this, so tests can stand one in."""
    return device.platform == "cpu"


def device_of(rows: Any = None) -> Any:
    """Returns the device that work on these rows runs on: theirs, or else JAX's default."""
    if isinstance(rows, jax.Array) and not isinstance(rows, jax.core.Tracer):
        return rows.addressable_shards[0].device
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_cpu(rows: Any = None) -> bool:
    return is_cpu(device_of(rows))


def host_device() -> Any:
    """Returns the CPU as a JAX device, or None if JAX was started without that back end."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def to_device(x: AnyArray) -> jax.Array:
    """Returns a result as a JAX array."""
    if not isinstance(x, np.ndarray):
        return x
    if (sharding := _only_cpu()) is None:
        return jax.device_put(x)
    # This takes a third of the time. It commits the array, which is harmless with one device.
    return jax.make_array_from_callback(x.shape, sharding, lambda _: x)


@functools.cache
def _only_cpu() -> jax.sharding.Sharding | None:
    device, *others = jax.devices()
    if others or not is_cpu(device):
        return None
    return jax.sharding.make_single_device_sharding(device)
