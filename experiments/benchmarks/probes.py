"""Linear probes on real data, well spread over rows, features, classes and C."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from experiments.benchmarks import data
from experiments.benchmarks.data import Source
from jaxface import io

Labelled = tuple[np.ndarray, np.ndarray]


def _mnist(source: Source) -> Labelled:
    return source.mnist()[:2]


def _noisy_mnist(source: Source) -> Labelled:
    x, y = _mnist(source)
    return x + np.random.default_rng(source.seed).standard_normal(x.shape, np.float32) / 2, y


def _shifted_mnist(source: Source) -> Labelled:
    """Returns 240,000 digits at 14 x 14, from four croppings of each."""
    x, y = _mnist(source)
    images = np.pad(x.reshape(-1, 28, 28), ((0, 0), (0, 1), (0, 1)))
    small = (images[:, 1:, 1:] + images[:, :-1, 1:] + images[:, 1:, :-1] + images[:, :-1, :-1]) / 4
    crops = [small[:, top::2, left::2].reshape(len(x), -1) for top in (0, 1) for left in (0, 1)]
    return np.concatenate(crops), np.tile(y, 4)


def _pixels(faces: io.Dataset) -> Labelled:
    return faces.rows / np.float32(255), faces.y


def _embeddings(source: Source) -> Labelled:
    faces = io.read(source.path("lfw_embeddings.npz"))
    return faces.rows, faces.y


SETS: dict[str, Callable[[Source], Labelled]] = {
    "MNIST": _mnist,
    "noisy MNIST": _noisy_mnist,
    "shifted MNIST": _shifted_mnist,
    "MNIST components": lambda source: data.mnist_components(source)[:2],
    "Yale B": lambda source: _pixels(source.yale()),
    "LFWcrop": lambda source: _pixels(source.lfw()),
    "LFWcrop components": lambda source: data.lfw_components(source)[:2],
    "face embeddings": _embeddings,
    "satimage": lambda source: source.libsvm("satimage.scale")[:2],
    "svmguide1": lambda source: source.libsvm("svmguide1")[:2],
}


@functools.lru_cache(1)
def _loaded(name: str, source: Source) -> Labelled:
    return SETS[name](source)


class Probe(NamedTuple):
    name: str
    rows: int  # at most
    classes: int  # the largest ones are kept
    c: float

    def load(self, source: Source) -> Labelled:
        x, y = _loaded(self.name, source)
        order = np.random.default_rng(source.seed).permutation(len(y))
        largest = np.argsort(-np.bincount(y), kind="stable")[: self.classes]
        kept = order[np.isin(y[order], largest)][: self.rows]
        return np.asarray(x[kept], np.float32), np.unique(y[kept], return_inverse=True)[1]


PROBES = [
    Probe("MNIST", 500, 10, 100),
    Probe("MNIST", 2000, 10, 0.01),
    Probe("MNIST", 5000, 10, 10_000),
    Probe("MNIST", 12_000, 2, 10),
    Probe("MNIST", 20_000, 10, 0.1),
    Probe("MNIST", 20_000, 10, 100),
    Probe("MNIST", 60_000, 10, 1),
    Probe("noisy MNIST", 3000, 10, 1),
    Probe("noisy MNIST", 10_000, 10, 10),
    Probe("noisy MNIST", 20_000, 10, 1),
    Probe("noisy MNIST", 30_000, 5, 0.01),
    Probe("shifted MNIST", 200_000, 10, 1),
    Probe("MNIST components", 8000, 10, 1000),
    Probe("MNIST components", 60_000, 10, 0.01),
    Probe("Yale B", 600, 38, 1),
    Probe("Yale B", 2414, 38, 0.01),
    Probe("Yale B", 2414, 38, 10_000),
    Probe("LFWcrop", 800, 2, 100),
    Probe("LFWcrop", 1300, 7, 1),
    Probe("LFWcrop", 3595, 96, 0.01),
    Probe("LFWcrop", 3595, 96, 10),
    Probe("LFWcrop components", 3595, 96, 1),
    Probe("face embeddings", 900, 107, 10_000),
    Probe("face embeddings", 3000, 1000, 0.1),
    Probe("face embeddings", 3000, 1000, 100),
    Probe("satimage", 4435, 6, 0.1),
    Probe("satimage", 4435, 6, 10_000),
    Probe("svmguide1", 3089, 2, 1),
]

# For each set, the fewest and the most rows of a drawn probe, and its numbers of classes.
_RANGES = {
    "MNIST": (1000, 20_000, (2, 3, 10)),
    "noisy MNIST": (1000, 20_000, (2, 4, 10)),
    "Yale B": (500, 2414, (5, 15, 38)),
    "LFWcrop": (500, 2500, (2, 4, 20, 60)),
    "LFWcrop components": (1500, 3595, (20, 96)),
    "face embeddings": (1500, 3000, (200, 1000)),
}


def drawn(count: int, seed: int) -> list[Probe]:
    """Returns random probes from each set in turn."""
    rng, probes = np.random.default_rng(seed), []
    for number in range(count):
        name, (fewest, most, classes) = list(_RANGES.items())[number * len(_RANGES) // count]
        rows = round(fewest * (most / fewest) ** rng.random())
        probes.append(Probe(name, rows, int(rng.choice(classes)), 10.0 ** int(rng.integers(-2, 5))))
    return probes
