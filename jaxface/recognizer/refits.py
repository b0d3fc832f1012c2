"""An SVM on all the rows, and on folds of them, from one Gram matrix."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxface import kernels, svm

_USUAL_FITS = 16  # with those that validate

# Training weights [N] -> a model fitted with them, and the rows of zero weight as it takes them.
Refit = Callable[[np.ndarray], tuple[svm.Model, Any]]


def fit_svm(
    rows: np.ndarray, y: np.ndarray, c: Any, kernel: kernels.Kernel, strategy: str
) -> tuple[svm.Model, Refit]:
    prepared = svm.prepare(rows, y, kernel=kernel, strategy=strategy, solves=_USUAL_FITS)
    model = svm.solve(prepared, c)
    return model, functools.partial(svm.solve_fold, prepared, c=c, warm_start=model)
