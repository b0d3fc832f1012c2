"""The fitted SVM, and its assembly from the solutions of the binary problems."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxface import kernels
from jaxface._host import chunks
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray
from jaxface.svm import problems
from jaxface.svm.dual import DualSolution, Info

# Smaller models keep every row, so that their shapes, and so their programs, stay the same.
_LEAST_CAPACITY = 2048


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """A multiclass SVM. P is K(K-1)/2 one-vs-one, and K one-vs-rest.

    The S stored rows are sorted by class and followed by padding. They include every support
    vector, once; a stored row that supports nothing has zero coefficients.
    """

    classes: AnyArray  # [K] labels
    present: Array  # [K] whether the class had any weight
    kernel: kernels.Kernel  # with gamma filled in
    offset: Array  # [D] subtracted from every row before the kernel sees it
    support: Array  # [S] index in the training rows; -1 for padding
    support_counts: AnyArray  # [K] stored rows in each class
    support_vectors: Array  # [S, D] less the offset; [S, 0] for a precomputed kernel
    dual_coef: Array  # signs * alpha: [K - 1, S] as in LIBSVM, or [K, S] one-vs-rest
    bias: Array  # [P]
    weights: Array | None  # [P, D] for a linear kernel, where they are smaller or more accurate
    slope: Array | None  # turns margins into log odds, if fitted with `probability`
    info: Info  # each [P]
    strategy: str = dataclasses.field(metadata={"static": True})
    # (classes, rows that each is padded to) for the classes from largest to smallest
    groups: tuple[tuple[int, int], ...] = dataclasses.field(metadata={"static": True})
    # Whether float32 would give wrong margins, so that the arrays are NumPy's float64.
    needs_float64: bool = dataclasses.field(default=False, metadata={"static": True})


def size_groups(counts: Sequence[int] | np.ndarray) -> tuple[tuple[int, int], ...]:
    """Groups classes by size. Groups end at ranks 1, 2, 4, ..., so shapes rarely change."""
    sizes = np.sort(counts)[::-1]
    groups: list[tuple[int, int]] = []
    rank = 0
    while rank < len(sizes):
        members, size = min(max(rank, 1), len(sizes) - rank), chunks.round_up(max(sizes[rank], 1))
        if groups and 3 * size > 2 * groups[-1][1]:
            groups[-1] = (groups[-1][0] + members, groups[-1][1])
        else:
            groups.append((members, size))
        rank += members
    return tuple(groups)


@functools.partial(jax.jit, static_argnames=("rows", "one_vs_rest"))
def gather_solutions(
    solutions: Sequence[DualSolution], places: Array, edges: Array, rows: int, one_vs_rest: bool
) -> tuple[Array, Array, Info]:
    """Returns the dual coefficients, and each problem's bias and info, from all the buckets."""
    bias, info = jax.tree.map(
        lambda *parts: jnp.concatenate(parts)[places], *((s.bias, s.info) for s in solutions)
    )
    if one_vs_rest:
        return solutions[0].beta, bias, info
    classes = len(edges) - 2
    own, slot = jnp.arange(classes, dtype=jnp.int32), jnp.arange(classes - 1, dtype=jnp.int32)
    other = slot[:, None] + (slot[:, None] >= own)
    place = places[problems.pair_number(jnp.minimum(own, other), jnp.maximum(own, other), classes)]
    # Where, in all the betas laid end to end, each class's rows start against each other class.
    starts, first_place, first_value = jnp.zeros_like(place), 0, 0
    for solution in solutions:
        count, size = solution.beta.shape
        starts = jnp.where(place >= first_place, first_value + (place - first_place) * size, starts)
        first_place, first_value = first_place + count, first_value + count * size
    starts += jnp.where(other < own, jnp.diff(edges)[other], 0) - edges[own]
    row = jnp.arange(rows, dtype=jnp.int32)
    row_class = class_of_rows(edges[1:-1], rows)
    values = jnp.concatenate([solution.beta.ravel() for solution in solutions])
    coefficients = values.at[starts.at[:, row_class].get(mode="clip") + row].get(mode="clip")
    return jnp.where(row_class < classes, coefficients, 0), bias, info


def class_of_rows(ends: Array, rows: int) -> Array:
    """Returns the class [rows] of sorted rows, given where each class ends; K for padding."""
    return jnp.cumsum(jnp.zeros(rows, jnp.int32).at[ends].add(1, mode="drop"), dtype=jnp.int32)


def compact(model: Model) -> Model:
    """Drops the rows that support nothing from a concrete model, where that saves much."""
    rows = len(model.support)
    if rows <= _LEAST_CAPACITY // 2:
        return model
    used = np.flatnonzero(np.asarray(_is_used(model.dual_coef)))
    if len(used) > 0.8 * rows:
        return model
    capacity = min(rows, max(arrays.power_of_two(len(used)), _LEAST_CAPACITY))
    ends = np.searchsorted(used, np.cumsum(np.asarray(model.support_counts)))
    counts = np.diff(ends, prepend=0).astype(np.int32)
    index = arrays.pad_rows(used.astype(np.int32), capacity, rows)
    support, vectors, coef = _take(index, model.support, model.support_vectors, model.dual_coef)
    return dataclasses.replace(
        model,
        support=support,
        support_counts=counts,
        support_vectors=vectors,
        dual_coef=coef,
        groups=size_groups(counts) if model.groups else (),
    )


@jax.jit
def _is_used(dual_coef: Array) -> Array:
    return jnp.any(dual_coef != 0, axis=0)


@jax.jit
def _take(index: Array, support: Array, vectors: Array, coef: Array) -> tuple[Array, Array, Array]:
    take = functools.partial(jnp.take, indices=index, mode="fill")
    return (
        take(support, fill_value=-1),
        take(vectors, axis=0, fill_value=0),
        take(coef, axis=1, fill_value=0),
    )
