"""Models that LIBSVM or scikit-learn fitted, as pytrees that run under jit, vmap and grad."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxface import kernels
from jaxface._host import labels, precision
from jaxface._math import arrays
from jaxface.svm import margins
from jaxface.svm._backend import driver, sorted_rows
from jaxface.svm.dual import problem as duals
from jaxface.svm.families import all_pairs, pair_number
from jaxface.svm.model import Machine, Model, OneClass, Regressor, linear_weights

_KINDS: dict[str, type] = {
    "c_svc": Model,
    "nu_svc": Model,
    "epsilon_svr": Regressor,
    "nu_svr": Regressor,
    "one_class": OneClass,
}
_MOST_WEIGHTS = 2**27


class LibsvmModel(NamedTuple):
    """A model as LIBSVM holds it, in float64. The last four fields are a classifier's."""

    svm_type: str
    kernel: kernels.Kernel
    features: int  # or for a precomputed kernel, the training rows
    support: np.ndarray  # [S] index in the training rows
    vectors: np.ndarray  # [S, D], or [S, 0] for a precomputed kernel
    coef: np.ndarray  # [K - 1, S], or [1, S]
    rho: np.ndarray  # [P] each margin's bias, negated
    label: Any = None  # [K] in any order, which the other fields follow
    nr_sv: Any = None  # [K]
    prob_a: Any = None  # [P] the first class's probability is 1 / (1 + exp(a * margin + b))
    prob_b: Any = None  # [P]


def _in_label_order(parts: LibsvmModel) -> LibsvmModel:
    order, classes = np.argsort(parts.label), len(parts.label)
    rank = np.argsort(order)
    was = np.repeat(np.arange(classes), parts.nr_sv)
    rows = np.argsort(rank[was], kind="stable")
    own, line = was[rows], np.arange(classes - 1)[:, None]
    rival = order[line + (line >= rank[own])]
    turned = np.where((own < rival) == (rank[own] < rank[rival]), 1, -1)
    coef = turned * parts.coef[rival - (rival > own), rows]
    first, second = order[all_pairs(classes)].T
    pair = pair_number(np.minimum(first, second), np.maximum(first, second), classes)
    sign = np.sign(second - first)
    if parts.prob_a is not None:
        parts = parts._replace(prob_a=parts.prob_a[pair], prob_b=sign * parts.prob_b[pair])
    parts = parts._replace(support=parts.support[rows], vectors=parts.vectors[rows], coef=coef)
    return parts._replace(
        rho=sign * parts.rho[pair], label=parts.label[order], nr_sv=parts.nr_sv[order]
    )


def _classifier_fields(parts: LibsvmModel) -> dict[str, Any]:
    counts = parts.nr_sv.astype(np.int32)
    fields = {"classes": labels.safe_from_jit(parts.label), "present": np.ones(len(counts), bool)}
    fields |= {"support_counts": counts}
    if parts.prob_a is not None:
        fields |= {"slope": -parts.prob_a, "intercept": -parts.prob_b}
    return fields | {"strategy": "ovo", "groups": margins.size_groups(counts), "coupling": "libsvm"}


def from_libsvm(parts: LibsvmModel) -> Any:
    """Returns the model centred, and in JAX's precision unless its margins would suffer."""
    if parts.svm_type not in _KINDS:
        raise ValueError(f"svm_type must be one of {list(_KINDS)}, not {parts.svm_type!r}")
    kind, fields = _KINDS[parts.svm_type], {}
    if kind is Model:
        fields = _classifier_fields(parts := _in_label_order(parts))
    unknown, zeros = np.full(len(parts.rho), np.nan), np.zeros(len(parts.rho), np.int32)
    model: Machine = kind(
        kernel=parts.kernel,
        offset=np.zeros(parts.features, np.float32),
        support=parts.support.astype(np.int32),
        centred_vectors=parts.vectors,
        dual_coef=parts.coef,
        centred_bias=-parts.rho,
        info=duals.Info(zeros.astype(np.int8), unknown, zeros, unknown),
        **fields,
    )
    dtype, is_linear = arrays.working_dtype(parts.coef), isinstance(parts.kernel, kernels.Linear)
    if is_linear and len(parts.rho) * parts.features <= _MOST_WEIGHTS:
        model = dataclasses.replace(model, weights=linear_weights(model))
    if len(parts.vectors) and (model.weights is not None or isinstance(parts.kernel, kernels.RBF)):
        offset = sorted_rows.offset_of(parts.vectors, None, dtype)
        bias = model.centred_bias + (0 if model.weights is None else model.weights @ offset)
        vectors = parts.vectors - offset
        model = dataclasses.replace(
            model, offset=offset, centred_vectors=vectors, centred_bias=bias
        )
    if dtype == np.float64:
        return model
    is_given = isinstance(parts.kernel, kernels.Precomputed)
    scale = (
        np.ones(len(parts.vectors))
        if is_given
        else model.kernel.rounding_scale(model.centred_vectors)
    )
    rounding = duals.rounding_error(scale, duals.mass_of(scale, parts.coef).max()).max(initial=0)
    return driver.narrowed(model, rounding, dtype, model.centred_vectors)


