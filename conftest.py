"""Fixtures for the tests and the examples in docstrings."""

import os

import jax
import pytest

from jaxface import faces, io

# The suite's time goes on compiling small programs, and LLVM's optimiser is a third of that.
# Where XLA still has its older emitters, they compile sooner too.
_EMITTERS = " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11))
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0" + _EMITTERS)
os.environ["HF_HUB_OFFLINE"] = "1"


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
