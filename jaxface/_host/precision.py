"""The one retry in float64, for the few problems that float32 cannot hold."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxface._host import devices


@contextlib.contextmanager
def float64_on_host() -> Iterator[None]:
    """Makes JAX compute in float64: on the CPU, or on the default device if it has no CPU."""
    device = devices.host_device() or jax.default_device.value
    with jax.enable_x64(True), jax.default_device(device):
        yield


def to_numpy[T](tree: T, dtype: Any) -> T:
    """Returns a pytree of NumPy arrays, with its floating-point leaves in `dtype`."""

    def convert(leaf: Any) -> np.ndarray:
        leaf = np.asarray(leaf)
        return leaf.astype(dtype, copy=False) if leaf.dtype.kind == "f" else leaf

    return jax.tree.map(convert, tree)
