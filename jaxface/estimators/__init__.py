"""scikit-learn's estimators over the functions of this package. They need the `sklearn` extra."""

import importlib.util

if importlib.util.find_spec("sklearn") is None:
    raise ModuleNotFoundError("jaxface.estimators needs: pip install scikit-learn", name="sklearn")

from jaxface.estimators.decomposition import PCA
from jaxface.estimators.linear_model import LogisticRegression, SoftmaxRegression
from jaxface.estimators.svm import SVC, SVR, OneClassSVM

__all__ = ["PCA", "SVC", "SVR", "LogisticRegression", "OneClassSVM", "SoftmaxRegression"]