def to_libsvm(model: Machine) -> LibsvmModel:
    """Returns a one-vs-one classifier, a regressor of one target or a one-class SVM."""
    if isinstance(model.kernel, kernels.JaxFunction | kernels.NumpyFunction):
        raise ValueError("LIBSVM has no kernels that are functions")
    if model.centred_bias.ndim != 1 or not (model.is_one_vs_one or len(model.centred_bias) == 1):
        raise ValueError("a LIBSVM model is one model, either one-vs-one or with a single margin")
    model = precision.to_numpy(model, np.float64)
    used = np.flatnonzero(model.dual_coef.any(axis=0))
    kind = next(name for name, kind in _KINDS.items() if isinstance(model, kind))
    stored = model.support[used], model.support_vectors[used], model.dual_coef[:, used]
    parts = LibsvmModel(kind, model.kernel, len(model.offset), *stored, -model.bias)
    if isinstance(model, Model):
        counts = np.diff(np.searchsorted(used, model.support_counts.cumsum()), prepend=0)
        parts = parts._replace(label=np.asarray(model.classes), nr_sv=counts)
        if model.slope is not None and model.intercept is not None:
            parts = parts._replace(prob_a=-model.slope, prob_b=-model.intercept)
    if isinstance(model.kernel, kernels.Linear) and not _vectors_give_weights(model):
        return _with_weights_as_vectors(parts, linear_weights(model))
    return parts


def _vectors_give_weights(model: Machine) -> bool:
    """Far from the origin, or on unscaled features, rounded coefficients may not."""
    vectors = model.support_vectors
    plain = dataclasses.replace(model, weights=None, centred_vectors=vectors)
    errors = abs(linear_weights(plain) - linear_weights(model)) @ abs(vectors).max(
        axis=0, initial=0
    )
    return len(vectors) > 0 and errors.max() < 1e-3


def _with_weights_as_vectors(parts: LibsvmModel, weights: np.ndarray) -> LibsvmModel:
    """Gives each margin one vector, its weights, which belongs to the first class of its pair."""
    coef, numbers = np.zeros((len(parts.coef), len(weights))), np.arange(len(weights))
    coef[all_pairs(len(coef) + 1)[:, 1] - 1, numbers] = 1
    counts = None if parts.nr_sv is None else np.arange(len(parts.nr_sv))[::-1]
    return parts._replace(support=numbers, vectors=weights, coef=coef, nr_sv=counts)


def from_sklearn(estimator: Any) -> Any:
    """Returns a fitted scikit-learn `SVC`, `SVR` or `OneClassSVM`, or a nu variant, as our model.

    Labels that are not integers become their positions in `classes_`. The `info` is not known.
    """
    if not hasattr(estimator, "_impl") or not hasattr(estimator, "dual_coef_"):
        raise ValueError(
            f"it takes a fitted scikit-learn SVC, SVR or OneClassSVM, not {estimator!r}"
        )
    if callable(estimator.kernel):
        raise ValueError("an estimator whose kernel is a function keeps no support vectors")
    shape = {"degree": estimator.degree, "coef0": np.float64(estimator.coef0)}
    kernel = kernels.by_name(estimator.kernel, gamma=np.float64(estimator._gamma), **shape)
    vectors, coef = (
        np.array(a.toarray() if hasattr(a, "toarray") else a, float)
        for a in (estimator.support_vectors_, estimator.dual_coef_)
    )
    vectors = vectors if estimator.kernel != "precomputed" else np.zeros((coef.shape[1], 0))
    stored = estimator.shape_fit_[1], estimator.support_, vectors, coef, -estimator.intercept_
    parts = LibsvmModel(estimator._impl, kernel, *stored)
    if hasattr(estimator, "classes_"):
        label = estimator.classes_
        is_whole = label.dtype.kind in "iub" or (label.dtype.kind == "f" and not (label % 1).any())
        label = label.astype(np.int64) if is_whole else np.arange(len(label))
        parts = parts._replace(label=label, nr_sv=estimator.n_support_)
        if len(label) == 2:  # scikit-learn turns the margin around, to favour the second class.
            parts = parts._replace(coef=-parts.coef, rho=-parts.rho)
        if len(estimator._probA):
            parts = parts._replace(prob_a=estimator._probA, prob_b=estimator._probB)
    return from_libsvm(parts)
