"""Run by test_accelerators.py, with no CPU back end and two devices that pass for accelerators."""

import os
import re
import tempfile
from unittest import mock

import jax
import numpy as np
from jax.extend.backend import register_backend_factory
from jaxlib import xla_client
from sklearn.datasets import load_digits, load_wine

from jaxface import kernels, pca, softmax, svm
from jaxface._host import devices
from tests.helpers import blobs


def check_the_float64_retries():
    assert devices.host_device() is None
    x = np.float32(load_digits().data)
    variances = np.linalg.eigvalsh(np.cov(x.T))[::-1]
    found = pca.fit(jax.device_put(x)).explained_variance
    np.testing.assert_allclose(found, variances, rtol=1e-4, atol=1e-10)
    x, y = load_wine(return_X_y=True)
    x, signs = np.float32(x[y < 2]), 1 - 2 * y[y < 2]
    model = svm.fit(jax.device_put(x), -signs)
    weights = np.asarray(svm.linear_weights(model), float)[0]
    hinges = np.maximum(1 - signs * (x @ weights + np.asarray(model.bias)), 0)
    # Weak duality: only the optimum has no gap between these.
    primal = weights @ weights / 2 + hinges.sum()
    np.testing.assert_allclose(model.info.dual_objective, primal, rtol=1e-3)


def logged_uploads(function):
    """Returns a function's result, and the size of each array that it sent to a device."""
    with tempfile.TemporaryFile("w+") as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            with jax.transfer_guard_host_to_device("log_explicit"):
                result = function()
        finally:
            os.dup2(stderr, 2)
        log.seek(0)
        shapes = re.findall(r"host-to-device transfer.*?\[([\d,]+)\]", log.read())
    return result, [np.prod(np.int64(shape.split(","))) for shape in shapes]


def check_that_rows_stay_on_their_device():
    x, y, _ = blobs([20, 20, 20], features=30)
    rows, convert = jax.device_put(x, second := jax.devices()[1]), np.asarray

    def small_only(values, *arguments, **options):
        """JAX guards no download from a CPU's memory, so this does."""
        assert not (isinstance(values, jax.Array) and values.size >= x.size)
        return convert(values, *arguments, **options)

    def pipeline():
        model = svm.fit(rows, y, kernel=kernels.RBF())
        coordinates = pca.transform(pca.fit(rows, 3), rows)
        return svm.predict(model, rows), softmax.predict(softmax.fit(rows, y), rows), coordinates

    with mock.patch.object(np, "asarray", small_only):
        results, uploads = logged_uploads(pipeline)
    assert 0 < max(uploads) < x.size
    assert all(result.devices() == {second} for result in results)
    assert all(np.array_equal(labels, y) for labels in results[:2])
    with jax.default_device(second):
        assert svm.fit(x, y, kernel=kernels.RBF()).dual_coef.devices() == {second}


if __name__ == "__main__":
    register_backend_factory("stand_in", lambda: xla_client.make_cpu_client(num_devices=2))
    jax.config.update("jax_platforms", "stand_in")
    with mock.patch.object(devices, "is_cpu", lambda device: False):
        check_the_float64_retries()
        check_that_rows_stay_on_their_device()
