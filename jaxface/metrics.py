"""Measures of a classifier, on the host."""

from typing import Any

import numpy as np


def accuracy(truth: Any, predicted: Any) -> float:
    """Returns the share of equal labels."""
    truth, predicted = np.asarray(truth), np.asarray(predicted)
    if truth.shape != predicted.shape or not truth.size:
        raise ValueError(f"cannot compare labels of the shapes {truth.shape} and {predicted.shape}")
    return float(np.mean(truth == predicted))


def confusion_matrix(truth: Any, predicted: Any, classes: int) -> np.ndarray:
    """Returns counts [K, K], a row for each true class, from labels in 0..K-1.

    >>> confusion_matrix([0, 0, 1], [0, 1, 1], 2).tolist()
    [[1, 1], [0, 1]]
    """
    cells = np.ravel_multi_index(
        (np.asarray(truth, int), np.asarray(predicted, int)), (classes,) * 2
    )
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def precision_and_recall(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each class's precision and recall [K]; NaN where there is nothing to divide by."""
    with np.errstate(invalid="ignore"):
        return np.diag(confusion) / confusion.sum(axis=0), np.diag(confusion) / confusion.sum(
            axis=1
        )
