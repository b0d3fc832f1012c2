"""Margins, scores, labels, values and probabilities for new rows, in bounded memory."""

from typing import Any

import numpy as np
from jax import Array

from jaxface._host import devices, labels
from jaxface._math.arrays import namespace, working_dtype
from jaxface.svm import votes
from jaxface.svm._backend.evaluation import evaluate
from jaxface.svm.model import Machine, Model, OneClass, Regressor


def _classifier(model: Machine) -> Model:
    if not isinstance(model, Model):
        raise ValueError(f"this takes a classifier from svm.fit, not a {type(model).__name__}")
    return model


def pairwise_decision(model: Machine, x: Any, *, memory_budget: int | None = None) -> Array:
    """Returns the margins [N, P] of (0, 1), (0, 2), ..., (1, 2), ...; positive is the first class.

    For a one-vs-rest model, they are the margins [N, K] of each class against the rest.
    """
    return devices.to_device(evaluate(votes.pairwise, model, x, budget=memory_budget))


def scores(model: Model | OneClass, x: Any, *, memory_budget: int | None = None) -> Array:
    """Returns scores [N, K]: votes with ties broken by summed margins, or one-vs-rest margins.

    For a one-class model they are its margins [N], which are negative for outliers.
    """
    if isinstance(model, OneClass):
        return devices.to_device(evaluate(votes.pairwise, model, x, budget=memory_budget)[:, 0])
    return devices.to_device(evaluate(votes.scores, _classifier(model), x, budget=memory_budget))


def predict(model: Machine, x: Any, *, memory_budget: int | None = None) -> Array:
    """Returns the label [N] of each row's highest score.

    A one-class model gives +1, or -1 for an outlier. A regressor gives values in the shape of its
    targets, and in NumPy's float64 if float32 could not hold them.
    """
    if isinstance(model, Model):
        return labels.labels_at(
            model.classes, evaluate(votes.winners, model, x, budget=memory_budget)
        )
    values = evaluate(votes.pairwise, model, x, budget=memory_budget)
    if not isinstance(model, Regressor):
        return devices.to_device(namespace(values).where(values[:, 0] >= 0, 1, -1))
    values = values if model.has_target_axis else values[:, 0]
    is_wide = isinstance(values, np.ndarray) and values.dtype != working_dtype(values)
    return values if is_wide else devices.to_device(values)


def predict_with_margin(
    model: Model, x: Any, *, memory_budget: int | None = None
) -> tuple[Array, Array]:
    """Returns `predict`'s labels [N], and their margins [N] over the rest or the closest rival."""
    both = evaluate(votes.winners_and_margins, _classifier(model), x, budget=memory_budget)
    codes, margins = both[:, 0].astype(np.int32), both[:, 1]
    return labels.labels_at(model.classes, codes), devices.to_device(margins)


def predict_proba(model: Model, x: Any, *, memory_budget: int | None = None) -> Array:
    """Returns probabilities [N, K]. The most probable class need not be the vote's winner."""
    if _classifier(model).slope is None:
        raise ValueError("this model has no probabilities; fit it with probability=True")
    coupling = votes.COUPLINGS[model.coupling]
    return devices.to_device(evaluate(coupling, model, x, budget=memory_budget))
