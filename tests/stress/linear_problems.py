"""Seeded awkward tables for softmax and PCA: the kinds of damage that real data has."""

import numpy as np

from tests.stress.problems import BATCH, awkward_c, awkward_rows

# The quick share of the tests runs the first two of these under a trace, and all of them eagerly.
SHAPES = [
    ([22, 2, 12], 5),
    ([300, 40], 5),
    ([30, *[3] * 19], 5),
    ([4, 4, 6], 60),
    ([2970, 20, 10], 8),
    ([150] * 4, 40),
    ([9900, 100], 6),
]
# These reach the methods that softmax keeps for few rows of many features.
WIDE_SHAPES = [([60, 25], 400), ([30, 20, 5], 300)]


def _outliers(rng, x):
    columns = rng.random(x.shape[1]) < rng.choice([0.3, 1])
    rows = rng.integers(len(x), size=rng.integers(1, 4))
    x[np.ix_(rows, columns)] = np.abs(x).max() * rng.choice([-1e3, 1e4, 999_999])
    return x


def _missing_value_codes(rng, x):
    code = np.abs(x).max() * rng.choice([-999, 99_999])
    x[rng.random(len(x)) < rng.choice([0.02, 0.3, 0.7]), rng.integers(x.shape[1])] = code
    return x


def _large_offset(rng, x):
    return x + x.std(axis=0) * 10.0 ** rng.integers(0, 9, x.shape[1])


def _timestamps(rng, x):
    ticks = 100 * (x - x.mean(axis=0)) / x.std(axis=0).max()
    return (ticks + rng.choice([0, 1_700_000_000], x.shape[1])).astype(rng.choice(["i4", "i8"]))


def _bytes(rng, x):
    return (255 * (x - x.min()) / np.ptp(x)).astype(np.uint8)


def _one_hot_and_constant_columns(rng, x):
    x[:, :3] = np.eye(3)[x[:, :3].argmax(axis=1)]
    x[:, 3] = rng.choice([0, 1, 0.1, 1e6])
    return x


def _one_huge_column(rng, x):
    x[:, rng.integers(x.shape[1])] *= 10.0 ** rng.integers(4, 11)
    return x


DAMAGE = [
    lambda rng, x: x,
    _outliers,
    _missing_value_codes,
    _large_offset,
    _timestamps,
    _bytes,
    _one_hot_and_constant_columns,
    _one_huge_column,
]


def problem(seed, traced=False, wide=False):
    """Returns x, y, weights and C. Rows that will be traced are float32, as a trace makes them."""
    rng = np.random.default_rng(seed)
    shapes = WIDE_SHAPES if wide else SHAPES[:2] if traced and seed < BATCH else SHAPES
    x, y, weights = awkward_rows(rng, *shapes[rng.integers(len(shapes))])
    x = DAMAGE[seed % len(DAMAGE)](rng, x.astype(float))
    is_narrow = traced or (x.dtype == float and rng.random() < 0.5)
    return x.astype(np.float32) if is_narrow else x, y, weights, awkward_c(rng)
