"""Multiclass support vector machines that give LIBSVM's answers.

>>> model = fit([[0.0], [1.0], [4.0], [5.0]], [7, 7, 3, 3])
>>> predict(model, [[0.5], [6.0]]).tolist()
[7, 3]
"""

from jaxface._host.labels import ClassLayout, class_layout
from jaxface.status import check
from jaxface.svm.dual import DualSolution, Info
from jaxface.svm.fitting import fit, solve_dual
from jaxface.svm.margins import linear_weights
from jaxface.svm.model import Model
from jaxface.svm.prediction import (
    pairwise_decision,
    predict,
    predict_proba,
    predict_with_margin,
    scores,
)
from jaxface.svm.schedule import Schedule

__all__ = [
    "ClassLayout",
    "DualSolution",
    "Info",
    "Model",
    "Schedule",
    "check",
    "class_layout",
    "fit",
    "linear_weights",
    "pairwise_decision",
    "predict",
    "predict_proba",
    "predict_with_margin",
    "scores",
    "solve_dual",
]
