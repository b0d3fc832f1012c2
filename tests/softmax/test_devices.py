"""The paths that softmax and PCA take on accelerators and on many cores, run on a CPU."""

import re
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from jaxface import pca, softmax
from jaxface._host import threads
from jaxface.softmax import on_device
from tests.helpers import blobs
from tests.linear_helpers import peak_memory

X, Y, NEW = blobs([20, 30, 10])


def test_a_device_fit_runs_in_short_calls_to_the_hosts_answer(as_on_a_gpu, monkeypatch, capsys):
    stamped = X + np.array([1.7e9, 0, 0, 0, 0])
    expected = softmax.fit(X, Y)
    as_on_a_gpu()
    monkeypatch.setattr(on_device, "_STEPS_A_CALL", 4)
    for rows in (jax.device_put(X), stamped):
        model = softmax.fit(rows, jax.device_put(Y), progress=True)
        assert model.info.steps > 4 and f"{model.info.steps} steps" in capsys.readouterr().err
        np.testing.assert_allclose(model.weights, expected.weights, atol=1e-3)
        np.testing.assert_allclose(model.info.loss_history[-1], expected.info.objective, rtol=1e-5)
        chances = softmax.predict_proba(model, rows)
        np.testing.assert_allclose(chances, softmax.predict_proba(expected, X), atol=1e-3)


@pytest.mark.parametrize(
    "fit", [lambda **kw: pca.fit(X, **kw), lambda **kw: softmax.fit(X, Y, **kw)]
)
def test_weights_on_a_device_are_checked(as_on_a_gpu, fit):
    as_on_a_gpu()
    with pytest.raises(ValueError, match="negative"):
        fit(sample_weight=jax.device_put(Y - 1.0))


def test_rows_are_not_added_up_by_scatter():
    x, y, _ = blobs([30] * 70, 20)
    program = jax.jit(lambda x, w: softmax.fit(x, y, sample_weight=w, class_weight="balanced"))
    text = program.trace(x, 1.0 + y).lower(lowering_platforms=("cuda",)).as_text()
    operands = re.findall(r'"stablehlo\.scatter".*?\}\) : (.*?)\n', text, re.DOTALL)
    assert operands and not any(f"<{len(x)}x" in shapes for shapes in operands)


@pytest.mark.parametrize(
    "fit",
    [
        lambda x, y, **options: pca.fit(x, 5, **options).explained_variance,
        lambda x, y, **options: softmax.fit(x, y, c=0.01, **options).info.objective,
    ],
)
def test_many_cores_keep_the_budget_and_the_answer(fit, monkeypatch):
    x, y, _ = blobs([8000] * 4, 200, spread=0.05)
    expected = fit(x := x + 100, y)
    monkeypatch.setattr(threads, "cores", lambda: 64)
    with ThreadPoolExecutor(64) as pool, peak_memory() as peak:
        monkeypatch.setattr(threads, "_pool", lambda _: pool)
        found = fit(x, y, memory_budget=2**24)
    assert peak[0] < 2**24
    np.testing.assert_allclose(found, expected, rtol=1e-4)
