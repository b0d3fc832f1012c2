"""Seeded data and independent checks that several test files use."""

import contextlib
import os
import subprocess
import sys

import jax
import numpy as np


def blobs(counts, features=5, seed=0, spread=1.0):
    """Returns shuffled float32 Gaussian classes, their labels, and 30 more rows to score."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    centres = spread * rng.standard_normal((len(counts), features))
    x = centres[y] + rng.standard_normal((len(y), features))
    new = centres[rng.integers(len(counts), size=30)] + rng.standard_normal((30, features))
    return x.astype(np.float32), y, new.astype(np.float32)


def libsvm_objectives(svc, gram):
    """Returns each pair's dual objective from a fitted scikit-learn SVC and its support's Gram."""
    edges = np.cumsum([0, *svc.n_support_])
    objectives = []
    for a, b in zip(*np.triu_indices(len(svc.classes_), 1), strict=True):
        first, second = np.arange(*edges[a : a + 2]), np.arange(*edges[b : b + 2])
        beta = np.concatenate([svc.dual_coef_[b - 1, first], svc.dual_coef_[a, second]])
        rows = np.concatenate([first, second])
        objectives.append(np.abs(beta).sum() - beta @ gram[np.ix_(rows, rows)] @ beta / 2)
    return np.array(objectives)


def finite_difference(function, point, direction, step=1e-5):
    def moved(length):
        return jax.tree.map(lambda value, change: value + length * change, point, direction)

    return (function(moved(step)) - function(moved(-step))) / (2 * step)


def assert_derivatives(function, point, rtol=1e-5, *, forward_too=True):
    """Checks forward and reverse mode against finite differences, for each input in turn."""
    rng = np.random.default_rng(0)
    value = jax.jit(function) if forward_too else function
    forward = jax.jit(lambda point, direction: jax.jvp(function, (point,), (direction,))[1])
    gradient = jax.jit(jax.grad(function))(point)
    for name in point:
        direction = {key: np.zeros(np.shape(leaf)) for key, leaf in point.items()}
        direction[name] = np.asarray(rng.standard_normal(np.shape(point[name])))
        expected = finite_difference(value, point, direction)
        assert abs(expected) > 1e-6, name
        if forward_too:
            np.testing.assert_allclose(forward(point, direction), expected, rtol=rtol, err_msg=name)
        reverse = np.sum(gradient[name] * direction[name])
        np.testing.assert_allclose(reverse, expected, rtol=rtol, err_msg=name)


@contextlib.contextmanager
def compilations():
    """Yields a list that gains an entry for each program compiled."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def run_python(*arguments, **environment):
    """Runs a fresh interpreter, and returns what it printed."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def drawn_people(people=6, photos=4, seed=0):
    """Returns synthetic images [people * photos, 24, 16], one texture a person, and their names."""
    textures = (
        np.random.default_rng(0).uniform(40, 215, (people, 1, 8, 4)).repeat(3, 2).repeat(4, 3)
    )
    noise = np.random.default_rng(seed + 1).normal(0, 6, (people, photos, 24, 16))
    images = np.clip(textures + noise, 0, 255).astype(np.uint8).reshape(-1, 24, 16)
    return images, np.repeat([f"person {i}" for i in range(people)], photos)
