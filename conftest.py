"""Fixtures for the tests and the examples in docstrings."""

import gc
import os
import signal

import jax
import pytest

from jaxface import faces, io
from jaxface._host import devices

# The suite's time goes on compiling small programs, and LLVM's optimiser is a third of that.
_QUICK = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", _QUICK)
gc.set_threshold(100_000)  # Tracing makes many objects that live long.
os.environ["HF_HUB_OFFLINE"] = "1"
# A job in the background inherits a SIGINT that is ignored, and the tests of Ctrl-C need it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--as-on-a-gpu", action="store_true", help="take an accelerator's paths in every test"
    )


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Returns a switch after which JAX arrays stay on their device, as a GPU's do."""
    return lambda: monkeypatch.setattr(devices, "is_cpu", lambda device: False)


@pytest.fixture(autouse=True)
def chosen_path(request, as_on_a_gpu):
    if request.config.getoption("--as-on-a-gpu"):
        as_on_a_gpu()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the commands under test out of the user's cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def orl():
    return io.load_orl()


@pytest.fixture(scope="session")
def networks():
    if not os.environ.get("JAXFACE_MODEL_DIR"):
        pytest.skip("it needs the pretrained networks; set JAXFACE_MODEL_DIR to their folder")
    return faces.load_networks()


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
