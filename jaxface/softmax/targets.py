"""Turns the labels that a user gives, with their weights, into the objective's targets."""

from typing import Any, NamedTuple

import numpy as np

from jaxface._host import inputs, labels
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray
from jaxface.softmax import objective


class Targets(NamedTuple):
    classes: AnyArray  # [K] labels
    values: AnyArray  # [N] class codes, or [K, N] probabilities
    weights: AnyArray  # [N] of the rows, with those of their classes


def read(
    y: Any, rows: int, num_classes: int | None, sample_weight: Any, class_weight: Any
) -> Targets:
    """Checks labels [N], their layout, or probabilities [N, K]."""
    if not isinstance(y, labels.ClassLayout):
        y = y if inputs.is_traced(y) else inputs.to_host(y, "y")
        if y.ndim == 2 and y.shape[1] > 1:
            values = _probabilities(y, num_classes)
            return _weighted(values, len(values), rows, sample_weight, class_weight)
        if num_classes is not None:
            values = _codes(y, num_classes)
            return _weighted(values, num_classes, rows, sample_weight, class_weight)
        if inputs.is_traced(y):
            raise ValueError(
                "the labels are traced, so the number of classes is unknown: give num_classes, or "
                "build softmax.class_layout(y) outside jit or vmap and pass that in place of y"
            )
    layout, weights, by_class = labels.weighted_layout(y, rows, sample_weight, class_weight)
    if num_classes not in (None, len(layout.counts)):
        raise ValueError(f"num_classes is {num_classes}, but the layout has {len(layout.counts)}")
    return Targets(layout.classes, layout.codes, weights * arrays.take(by_class, layout.codes))


def _probabilities(y: AnyArray, num_classes: int | None) -> AnyArray:
    y = inputs.as_floats(y, "y")
    if num_classes not in (None, y.shape[1]):
        raise ValueError(f"num_classes is {num_classes}, but y has {y.shape[1]} columns")
    if not inputs.is_traced(y) and not ((y >= 0).all() and (abs(y.sum(axis=1) - 1) < 1e-2).all()):
        raise ValueError("each row of a matrix y must hold probabilities that sum to one")
    return y.T


def _codes(y: AnyArray, num_classes: int) -> AnyArray:
    if not isinstance(num_classes, int | np.integer) or num_classes < 2:
        raise ValueError(f"num_classes must be a whole number from 2 up, not {num_classes!r}")
    if y.ndim != 1:
        raise ValueError(f"y must have the shape [rows], not {list(y.shape)}")
    if y.dtype.kind not in "biuf":
        raise ValueError(f"with num_classes, y must hold whole numbers, not {y.dtype}")
    with np.errstate(invalid="ignore"):
        return arrays.namespace(y).where(y == y.astype(np.int32), y.astype(np.int32), -1)


def _in_range(codes: AnyArray, weights: AnyArray, count: int) -> tuple[AnyArray, AnyArray]:
    """Padding may have any label. Under a trace, another bad label makes the status INVALID."""
    xp, is_known = arrays.namespace(codes, weights), (codes >= 0) & (codes < count)
    is_bad = ~is_known & (weights != 0)
    if xp is np and is_bad.any():
        raise ValueError(f"with num_classes={count}, labels must be 0 to {count - 1}")
    return xp.where(is_known, codes, 0), xp.where(is_bad, xp.nan, weights)


def _weighted(
    values: AnyArray, count: int, rows: int, sample_weight: Any, class_weight: Any
) -> Targets:
    if values.shape[-1] != rows:
        raise ValueError(f"x has {rows} rows, but y has {values.shape[-1]} labels")
    classes, weights = np.arange(count), inputs.as_weights(sample_weight, rows)
    if values.ndim == 1:
        values, weights = _in_range(values, weights, count)
    totals = objective.class_totals(values, count, weights)
    by_class = labels.class_weights(classes, totals, class_weight)
    xp = arrays.namespace(values, weights, by_class)
    if values.ndim == 1:
        return Targets(classes, values, weights * xp.take(by_class, values))
    values = xp.where(values < 0, xp.nan, values * by_class[:, None])
    mass = values.sum(axis=0)
    return Targets(classes, values / xp.where(mass == 0, 1, mass), weights * mass)
