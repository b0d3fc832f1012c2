"""Principal component analysis, with scikit-learn's answers and signs.

>>> basis = fit([[0.0, 0.0], [1.0, 1.0], [2.0, 2.0]], 1)
>>> [round(float(value), 4) for value in transform(basis, [[3.0, 3.0]])[0]]
[2.8284]
"""

from jaxface.pca.basis import Basis, Info, from_sklearn, truncate
from jaxface.pca.fitting import METHODS, fit
from jaxface.pca.projection import inverse_transform, transform
from jaxface.status import check

__all__ = [
    "METHODS",
    "Basis",
    "Info",
    "check",
    "fit",
    "from_sklearn",
    "inverse_transform",
    "transform",
    "truncate",
]
