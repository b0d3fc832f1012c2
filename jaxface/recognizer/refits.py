"""An SVM on all the rows, and on folds of them, from one Gram matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxface import kernels, svm
from jaxface.svm.training import Training

_USUAL_FITS = 16  # with those that validate

# Training weights [N] -> a model fitted with them, and the rows of zero weight as it takes them.
Refit = Callable[[np.ndarray], tuple[svm.Model, Any]]


def fit_svm(
    rows: np.ndarray, y: np.ndarray, c: Any, kernel: kernels.Kernel, strategy: str
) -> tuple[svm.Model, Refit]:
    training = Training.of(rows, y, None, None, strategy, svm.Schedule.default())
    training.use_kernel(kernel, solves=_USUAL_FITS)
    limit = training.limit(c)
    zeros = [np.zeros((len(b.pairs), b.size), np.float32) for b in training.plan.buckets]
    model, starts = training.solve(limit, zeros)
    svm.check(model)

    def refit(mask: np.ndarray) -> tuple[svm.Model, Any]:
        model, _, held_out = training.solve_fold(limit * mask, starts, np.flatnonzero(mask == 0))
        svm.check(model)
        return model, held_out

    return model, refit
