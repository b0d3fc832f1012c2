"""Fixtures for the tests and the examples in docstrings."""

import jax
import pytest

from jaxface import io


@pytest.fixture(scope="session")
def orl():
    return io.load_orl()


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
