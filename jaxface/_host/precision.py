"""The one retry in float64, for the few problems that float32 cannot hold."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")


def host_device() -> Any:
    """Returns the CPU as a JAX device, or None if JAX was started without that back end."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


@contextlib.contextmanager
def float64_on_host() -> Iterator[None]:
    """Makes JAX compute in float64: on the CPU, or on the default device if it has no CPU."""
    with jax.enable_x64(True), jax.default_device(host_device() or jax.default_device.value):
        yield


def to_numpy(tree: T, dtype: Any) -> T:
    """Returns a pytree of NumPy arrays, with its floating-point leaves in `dtype`."""

    def convert(leaf: Any) -> np.ndarray:
        leaf = np.asarray(leaf)
        return leaf.astype(dtype, copy=False) if leaf.dtype.kind == "f" else leaf

    return jax.tree.map(convert, tree)


def in_float64(function: Callable[..., T], *arguments: Any) -> T:
    """Calls a function on float64 copies of concrete pytrees. Its result comes back in NumPy."""
    arguments = to_numpy(arguments, np.float64)
    with float64_on_host():
        return jax.device_get(function(*arguments))
