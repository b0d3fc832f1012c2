"""The fitted softmax classifier."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxface._math.arrays import AnyArray
from jaxface.status import Outcome, Status


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Info(Outcome):
    """How the fit ended. The objective is the mean loss plus |W|^2 / (2 c N)."""

    steps: AnyArray  # L-BFGS steps, or epochs of minibatches
    objective: AnyArray
    gradient_norm: AnyArray  # the measure that is compared with `tol`
    loss_history: AnyArray  # the objective at the start and after each step; then it stays level


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Classifier:
    """A linear classifier whose logits are x @ weights + bias.

    Where float32 would blur the logits, as with timestamps, an eager fit leaves the weights and
    the bias in NumPy's float64.
    """

    classes: AnyArray  # [K] labels
    weights: AnyArray  # [D, K]
    bias: AnyArray  # [K]; hugely negative for a class that had no weight
    info: Info


Parameters = tuple[AnyArray, AnyArray]  # the weights [D, K] and the bias [K]


def from_sklearn(fitted: Any) -> Classifier:
    """Returns the classifier of a fitted `LogisticRegression`, scikit-learn's or ours.

    Labels that are not integers become 0..K-1, in the order of its `classes_`. The info has its
    steps, and NaN for what it does not record.
    """
    if not all(hasattr(fitted, name) for name in ("coef_", "classes_", "predict_log_proba")):
        raise ValueError(f"expected a fitted LogisticRegression, not {fitted!r}")
    if getattr(fitted, "multi_class", None) == "ovr" and len(fitted.classes_) > 2:
        raise ValueError("a one-vs-rest LogisticRegression is not a softmax model")
    weights = np.array(fitted.coef_).T
    bias = np.array(np.broadcast_to(fitted.intercept_, weights.shape[1]), weights.dtype)
    if len(bias) == 1:  # The second class becomes the reference class.
        weights, bias = np.pad(-weights, ((0, 0), (0, 1))), np.pad(-bias, (0, 1))
    classes = fitted.classes_ if fitted.classes_.dtype.kind in "biu" else np.arange(len(bias))
    unknown = np.full(1, np.nan, weights.dtype)
    steps = np.int32(np.max(getattr(fitted, "n_iter_", 0)))
    info = Info(np.int8(Status.CONVERGED), steps, unknown[0], unknown[0], unknown)
    return Classifier(classes, weights, bias, info)
