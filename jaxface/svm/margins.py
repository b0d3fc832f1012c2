"""The margins of a chunk of M rows against every binary problem. M is the last axis throughout.

With few problems the margins are one product with a [P, S] matrix. With many pairs that matrix
would be mostly zeros, so each class's rows are multiplied by their own K coefficients instead.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxface import kernels
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import LONG_ROW, matmul
from jaxface.svm.families import all_pairs, pair_number

# With more classes, NumPy never holds all the duels of a row, but those of a strip of classes.
MOST_CLASSES_AT_ONCE, STRIP = 256, 8

_MOST_DENSE_CLASSES, _MOST_DENSE_CLASSES_IN_NUMPY = 12, 5
_DEAL = 32
_HARMLESS_SUM = 2000  # of a class's alphas, in float32
_HARMLESS_PADDING = 24  # rows, which cost less than another group would
_CACHED_FLOATS = 2**17

Values = Callable[[AnyArray], AnyArray]  # stored vectors [n, ...] -> their kernel values [n, M]
Factors = tuple[AnyArray, AnyArray]  # a group's alphas [classes, K, n] and values [classes, n, M]


class _Terms(NamedTuple):
    vectors: AnyArray  # [n, D], or for a precomputed kernel the rows' numbers [n]
    coef: AnyArray  # [P, n], or for a group of classes their alphas [classes, K, n / classes]


class Duels(NamedTuple):
    """What turns one-vs-one margins into a table of each class against each."""

    order: AnyArray  # [K] of the classes in that table
    rank: AnyArray  # [K] each class's place in it
    numbers: AnyArray  # [K, K] of the pairs
    signs: AnyArray  # [K, K] +1 where the row's class is the pair's first, and 0 on the diagonal

    def table(self, values: AnyArray, rows: slice = slice(None)) -> AnyArray:
        """Returns [K, K, M] from [P, M]: each pair's value, seen from the row's class."""
        return values[self.numbers[rows]] * self.signs[rows, :, None]


class Evaluator(NamedTuple):
    """A model's coefficients, arranged once for all its chunks of rows."""

    kernel: kernels.Kernel
    bias: AnyArray  # [P]; with `groups`, their table [K, K, 1]
    weights: AnyArray | None
    dense: _Terms | None
    groups: tuple[_Terms, ...]
    typical: AnyArray | None  # a few stored vectors, if long sums need their level taken out
    duels: Duels | None


def size_groups(counts: Any) -> tuple[tuple[int, int], ...]:
    """Returns (classes, rows that each is padded to) for the classes from largest to smallest.

    A traced prediction takes its shapes from these. Groups end at ranks 1, 2, 4, ..., so they
    rarely change. A model with few classes needs none.
    """
    sizes, rank = np.sort(counts)[::-1].tolist(), 0
    groups: list[tuple[int, int]] = []
    while _MOST_DENSE_CLASSES < len(sizes) > rank:
        members, size = min(max(rank, 1), len(sizes) - rank), max(sizes[rank], 1)
        if groups and 3 * size > 2 * groups[-1][1]:
            groups[-1] = (groups[-1][0] + members, groups[-1][1])
        else:
            groups.append((members, size))
        rank += members
    return tuple(groups)


def _tight_groups(counts: np.ndarray) -> tuple[tuple[int, int], ...]:
    """Returns `size_groups` for NumPy, whose shapes are free to change, so it pads very little."""
    groups: list[tuple[int, int]] = []
    for size, same in itertools.groupby(np.sort(counts)[::-1].tolist()):
        members = len(list(same))
        if groups and members * (groups[-1][1] - size) <= _HARMLESS_PADDING:
            groups[-1] = (groups[-1][0] + members, groups[-1][1])
        else:
            groups.append((members, size))
    return tuple(groups)


def _duels_in(order: AnyArray, dtype: np.dtype) -> Duels:
    xp, a, b = namespace(order), order[:, None], order
    numbers = pair_number(xp.minimum(a, b), xp.maximum(a, b), len(order))
    return Duels(order, xp.argsort(order), xp.maximum(numbers, 0), xp.sign(b - a).astype(dtype))


