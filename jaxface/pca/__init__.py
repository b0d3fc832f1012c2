"""Principal component analysis, with scikit-learn's answers and signs.

>>> basis = fit([[0.0, 0.0], [1.0, 1.0], [2.0, 2.0]], 1)
>>> [round(float(value), 4) for value in transform(basis, [[3.0, 3.0]])[0]]
[2.8284]
"""

from jaxface.pca.fitting import METHODS, Basis, fit, inverse_transform, transform, truncate

__all__ = ["METHODS", "Basis", "fit", "inverse_transform", "transform", "truncate"]
