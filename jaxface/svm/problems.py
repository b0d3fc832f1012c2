"""The binary problems of a multiclass fit, in buckets of similar size.

Rows are sorted by class, so a problem is two ranges of rows.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxface._host import chunks
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray
from jaxface.svm import dual
from jaxface.svm.gram import Gram, Ranges

MAX_COEFFICIENTS = 2**30  # Rows times classes; they are addressed with 32-bit integers.
# Each bucket is compiled, so buckets merge while padding adds no more than this to the work.
_PADDING_SHARE = 0.25
_PADDING_FLOOR = 1e6


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Data:
    """What all the problems share."""

    gram: Gram
    limit: Array  # [N] each row's bound on alpha; zero for padding
    edges: AnyArray  # [K + 2] where each class's rows start, then an empty class, then the end
    tol: Array
    all_rows: bool = dataclasses.field(
        metadata={"static": True}
    )  # in every problem, or two classes
    positive: Array | None = None  # [N] marks the positive rows, in place of a class


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bucket:
    """Problems that are padded to one size."""

    pairs: AnyArray  # [B, 2] the positive and the negative class; padding is the empty class
    size: int = dataclasses.field(metadata={"static": True})


class Plan(NamedTuple):
    buckets: tuple[Bucket, ...]
    places: np.ndarray  # [P] each problem's place in the buckets, laid end to end


def problem_of(data: Data, pair: Array, size: int) -> tuple[Gram, dual.Box]:
    """Returns one problem. Its rows are the first class's, then the second's, then padding."""
    start, count = data.edges[pair], data.edges[pair + 1] - data.edges[pair]
    position = jnp.arange(size, dtype=jnp.int32)
    if data.all_rows:
        in_class = (position >= start[0]) & (position < start[0] + count[0])
        positive = in_class if data.positive is None else data.positive
        gram, limit = data.gram, data.limit
    else:
        positive, real = position < count[0], position < count[0] + count[1]
        ranges = Ranges(start[0], start[1] - count[0], count[0])
        index = jnp.where(real, ranges.row_at(position), 0)
        gram, limit = data.gram.take(index, ranges), jnp.where(real, data.limit[index], 0)
    return gram, dual.make_box(jnp.where(positive, 1, -1).astype(limit.dtype), limit)


def class_edges(counts: AnyArray) -> np.ndarray:
    return np.cumsum([0, *counts, 0], dtype=np.int32)


def pair_number(first: AnyArray, second: AnyArray, classes: int) -> AnyArray:
    """Returns the position of first < second in the order (0, 1), (0, 2), ..., (1, 2), ..."""
    return first * (2 * classes - first - 1) // 2 + second - first - 1


def plan_one_vs_rest(classes: int, rows: int) -> Plan:
    each = np.arange(classes, dtype=np.int32)
    return Plan((Bucket(np.stack([each, each], axis=1), rows),), each)


def plan_one_vs_one(counts: np.ndarray) -> Plan:
    """Returns all pairs of classes in a few buckets, each sorted from large to small."""
    classes = len(counts)
    first, second = (side.astype(np.int32) for side in np.triu_indices(classes, 1))
    sizes = counts[first] + counts[second]
    histogram = np.bincount(sizes)
    smallest_dtype = np.min_scalar_type(len(histogram))  # NumPy sorts 16 bits in linear time.
    order = np.argsort((len(histogram) - sizes).astype(smallest_dtype), kind="stable")
    buckets, places = [], np.empty(len(order), np.int32)
    taken = padded = 0
    levels = _bucket_levels(histogram)
    for size, members in levels:
        chosen = order[taken : taken + members]
        # Which pairs fall in a bucket shifts with the class sizes, unless there is only one.
        length = members if len(levels) == 1 else chunks.round_up(members)
        pairs = np.stack([first[chosen], second[chosen]], axis=1)
        buckets.append(Bucket(arrays.pad_rows(pairs, length, classes), size))
        places[chosen] = np.arange(padded, padded + members, dtype=np.int32)
        taken, padded = taken + members, padded + length
    return Plan(tuple(buckets), places)


def work_of(size: int) -> float:
    """Returns a rough cost of one problem, in kernel values read."""
    return float(size) * (min(size, 1024) + 32)


def _bucket_levels(histogram: np.ndarray) -> list[tuple[int, int]]:
    """Returns (size, number of problems), largest first, from the count of each problem size."""
    levels = []
    while histogram.any():
        largest = int(np.flatnonzero(histogram)[-1])
        size = chunks.round_up(largest, 8 if largest > 16 else 2, 64)
        smallest = min(3 * size // 4 + 1, largest)
        levels.append((size, int(histogram[smallest:].sum())))
        histogram = histogram[:smallest]
    allowance = _PADDING_FLOOR + _PADDING_SHARE * sum(work_of(s) * count for s, count in levels)
    while len(levels) > 1:
        extra, i = min(
            (levels[i][1] * (work_of(levels[i - 1][0]) - work_of(levels[i][0])), i)
            for i in range(1, len(levels))
        )
        if (allowance := allowance - extra) < 0:
            break
        levels[i - 1 : i + 1] = [(levels[i - 1][0], levels[i - 1][1] + levels[i][1])]
    return levels
