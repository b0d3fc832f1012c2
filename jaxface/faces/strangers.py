"""How embeddings vary between people and between one person's photos.

`experiments/fit_population.py` fits the file that ships with the package. It holds nobody's face.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxface import pca

FILE = Path(__file__).with_name("population.npz")
SURELY_ONE_PERSON = 0.55  # a cosine
# Real faces cluster, so they are alike more often than draws from a Gaussian, and the more so the
# higher the similarity: a level that a share p of the draws pass, p ** this of real strangers pass.
_REAL_RATE_POWER = 1 / 1.1


class Population(NamedTuple):
    people: pca.Basis  # a Gaussian over the unit embeddings of many people
    same_person: np.ndarray  # evenly spaced quantiles of the similarity of one person's two photos
    pair_rates: np.ndarray  # [R] the shares of pairs of strangers that pass `pair_levels`
    pair_levels: np.ndarray  # [R] ascending similarities


@functools.cache
def population() -> Population:
    with np.load(FILE) as saved:
        variances = saved["explained_variance"]
        people = pca.Basis(saved["mean"], saved["components"], variances, variances.sum())
        return Population(people, *(saved[name] for name in Population._fields[1:]))


def draw(count: int, seed: int) -> np.ndarray:
    """Returns the unit embeddings [count, 128] of made-up strangers."""
    people = population().people
    z = np.random.default_rng(seed).standard_normal((count, len(people.mean)), np.float32)
    rows = z @ (np.sqrt(people.explained_variance)[:, None] * people.components) + people.mean
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def real_rate(drawn_rate: np.ndarray) -> np.ndarray:
    """Returns the share of real strangers who pass a level that this share of draws pass."""
    return drawn_rate**_REAL_RATE_POWER


def chance_of_strangers(similarity: float) -> float:
    """Returns how often two strangers are at least this alike, or the lowest rate measured."""
    known = population()
    return float(np.exp(np.interp(similarity, known.pair_levels, np.log(known.pair_rates))))
