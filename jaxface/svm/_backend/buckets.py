"""Problems in a few buckets of similar size, since a traced fit compiles each size."""

import numpy as np

from jaxface._host import chunks

# Buckets merge while padding adds no more than this to the work.
_PADDING_SHARE = 0.25
_PADDING_FLOOR = 1e6


def work_of(size: int | np.ndarray) -> np.ndarray:
    """Returns a rough cost of one problem, in kernel values read."""
    return size * (np.minimum(size, 1024) + 32.0)


def largest_first(sizes: np.ndarray) -> np.ndarray:
    """Returns the order of the problems from large to small."""
    smallest_dtype = np.min_scalar_type(sizes.max())  # NumPy sorts 16 bits in linear time.
    return np.argsort((sizes.max() - sizes).astype(smallest_dtype), kind="stable")


def levels(sizes: np.ndarray) -> list[tuple[int, int]]:
    """Returns (padded size, number of problems) for each bucket, from the largest."""
    histogram, found = np.bincount(sizes), []
    if histogram[-1] == len(sizes):
        return [(len(histogram) - 1, len(sizes))]
    while histogram.any():
        largest = int(np.flatnonzero(histogram)[-1])
        size = chunks.round_up(largest, 8 if largest > 16 else 2, 64)
        smallest = min(3 * size // 4 + 1, largest)
        found.append((size, int(histogram[smallest:].sum())))
        histogram = histogram[:smallest]
    allowance = _PADDING_FLOOR + _PADDING_SHARE * sum(work_of(s) * count for s, count in found)
    while len(found) > 1:
        extra, i = min(
            (found[i][1] * (work_of(found[i - 1][0]) - work_of(found[i][0])), i)
            for i in range(1, len(found))
        )
        if (allowance := allowance - extra) < 0:
            break
        found[i - 1 : i + 1] = [(found[i - 1][0], found[i - 1][1] + found[i][1])]
    return found
