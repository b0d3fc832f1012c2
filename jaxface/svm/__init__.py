"""Support vector machines that give LIBSVM's answers: classifiers, regressors and one-class SVMs.

>>> model = fit([[0.0], [1.0], [4.0], [5.0]], [7, 7, 3, 3])
>>> predict(model, [[0.5], [6.0]]).tolist()
[7, 3]
"""

from jaxface._host.labels import ClassLayout, class_layout
from jaxface.status import check
from jaxface.svm._backend.schedule import Schedule
from jaxface.svm.conversion import from_sklearn
from jaxface.svm.dual.problem import DualSolution, Info
from jaxface.svm.fitting import fit, solve_dual
from jaxface.svm.model import Model, OneClass, Regressor, linear_weights
from jaxface.svm.prediction import (
    pairwise_decision,
    predict,
    predict_proba,
    predict_with_margin,
    scores,
)
from jaxface.svm.regression import fit_one_class, fit_regression
from jaxface.svm.solving import Prepared, cross_validate, prepare, solve, solve_fold

__all__ = [
    "ClassLayout",
    "DualSolution",
    "Info",
    "Model",
    "OneClass",
    "Prepared",
    "Regressor",
    "Schedule",
    "check",
    "class_layout",
    "cross_validate",
    "fit",
    "fit_one_class",
    "fit_regression",
    "from_sklearn",
    "linear_weights",
    "pairwise_decision",
    "predict",
    "predict_proba",
    "predict_with_margin",
    "prepare",
    "scores",
    "solve",
    "solve_dual",
    "solve_fold",
]