def _mixed(vectors: AnyArray, coef: AnyArray) -> _Terms:
    """Deals the rows out evenly, so that the classes' terms cancel before rounding can matter."""
    rows = np.arange(-(-len(vectors) // _DEAL) * _DEAL).reshape(_DEAL, -1).T.ravel()
    rows = rows[rows < len(vectors)]
    return _Terms(vectors[rows], coef[:, rows])


def arrange(model: Any, kernel: kernels.Kernel, vectors: AnyArray) -> Evaluator:
    """Takes a `Machine`, and its kernel and stored vectors in the form that the rows will have."""
    xp, coef, bias = namespace(model), model.dual_coef, model.centred_bias
    classes = len(model.present) if model.is_one_vs_one else 0
    duels: Any
    groups, is_long = model.groups if classes else (), True
    if xp is np and classes > _MOST_DENSE_CLASSES_IN_NUMPY and model.weights is None:
        groups = _tight_groups(model.support_counts)
        is_long = abs(coef).max(initial=0) * groups[0][1] > _HARMLESS_SUM
    if groups and model.weights is None and len(vectors):
        counts = model.support_counts
        duels = _duels_in(xp.argsort(-counts, stable=True).astype(np.int32), coef.dtype)
        terms = tuple(_group(model, vectors, duels, *one) for one in _spans(groups))
        typical = terms[0].vectors[:_DEAL] if is_long and groups[0][1] > _DEAL else None
        return Evaluator(kernel, duels.table(bias[:, None]), None, None, terms, typical, duels)
    duels = _duels_in(xp.arange(classes, dtype=np.int32), coef.dtype) if classes else None
    if model.weights is not None:
        return Evaluator(kernel, bias, model.weights, None, (), None, duels)
    if classes:
        first, second = all_pairs(classes).T
        row_class = (xp.arange(len(vectors))[:, None] >= model.support_counts.cumsum()).sum(axis=1)
        of_first = xp.where(row_class == first[:, None], coef[second - 1], 0)
        coef = xp.where(row_class == second[:, None], coef[first], of_first)
    return Evaluator(kernel, bias, None, _mixed(vectors, coef), (), None, duels)


def _spans(groups: tuple[tuple[int, int], ...]) -> list[tuple[slice, int]]:
    ends = itertools.accumulate(members for members, _ in groups)
    return [(slice(end - n, end), size) for end, (n, size) in zip(ends, groups, strict=True)]


def _group(model: Any, vectors: AnyArray, duels: Duels, members: slice, size: int) -> _Terms:
    xp, counts, own = namespace(duels.order), model.support_counts, duels.order[members, None]
    real = xp.arange(size) < counts[own]
    rows = xp.where(real, (counts.cumsum() - counts)[own] + xp.arange(size), 0)
    lines = xp.minimum(duels.order - (duels.order > own), len(counts) - 2)
    beta = model.dual_coef[lines[:, :, None], rows[:, None]]
    return _Terms(vectors[rows.ravel()], beta * duels.signs[members, :, None] * real[:, None])


def _values_against(evaluator: Evaluator, x: AnyArray) -> Values:
    if isinstance(evaluator.kernel, kernels.Precomputed):
        return lambda numbers: x.T[numbers]
    norms = None if isinstance(x, np.ndarray) else kernels.squared_norms(x)
    return lambda vectors: evaluator.kernel(vectors, x, norms)


def _dense_sums(terms: _Terms, values_of: Values, columns: Any) -> AnyArray:
    """Returns [P, M]. NumPy takes a tile of the stored rows at a time, to stay in the cache."""
    if namespace(*terms) is not np or len(terms.vectors) * columns <= _CACHED_FLOATS:
        return matmul(terms.coef, values_of(terms.vectors))
    # Long rows need tall tiles, since each product copies its operands.
    tile = max(_CACHED_FLOATS // columns, 128, min(terms.vectors[0].size, 1024))
    tile = -(-len(terms.vectors) // -(-len(terms.vectors) // tile))
    tiles = (slice(start, start + tile) for start in range(0, len(terms.vectors), tile))
    return sum(terms.coef[:, some] @ values_of(terms.vectors[some]) for some in tiles)


def _factors(evaluator: Evaluator, values_of: Values) -> Iterator[Factors]:
    # Beta sums to zero, so a common level drops out. Left in, it would cost long sums digits.
    level = None if evaluator.typical is None else values_of(evaluator.typical).mean(axis=0)
    for terms in evaluator.groups:
        values = values_of(terms.vectors) if level is None else values_of(terms.vectors) - level
        yield terms.coef, values.reshape(*terms.coef.shape[::2], values.shape[-1])


def _class_sums(factors: Iterable[Factors], classes: int) -> AnyArray:
    """Returns [classes, K, M]: the sum of alpha * value over a class's rows, in each duel."""
    first, *others = factors
    if (xp := namespace(*first)) is not np:
        return xp.concatenate([matmul(*part) for part in (first, *others)])
    sums, done = np.empty((classes, first[0].shape[1], first[1].shape[-1]), first[1].dtype), 0
    for alpha, values in (first, *others):
        own = sums[done : (done := done + len(alpha))]
        # NumPy's matmul is slow where there is nothing to sum.
        (np.multiply if alpha.shape[-1] == 1 else np.matmul)(alpha, values, out=own)
    return sums


def _sums_for_and_against(factors: list[Factors], rows: slice) -> tuple[AnyArray, AnyArray]:
    """Returns `_class_sums`[rows] and `_class_sums`[:, rows], without making all of it."""
    own, first = [], 0
    for alpha, values in factors:
        inside = slice(max(rows.start - first, 0), max(rows.stop - first, 0))
        own += [(alpha[inside], values[inside])] * (len(alpha[inside]) > 0)
        first += len(alpha)
    rivals = _class_sums([(alpha[:, rows], values) for alpha, values in factors], first)
    return _class_sums(own, rivals.shape[1]), rivals


def _by_pair(duels: Duels, sums: AnyArray) -> AnyArray:
    first, second = duels.rank[all_pairs(len(duels.rank))].T
    return sums[first, second] - sums[second, first]


def margins(evaluator: Evaluator, x: AnyArray) -> AnyArray:
    """Returns each problem's margin [P, M] for centred rows [M, D]."""
    if evaluator.weights is not None:
        return matmul(evaluator.weights, x.T) + evaluator.bias[:, None]
    values_of = _values_against(evaluator, x)
    if evaluator.dense is not None:
        return _dense_sums(evaluator.dense, values_of, x.shape[0]) + evaluator.bias[:, None]
    assert evaluator.duels is not None
    sums = _class_sums(_factors(evaluator, values_of), len(evaluator.bias))
    return _by_pair(evaluator.duels, sums) + _by_pair(evaluator.duels, evaluator.bias) / 2


def over_rivals(
    evaluator: Evaluator, x: AnyArray, function: Callable[[AnyArray, slice], tuple[AnyArray, ...]]
) -> list[AnyArray]:
    """Sums up each class's one-vs-one margins over the others, in `duels.order`.

    `function` is given the margins [k, K, M] of some classes, and the slice that they are. It
    returns arrays [k, ...]. NumPy gives it a few classes at a time, to stay in the cache.
    """
    duels = evaluator.duels
    assert duels is not None
    classes, in_numpy = len(duels.order), namespace(evaluator.bias, x) is np
    in_strips = in_numpy and bool(evaluator.groups) and classes > MOST_CLASSES_AT_ONCE
    if in_strips:
        factors = list(_factors(evaluator, _values_against(evaluator, x)))
    elif evaluator.groups:
        sums = _class_sums(_factors(evaluator, _values_against(evaluator, x)), classes)
    else:
        by_pair = margins(evaluator, x)

    def of(rows: slice) -> tuple[AnyArray, ...]:
        if not evaluator.groups:
            return function(duels.table(by_pair, rows), rows)
        own, rivals = (
            _sums_for_and_against(factors, rows) if in_strips else (sums[rows], sums[:, rows])
        )
        table = own - rivals.swapaxes(0, 1)
        table += evaluator.bias[rows]
        return function(table, rows)

    if not in_numpy or classes**2 * len(x) <= _CACHED_FLOATS:
        return list(of(slice(0, classes)))
    step = STRIP if in_strips else max(_CACHED_FLOATS // (classes * len(x)), 1)
    parts = [of(slice(start, start + step)) for start in range(0, classes, step)]
    return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


def weights_of(model: Any) -> AnyArray:
    """Returns the weights [P, D] of a linear `Machine`, from its support vectors."""
    if not model.is_one_vs_one and model.centred_vectors.shape[1] >= LONG_ROW:
        return matmul(model.dual_coef, model.centred_vectors)  # Mixing them would cost far more.
    evaluator = arrange(model, model.kernel, model.centred_vectors)._replace(typical=None)
    if evaluator.dense is not None:
        return matmul(evaluator.dense.coef, evaluator.dense.vectors)
    assert evaluator.duels is not None
    sums = _class_sums(_factors(evaluator, lambda vectors: vectors), len(evaluator.bias))
    return _by_pair(evaluator.duels, sums)
