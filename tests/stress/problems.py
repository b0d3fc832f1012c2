"""Seeded awkward data. JAXFACE_STRESS=3000 runs that many problems, in place of the quick share."""

import os

import numpy as np

from tests.helpers import blobs

BATCH = 60
FIRST_SEEDS = range(0, int(os.environ.get("JAXFACE_STRESS", BATCH)), BATCH)


def awkward_rows(rng, counts, features=5):
    """Returns x, y and weights: of any scale and rank, far off centre, with repeats and zeros."""
    x, y, _ = blobs(counts, features, seed=rng.integers(2**31), spread=rng.choice([0.1, 1, 4]))
    x = x * (np.arange(features) < rng.integers(1, features + 1))
    x = x * 10 ** (rng.uniform(-1, 1, features) * rng.integers(2))
    if rng.random() < 0.3:
        x[rng.integers(len(x), size=len(x) // 3)] = x[rng.integers(len(x), size=len(x) // 3)]
    x = ((x + rng.choice([0, 0, 30])) * 10 ** rng.uniform(-4, 4)).astype(np.float32)
    weights = rng.choice([0, 1, 1, 2.5], len(x)) if rng.random() < 0.4 else np.ones(len(x))
    weights[np.unique(y, return_index=True)[1]] = 1
    return x, y, weights


def awkward_c(rng):
    return float(np.float32(10 ** rng.uniform(-4, 6)))
