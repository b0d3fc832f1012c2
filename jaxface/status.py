"""How a solver ended, and the host-side check of a fitted model."""

import dataclasses
import enum
import warnings
from typing import Any

import jax
import numpy as np


class Status(enum.IntEnum):
    """The values of ``model.info.status``."""

    CONVERGED = 0
    STEP_LIMIT = 1
    PRECISION_LIMIT = 2
    INVALID = 3
    SEPARABLE = 4


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What every solver's info holds."""

    status: Any  # an array of `Status` values

    @property
    def converged(self) -> Any:
        return self.status == Status.CONVERGED.value


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance."""


_EXPLANATIONS = {
    Status.STEP_LIMIT: "reached the step limit; scale the features or lower c",
    Status.PRECISION_LIMIT: (
        "reached the limit of floating-point precision; scale the features, lower c or raise tol"
    ),
    Status.INVALID: (
        "met NaN, overflow, a negative weight, a label out of range, or only one class"
    ),
    Status.SEPARABLE: "had no finite optimum, as the classes are separable; use a finite c",
}


def check(model: Any) -> None:
    """Raises or warns about a model as an eager fit does. Call it after ``jit`` or ``vmap``.

    Args:
        model: Anything with ``info.status``, with any batch dimensions.

    Raises:
        ValueError: If a problem is `INVALID`, or the model is still being traced.
    """
    if isinstance(model.info.status, jax.core.Tracer):
        raise ValueError("call check after jit or vmap has returned; inside, use info.status")
    status = np.asarray(model.info.status)
    if not status.any():
        return
    message = "; ".join(
        f"{count} of {status.size} problems {explanation}"
        for code, explanation in _EXPLANATIONS.items()
        if (count := np.count_nonzero(status == code))
    )
    if (status == Status.INVALID).any():
        raise ValueError(message)
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
