"""Fitted SVMs. They keep their rows centred, and report them in the user's coordinates."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxface import kernels
from jaxface._math.arrays import AnyArray, namespace
from jaxface.svm import margins
from jaxface.svm.dual.problem import Info

_STATIC = {"static": True}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Machine:
    """What every SVM holds: P margins, each a weighted sum of kernel values plus a bias.

    The S stored rows include every support vector, once. After a traced fit they also include the
    rows that support nothing, whose coefficients are zero, and padding.
    """

    kernel: kernels.Kernel  # with gamma filled in
    offset: AnyArray  # [D] subtracted from every row before the kernel sees it, to save digits
    support: AnyArray  # [S] index in the training rows; -1 for padding
    centred_vectors: AnyArray  # [S, D] less the offset; [S, 0] for a precomputed kernel
    dual_coef: AnyArray  # signs * alpha [P, S]; one-vs-one, [K - 1, S] as in LIBSVM
    centred_bias: AnyArray  # [P] for rows less the offset
    weights: AnyArray | None = None  # [P, D] for a linear kernel, if smaller or more accurate
    info: Info  # each [P]
    # Whether float32 would give wrong margins, so that the arrays are NumPy's float64.
    needs_float64: bool = dataclasses.field(default=False, metadata=_STATIC)

    @property
    def is_one_vs_one(self) -> bool:
        return False

    @property
    def support_vectors(self) -> AnyArray:
        """The stored rows [S, D], as they were given to the fit."""
        if isinstance(self.kernel, kernels.Precomputed):
            return self.centred_vectors
        return self.centred_vectors + self.offset[..., None, :]

    @property
    def bias(self) -> AnyArray:
        """The intercepts [P] that go with `support_vectors`, and with `linear_weights`."""
        if not isinstance(self.kernel, kernels.Linear):
            return self.centred_bias
        return self.centred_bias - (linear_weights(self) * self.offset[..., None, :]).sum(axis=-1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Model(Machine):
    """A classifier. P is K(K-1)/2 one-vs-one, and K one-vs-rest. Its rows are sorted by class."""

    classes: AnyArray  # [K] labels
    present: AnyArray  # [K] whether the class had any weight
    support_counts: AnyArray  # [K] stored rows in each class
    # If fitted with `probability`, slope * margin + intercept is a problem's log odds.
    slope: AnyArray | None = None  # [P]
    intercept: AnyArray | None = None  # [P]
    strategy: str = dataclasses.field(metadata=_STATIC)
    groups: tuple[tuple[int, int], ...] = dataclasses.field(metadata=_STATIC)  # see `size_groups`
    # How the odds become probabilities; one of `votes.COUPLINGS`.
    coupling: str = dataclasses.field(default="price", metadata=_STATIC)

    @property
    def is_one_vs_one(self) -> bool:
        return self.strategy == "ovo"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Regressor(Machine):
    """An epsilon-SVR for each of P targets."""

    has_target_axis: bool = dataclasses.field(default=False, metadata=_STATIC)  # y was [N, P]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class OneClass(Machine):
    """A one-class SVM, whose one margin is negative for outliers."""


def linear_weights(model: Machine, memory_budget: int | None = None) -> AnyArray:
    """Returns a linear model's weights [P, D]: its margins are x @ weights.T + model.bias."""
    del memory_budget  # The weights themselves are the largest array made.
    if not isinstance(model.kernel, kernels.Linear):
        raise ValueError("only a model with a linear kernel has weights")
    if model.weights is not None:
        return model.weights
    if model.centred_bias.ndim > 1:
        return jax.vmap(linear_weights)(model)
    return margins.weights_of(model) if namespace(model) is np else _traced_weights(model)


_traced_weights = jax.jit(margins.weights_of)


def from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a stored `Model`, whose one slope kept the vote's winner the most probable class."""
    renamed = {"support_vectors": "centred_vectors", "bias": "centred_bias"}
    fields = {renamed.get(name, name): value for name, value in fields.items()}
    if fields["slope"] is None:
        return fields
    zeros = np.zeros_like(fields["centred_bias"])
    return fields | {"slope": fields["slope"] + zeros, "intercept": zeros, "coupling": "vote"}
