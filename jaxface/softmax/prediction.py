"""A fitted classifier's logits, probabilities and labels."""

from typing import Any

from jax import Array

from jaxface._host import affine, devices, inputs, labels
from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface.softmax.model import Classifier


def _probabilities(logits: AnyArray) -> AnyArray:
    odds = namespace(logits).exp(logits - portable.stop_gradient(logits.max(axis=1, keepdims=True)))
    return odds / odds.sum(axis=1, keepdims=True)


def _winners(logits: AnyArray) -> AnyArray:
    return logits.argmax(axis=1)


def _evaluate(classifier: Classifier, x: Any, **options: Any) -> AnyArray:
    if classifier.weights.ndim != 2:
        raise ValueError("this is a batch of classifiers; use jax.vmap over the prediction too")
    x = inputs.as_rows(x, features=len(classifier.weights), convert=False)
    return affine.apply(x, classifier.weights, shift=classifier.bias, **options)


def logits(classifier: Classifier, x: Any) -> Array:
    """Returns the logits [N, K] of rows [N, D]."""
    return devices.to_device(_evaluate(classifier, x))


def predict_proba(classifier: Classifier, x: Any) -> Array:
    """Returns the probabilities [N, K], in the order of `classifier.classes`."""
    return devices.to_device(_evaluate(classifier, x, finish=_probabilities))


def predict(classifier: Classifier, x: Any) -> Array:
    """Returns the most probable label [N]."""
    return labels.labels_at(classifier.classes, _evaluate(classifier, x, finish=_winners))
