"""The fitted softmax classifier and its predictions."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxface._host import chunks, inputs, labels
from jaxface._math.arrays import AnyArray
from jaxface.status import Outcome


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Info(Outcome):
    """How the fit ended. The objective is the mean loss plus |W|^2 / (2 c N)."""

    steps: Array  # L-BFGS steps, or epochs of minibatches
    objective: Array
    gradient_norm: Array  # the measure that is compared with `tol`
    loss_history: Array  # the objective at the start and after each step; then it stays level


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Classifier:
    """A linear classifier whose logits are x @ weights + bias."""

    classes: AnyArray  # [K] labels
    weights: Array  # [D, K]
    bias: Array  # [K]; hugely negative for a class that had no weight
    info: Info


Parameters = tuple[Array, Array]


def _logits(parameters: Parameters, x: Array) -> Array:
    return x @ parameters[0] + parameters[1]


def _probabilities(parameters: Parameters, x: Array) -> Array:
    return jax.nn.softmax(_logits(parameters, x))


def _winners(parameters: Parameters, x: Array) -> Array:
    return _logits(parameters, x).argmax(axis=1)


def _evaluate(function: Callable[..., Array], classifier: Classifier, x: Any) -> AnyArray:
    features, classes = classifier.weights.shape
    chunk = chunks.rows_per_chunk(4 * (features + 2 * classes), at_least=256)
    x = inputs.as_rows(x, features=features)
    parameters = (classifier.weights, classifier.bias)
    return chunks.map_rows(function, parameters, x, chunk, portable=function is not _probabilities)


def logits(classifier: Classifier, x: Any) -> Array:
    """Returns the logits [N, K] of rows [N, D]."""
    return chunks.to_device(_evaluate(_logits, classifier, x))


def predict_proba(classifier: Classifier, x: Any) -> Array:
    """Returns the probabilities [N, K], in the order of `classifier.classes`."""
    return chunks.to_device(_evaluate(_probabilities, classifier, x))


def predict(classifier: Classifier, x: Any) -> Array:
    """Returns the most probable label [N]."""
    return labels.labels_at(classifier.classes, _evaluate(_winners, classifier, x))
