"""Seeded awkward data. JAXFACE_STRESS=3000 runs that many problems, in place of the quick share.

JAXFACE_STRESS_FROM sets the first seed.
"""

import os

import numpy as np

from tests.helpers import blobs

BATCH = 60
_FROM = int(os.environ.get("JAXFACE_STRESS_FROM", 0))
FIRST_SEEDS = range(_FROM, _FROM + int(os.environ.get("JAXFACE_STRESS", BATCH)), BATCH)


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


def as_in_a_table(rng, x):
    """Returns rows with one of the features of real tables, or as they are, and that one's name."""
    kind = rng.choice(["plain", "outlier", "codes", "offset", "integers", "one-hot"])
    unit = x / max(x.std(axis=0).max(), 1e-30)
    if kind == "outlier":
        x = unit
        x[rng.integers(len(x))] = rng.choice([1e3, 999_999, -1e9])
    elif kind == "codes":
        x = unit
        x[rng.random(len(x)) < 0.05, 0] = rng.choice([-999, 99_999])
    elif kind == "offset":
        x = unit.astype(float) + rng.choice([1e4, 1.7e9, 1.7e12])
    elif kind == "integers":
        dtype, start = [(np.uint8, 0), (np.int32, 1_700_000_000), (np.int64, 0)][rng.integers(3)]
        x = (start + np.clip(10 * (unit - unit.mean(axis=0)) + 100, 0, 255).astype(int)).astype(
            dtype
        )
    elif kind == "one-hot":
        x = np.hstack([unit[:, :1], np.eye(3)[rng.integers(3, size=len(x))], 7 + 0 * x[:, :1]])
    return x, str(kind)


def awkward_c(rng):
    return float(np.float32(10 ** rng.uniform(-4, 6)))
