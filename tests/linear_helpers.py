"""What the tests of softmax and PCA share."""

import contextlib
import tracemalloc

import jax
import numpy as np


def memory_map(folder, x):
    """Returns rows of about unit size as a read-only file of bytes."""
    np.save(folder / "rows.npy", (128 + 25 * x).clip(0, 255).astype(np.uint8))
    return np.load(folder / "rows.npy", mmap_mode="r")


@contextlib.contextmanager
def peak_memory():
    """Yields a list that gains the most bytes that NumPy and Python held at once."""
    peak = []
    tracemalloc.start()
    try:
        yield peak
        peak.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


def exported(function, features):
    """Returns a function of any number of rows, after a trip through its serialised form."""
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"n, {features}"), np.float32)
    return jax.export.deserialize(jax.export.export(jax.jit(function))(rows).serialize()).call
