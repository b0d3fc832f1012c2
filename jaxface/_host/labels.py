"""Integer labels as a pytree with static class sizes, and the weights of classes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxface._host import devices, inputs
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClassLayout:
    """Stands in for labels where they would be traced.

    Layouts with equal `counts` share a compiled program and can be stacked for ``vmap``.
    """

    classes: AnyArray  # [K] the distinct labels, ascending
    codes: AnyArray  # [N] each row's index into `classes`
    order: AnyArray  # [N] the rows, sorted by class
    counts: tuple[int, ...] = dataclasses.field(metadata={"static": True})  # rows a class


@jax.tree_util.register_pytree_node_class
class _WideLabels(np.ndarray):
    """Labels beyond 32 bits. As a pytree they are static, since jit would cut a leaf short."""

    def tree_flatten(self) -> tuple[tuple[()], tuple[bytes, np.dtype]]:
        return (), (self.tobytes(), self.dtype)

    @classmethod
    def tree_unflatten(cls, static: tuple[bytes, np.dtype], leaves: Any) -> np.ndarray:
        return np.frombuffer(*static).view(cls)


def _fit_jax(values: np.ndarray) -> bool:
    dtype = arrays.working_dtype(values)
    return dtype == values.dtype or bool((values.astype(dtype) == values).all())


def safe_from_jit(values: np.ndarray) -> np.ndarray:
    """Returns an array that keeps its values on its way into jit, if it is a vector of integers."""
    is_wide = values.ndim == 1 and values.dtype.kind in "iu" and not _fit_jax(values)
    return values.view(_WideLabels) if is_wide else values


def class_layout(y: Any) -> ClassLayout:
    """Returns the layout of concrete integer labels [N].

    >>> class_layout([7, 100, 3, 7]).counts
    (1, 2, 1)
    """
    if isinstance(y, ClassLayout):
        return y
    if inputs.is_traced(y):
        raise ValueError(
            "the labels are traced, but the classes' sizes set array shapes. Make the labels "
            "outside jit or vmap, or pass svm.class_layout(y) as an argument in their place"
        )
    y = inputs.to_host(y, "y")
    if y.ndim != 1:
        raise ValueError(f"y must have the shape [rows], not {list(y.shape)}")
    if y.dtype.kind == "f" and np.isfinite(y).all() and (y == np.round(y)).all():
        y = y.astype(np.int64)
    if y.dtype.kind not in "iub":
        raise ValueError(
            f"y must hold integer labels with no NaN, not {y.dtype}; "
            "jaxface.estimators and jaxface.recognizer take names"
        )
    classes, codes, counts = _distinct(y)
    if len(classes) < 2:
        raise ValueError(f"y must hold at least two classes, not {len(classes)} class")
    order = np.argsort(codes.astype(np.min_scalar_type(len(classes))), kind="stable")
    return ClassLayout(
        safe_from_jit(classes),
        codes.astype(np.int32),
        order.astype(np.int32),
        tuple(counts.tolist()),
    )


def _distinct(y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the labels, the rows' codes and the counts. Small labels are counted, not sorted."""
    if y.dtype.kind == "b" or not (len(y) and 0 <= y.min() <= y.max() < len(y)):
        return np.unique(y, return_inverse=True, return_counts=True)
    counts = np.bincount(y.astype(np.intp, copy=False))
    codes = (np.cumsum(counts > 0) - 1)[y]
    return np.flatnonzero(counts).astype(y.dtype), codes, counts[counts > 0]


def weighted_layout(
    y: Any, rows: int, sample_weight: Any, class_weight: Any
) -> tuple[ClassLayout, AnyArray, AnyArray]:
    """Checks a classifier's labels and weights.

    Args:
        y: Labels [N], or their layout.
        rows: N.
        sample_weight: None or [N].
        class_weight: None, "balanced", a mapping from label to weight, or [K].

    Returns:
        The layout, the rows' weights [N] and the classes' weights [K].
    """
    layout = class_layout(y)
    if layout.codes.shape != (rows,):
        raise ValueError(f"x has {rows} rows, but y has {layout.codes.shape[0]} labels")
    sample_weight = inputs.as_weights(sample_weight, rows)
    totals = _class_totals(layout, sample_weight)
    return layout, sample_weight, class_weights(layout.classes, totals, class_weight)


def class_weights(classes: AnyArray, totals: AnyArray, class_weight: Any) -> AnyArray:
    """Returns the checked weights [K] of classes whose rows' weights sum to `totals`."""
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise ValueError(f"the only named class_weight is 'balanced', not {class_weight!r}")
        class_weight = _balanced(totals)
    elif hasattr(class_weight, "items"):  # A mapping, or a pandas Series.
        class_weight = _by_label(classes, dict(class_weight.items()))
    class_weight = inputs.as_weights(class_weight, len(classes), "class_weight")
    on_host = isinstance(totals, np.ndarray) and isinstance(class_weight, np.ndarray)
    if on_host and np.count_nonzero(totals * class_weight) < 2:
        raise ValueError("at least two classes must have rows of positive weight, not 1 class")
    return class_weight


def _class_totals(layout: ClassLayout, sample_weight: AnyArray) -> AnyArray:
    if not inputs.is_traced(layout.codes, sample_weight):
        return np.bincount(layout.codes, sample_weight)
    members = layout.codes == jnp.arange(len(layout.counts))[:, None]
    return jnp.sum(members * sample_weight, axis=1)


def _balanced(totals: AnyArray) -> AnyArray:
    present = totals > 0
    return present * totals.sum() / (present.sum() * (totals + ~present))


def _by_label(classes: AnyArray, weights: Mapping[Any, Any]) -> AnyArray:
    if not inputs.is_traced(classes):
        classes = np.asarray(classes)
        if unknown := set(weights) - set(classes.tolist()):
            raise ValueError(f"class_weight names labels that are not in y: {list(unknown)}")
    xp: Any = jnp if inputs.is_traced(classes, list(weights.values())) else np
    by_class = xp.ones(len(classes))
    for label, weight in weights.items():
        by_class = xp.where(classes == label, weight, by_class)
    return by_class


def labels_at(classes: AnyArray, codes: AnyArray) -> AnyArray:
    """Returns `classes[codes]`, in NumPy if JAX's integers are too narrow for the labels."""
    if inputs.is_traced(classes):
        return classes[codes]
    classes = np.asarray(classes)
    narrowed, fits = classes.astype(arrays.working_dtype(classes)), _fit_jax(classes)
    if fits and isinstance(codes, np.ndarray):
        return devices.to_device(narrowed[codes])
    if fits:
        return jnp.asarray(narrowed)[codes]
    if inputs.is_traced(codes) or inputs.is_sharded(codes):
        raise ValueError("labels beyond 32 bits need jax_enable_x64 under jit or on sharded rows")
    return classes[np.asarray(codes)]
