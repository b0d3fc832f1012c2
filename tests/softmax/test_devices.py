"""The paths that softmax and PCA take on accelerators and across hosts, run on a CPU."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits

from jaxface import pca, softmax
from jaxface._host import chunks, inputs, threads
from jaxface.softmax import on_device
from tests.helpers import blobs, run_python
from tests.linear_helpers import peak_memory

X, Y, NEW = blobs([20, 30, 10])


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Returns a switch after which JAX arrays stay on their device, as a GPU's do."""

    def switch():
        monkeypatch.setattr(chunks, "on_cpu", lambda rows=None: False)
        monkeypatch.setattr(inputs, "_is_on_host", lambda values: False)

    return switch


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


def test_a_device_pca_is_finished_on_the_host_where_it_is_blurred(as_on_a_gpu):
    x = load_digits().data.astype(np.float32)
    expected = pca.fit(x)
    as_on_a_gpu()
    basis = pca.fit(jax.device_put(x))
    np.testing.assert_allclose(basis.explained_variance, expected.explained_variance, rtol=1e-4)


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


def test_two_processes_that_each_hold_their_own_rows():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def process(number):
        run_python("-m", "tests.softmax.two_hosts", address, number, JAX_PLATFORMS="cpu")

    with ThreadPoolExecutor() as pool:
        list(pool.map(process, range(2)))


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
