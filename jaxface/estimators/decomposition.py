"""scikit-learn's PCA."""

from typing import Any, Self

import numpy as np
from scipy.special import gammaln
from sklearn import decomposition
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from jaxface import pca
from jaxface._host import inputs
from jaxface.estimators import base
from jaxface.pca import projection
from jaxface.pca.basis import freedom


class PCA(base.Estimator, decomposition.PCA):
    """`pca.fit` with the parameters, attributes and methods of `sklearn.decomposition.PCA`.

    Every `svd_solver` gives the exact answer by the cheapest method, so the options that steer
    scikit-learn's solvers have no effect. Edits to the fitted attributes change the model.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._validate_params()
        X = self._validated(X)
        weights = inputs.as_weights(base.row_weights(sample_weight, len(X)), len(X))
        wanted, most, dtype = self.n_components, min(X.shape), base.output_type(X)
        if wanted == "mle" and len(X) < X.shape[1]:
            raise ValueError("n_components='mle' is only supported if n_samples >= n_features")
        if isinstance(wanted, int | np.integer) and wanted > most:
            raise ValueError(
                f"n_components={wanted} must be between 0 and min(n_samples, n_features)={most}"
            )
        if wanted is None and self.svd_solver == "arpack":
            wanted = most - 1
        with base.fitting(X), base.float64_if(X.dtype == np.float64):
            basis = pca.fit(
                X, None if wanted == "mle" else 1 if wanted == 0 else wanted, sample_weight=weights
            )
        variances = np.array(basis.explained_variance, dtype)
        count = 0 if wanted == 0 else len(variances)
        if wanted == "mle":
            count = _likeliest_rank(variances.astype(float), weights.sum(dtype=float))
        total = float(basis.total_variance)
        self.mean_ = np.array(base.at_least(dtype, basis.mean))
        self.components_ = np.array(basis.components, dtype)[:count]
        self.explained_variance_ = variances = variances[:count]
        self.explained_variance_ratio_ = variances / (total or 1)
        self.singular_values_ = np.sqrt(variances * float(freedom(weights.sum(dtype=float))))
        self.n_samples_, self.n_components_ = len(X), count
        left = max(total - variances.sum(dtype=float), 0)
        self.noise_variance_ = dtype.type(left / (most - count) if count < most else 0)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @property
    def basis_(self) -> pca.Basis:
        """The `pca.Basis` of the fitted attributes."""
        check_is_fitted(self)
        return pca.from_sklearn(self)

    def _mapped(self, function: Any, X: np.ndarray) -> np.ndarray:
        dtype = base.output_type(X)
        leaves = (self.mean_, self.components_, self.explained_variance_)
        mean, components, variances = (base.at_least(dtype, leaf) for leaf in leaves)
        basis = pca.Basis(mean, components, variances, variances.sum(), self.whiten)
        return np.require(function(basis, X), dtype, "W")

    def transform(self, X: Any) -> np.ndarray:
        return self._mapped(projection.coordinates, self._rows(X))

    def inverse_transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._mapped(projection.reconstruction, check_array(X, ensure_min_features=0))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.array_api_support = False
        return tags


def _likeliest_rank(variances: np.ndarray, rows: float) -> int:
    """Returns the rank with the greatest evidence, by Minka's Laplace approximation (2000)."""
    features, evidence = len(variances), np.full(len(variances), -np.inf)
    for rank in range(1, min(features, int(np.sum(variances > 1e-15)) + 1)):
        kept, noise = variances[:rank], max(variances[rank:].mean(), 1e-15)
        halves = (features - np.arange(rank)) / 2
        prior = np.sum(gammaln(halves) - halves * np.log(np.pi) - np.log(2))
        likelihood = -rows / 2 * (np.log(kept).sum() + (features - rank) * np.log(noise))
        modelled = np.r_[kept, np.full(features - rank, noise)]
        i, j = np.triu_indices(rank, 1, features)
        with np.errstate(divide="ignore", invalid="ignore"):
            curvatures = rows * (variances[i] - variances[j]) * (1 / modelled[j] - 1 / modelled[i])
            volume = (len(i) + rank) * np.log(2 * np.pi) - np.log(curvatures).sum()
        evidence[rank] = prior + likelihood + (volume - rank * np.log(rows)) / 2
    return int(np.nanargmax(evidence))
