"""The fitted softmax classifier."""

import dataclasses

import jax

from jaxface._math.arrays import AnyArray
from jaxface.status import Outcome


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
