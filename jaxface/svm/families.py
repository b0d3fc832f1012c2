"""The families of SVM, each as a set of dual problems over one fit's R sorted rows.

A family's solutions go into one table of coefficients [lines, R]. The last row is a spare one with
a bound of zero, which stands in for padding.
"""

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import jax
import numpy as np

from jaxface._math.arrays import AnyArray, namespace
from jaxface.svm.dual.gram import Gram, Runs, Stored
from jaxface.svm.dual.problem import Problem, classification


class Posed(NamedTuple):
    """One problem of n variables, and where they come from. In NumPy it may be a batch."""

    problem: Problem
    runs: Runs
    rows: AnyArray  # [n] each variable's row
    lines: AnyArray  # [n] its line in the table of coefficients


@dataclasses.dataclass(frozen=True)
class Family:
    limit: AnyArray  # [R] each row's bound on alpha

    takes_all_rows: ClassVar[bool] = True

    def keys(self) -> np.ndarray:
        """Returns [P, 2], which tell `pose` each problem."""
        return np.zeros((1, 2), np.int32)

    def sizes(self) -> np.ndarray:
        """Returns the number of variables [P] in each problem."""
        return np.full(len(self.keys()), len(self.limit))

    def table_lines(self) -> int:
        return len(self.keys())

    def pose(self, key: AnyArray, position: AnyArray) -> Posed:
        """Returns the problem with this key [2], padded to the positions 0, 1, ..., n - 1."""
        raise NotImplementedError

    def gram_of(self, gram: Gram, posed: Posed) -> Gram:
        if not self.takes_all_rows or posed.rows.ndim > 1:
            return gram.take(posed.rows, posed.runs)
        return dataclasses.replace(gram, runs=posed.runs) if isinstance(gram, Stored) else gram

    def _all_rows(self, problem: Problem, line: AnyArray, position: AnyArray) -> Posed:
        rows = len(self.limit)
        return Posed(problem, Runs(0, 0, rows, rows), position, line + 0 * position)


def pair_number(first: AnyArray, second: AnyArray, classes: int) -> AnyArray:
    """Returns the position of first < second in the order (0, 1), (0, 2), ..., (1, 2), ..."""
    return first * (2 * classes - first - 1) // 2 + second - first - 1


def all_pairs(classes: int) -> np.ndarray:
    """Returns the pairs [P, 2] in that order."""
    return _pairs_of(classes) if classes <= 128 else _pairs_of.__wrapped__(classes)


@functools.cache
def _pairs_of(classes: int) -> np.ndarray:
    each = np.arange(classes, dtype=np.int32)
    first = each.repeat(each[::-1])
    second = np.arange(len(first), dtype=np.int32) - pair_number(each, 0, classes)[first]
    return np.stack([first, second], axis=1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OneVsOne(Family):
    """A classifier for each pair of classes. The table is LIBSVM's `dual_coef`."""

    counts: tuple[int, ...] = dataclasses.field(metadata={"static": True})  # rows in each class

    takes_all_rows: ClassVar[bool] = False

    def keys(self) -> np.ndarray:
        return all_pairs(len(self.counts))

    def sizes(self) -> np.ndarray:
        counts, (first, second) = np.array(self.counts, np.int32), self.keys().T
        return counts[first] + counts[second]

    def table_lines(self) -> int:
        return len(self.counts) - 1

    def pose(self, key: AnyArray, position: AnyArray) -> Posed:
        xp, a, b = namespace(key, position), key[..., :1], key[..., 1:]
        counts = np.array(self.counts, np.int32)
        counts, starts = xp.asarray(counts), xp.asarray(counts.cumsum(dtype=np.int32) - counts)
        runs = Runs(starts[a], starts[b] - counts[a], counts[a], counts[a] + counts[b])
        rows = xp.where(position < runs.count, runs.row_at(position), len(self.limit) - 1)
        in_first = position < runs.split
        signs = 2 * in_first.astype(self.limit.dtype) - 1
        problem = classification(signs, xp.asarray(self.limit)[rows])
        return Posed(
            problem, Runs(*(end[..., 0] for end in runs)), rows, xp.where(in_first, b - 1, a)
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OneVsRest(Family):
    """A classifier for each of the first `classes` classes, against all the other rows."""

    codes: AnyArray  # [R] each row's class
    classes: int = dataclasses.field(metadata={"static": True})

    def keys(self) -> np.ndarray:
        return np.arange(self.classes, dtype=np.int32).repeat(2).reshape(-1, 2)

    def pose(self, key: AnyArray, position: AnyArray) -> Posed:
        signs = 2 * (self.codes == key[..., :1]).astype(self.limit.dtype) - 1
        return self._all_rows(classification(signs, self.limit), key[..., :1], position)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Regression(Family):
    """Epsilon-SVR for each target. A row has one variable for each side of the tube."""

    targets: AnyArray  # [T, R]
    epsilon: AnyArray

    takes_all_rows: ClassVar[bool] = False

    def keys(self) -> np.ndarray:
        return np.arange(len(self.targets), dtype=np.int32).repeat(2).reshape(-1, 2)

    def sizes(self) -> np.ndarray:
        return 2 * super().sizes()

    def table_lines(self) -> int:
        """Each target has two lines, whose sum is its coefficients."""
        return 2 * len(self.targets)

    def pose(self, key: AnyArray, position: AnyArray) -> Posed:
        xp, count, target = namespace(key, position), len(self.limit), key[..., :1]
        runs = Runs(0, -count, count, 2 * count)
        rows, is_below = runs.row_at(position), position >= count
        signs = 1 - 2 * is_below.astype(self.limit.dtype)
        linear = xp.asarray(self.targets)[target, rows] - self.epsilon * signs
        problem = classification(signs, xp.asarray(self.limit)[rows])._replace(linear=linear)
        return Posed(problem, runs, rows, 2 * target + is_below)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Novelty(Family):
    """The one-class SVM of Schölkopf et al. (2001), scaled as in LIBSVM."""

    nu: AnyArray

    def pose(self, key: AnyArray, position: AnyArray) -> Posed:
        xp = namespace(self, position)
        zero = xp.zeros(position.shape, self.limit.dtype)
        upper = zero + xp.where((self.nu > 0) & (self.nu <= 1), self.limit, np.nan)
        problem = Problem(zero, zero, upper, self.nu * self.limit.sum())
        return self._all_rows(problem, key[..., :1], position)
