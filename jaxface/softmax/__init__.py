"""Softmax regression: scikit-learn's multinomial model, or UFLDL's with a reference class.

>>> classifier = fit([[0.0], [1.0], [4.0], [5.0]], [7, 7, 3, 3])
>>> predict(classifier, [[0.5], [6.0]]).tolist()
[7, 3]
"""

from jaxface._host.labels import class_layout
from jaxface.softmax.fitting import fit, path
from jaxface.softmax.losses import gradient, loss
from jaxface.softmax.model import Classifier, Info, from_sklearn
from jaxface.softmax.prediction import logits, predict, predict_proba
from jaxface.status import check

__all__ = [
    "Classifier",
    "Info",
    "check",
    "class_layout",
    "fit",
    "from_sklearn",
    "gradient",
    "logits",
    "loss",
    "path",
    "predict",
    "predict_proba",
]
