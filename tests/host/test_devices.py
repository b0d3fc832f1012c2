"""Where work runs, and the memory that it may use there."""

import types

import jax
import numpy as np

from jaxface._host import chunks, devices, inputs


def test_the_budget_and_the_path_follow_the_rows_and_else_the_default_device(monkeypatch):
    card = types.SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 90})
    rows = jax.device_put(np.ones((2, 2), np.float32))
    assert devices.on_cpu() and isinstance(inputs.as_rows(rows), np.ndarray)
    monkeypatch.setattr(jax, "local_devices", lambda backend: [card])
    assert not devices.on_cpu() and chunks.memory_budget() == 30
    assert devices.on_cpu(inputs.as_rows(rows)) and chunks.memory_budget(None, rows) == 2**30
    with jax.default_device(rows.device):
        assert devices.on_cpu() and chunks.memory_budget() == 2**30
