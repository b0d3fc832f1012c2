"""The thread pool, and the device that work runs on."""

import threading

import jax
import numpy as np
import pytest

from jaxface._host import devices, precision, threads
from tests.helpers import run_python


def test_the_jobs_of_a_map_share_out_the_cores(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 64)
    assert threads.map_in_threads(lambda _: threads.workers(), range(4)) == [16] * 4
    assert threads.workers() == 64
    assert threads.running(100, bytes_each=10, budget=35) == 3
    assert threads.running(1, bytes_each=10, budget=5) == 1


def test_most_limits_the_threads():
    assert set(threads.map_in_threads(lambda _: threading.get_ident(), range(9), most=1)) == {
        threading.get_ident()
    }


def test_an_error_in_a_job_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.map_in_threads(lambda item: 1 / item, [1, 0, 2])


def test_a_fit_finishes_in_a_thread_that_outlives_the_main_one():
    script = """
import threading
from jaxface import kernels, svm
from tests.helpers import blobs

def late():
    threading.main_thread().join()
    print(svm.fit(*blobs([150] * 8)[:2], kernel=kernels.RBF()).info.converged.all())

threading.Thread(target=late).start()
"""
    assert run_python("-c", script) == "True\n"


@pytest.mark.parametrize("has_cpu", [True, False])
def test_the_retry_keeps_what_float32_loses(monkeypatch, has_cpu):
    if not has_cpu:
        monkeypatch.setattr(devices, "host_device", lambda: None)
    with precision.float64_on_host():
        result = float(jax.jit(lambda x: x + 1e-9 - x)(np.float64(1)))
    assert result == pytest.approx(1e-9, rel=1e-6, abs=0)
