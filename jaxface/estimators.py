"""scikit-learn estimators over the functions of this package. They need the `sklearn` extra."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_array, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxface import kernels, pca, softmax, svm
from jaxface._host import inputs

_FLOATS = [np.float32, np.float64]


def _rows(estimator: BaseEstimator, X: Any) -> np.ndarray:
    check_is_fitted(estimator)
    return validate_data(estimator, X, dtype=_FLOATS, reset=False, ensure_all_finite=False)


class _Classifier(ClassifierMixin, BaseEstimator):
    class_weight: Any

    def _encode(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        """Returns the rows, the labels as 0..K-1, and `class_weight` in those terms."""
        X, y = validate_data(self, X, y, dtype=_FLOATS, ensure_all_finite=False)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if not isinstance(self.class_weight, dict):
            return X, codes, self.class_weight
        names = self.classes_.tolist()
        # As in scikit-learn, a fold may lack a class, provided that every class it has is named.
        if set(self.class_weight) - set(names) and set(names) - set(self.class_weight):
            raise ValueError(
                f"class_weight has labels that are not in y: {list(self.class_weight)}"
            )
        return X, codes, [self.class_weight.get(name, 1.0) for name in names]


class SVC(_Classifier):
    """`svm.fit` with the parameters of `sklearn.svm.SVC(break_ties=True)`.

    `strategy="ovr"` trains one-vs-rest. The fitted `svm.Model` is `model_`.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        probability: bool = False,
        tol: float = 1e-3,
        class_weight: Any = None,
        verbose: bool = False,
        decision_function_shape: str = "ovr",
        strategy: str = "ovo",
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.probability = probability
        self.tol = tol
        self.class_weight = class_weight
        self.verbose = verbose
        self.decision_function_shape = decision_function_shape
        self.strategy = strategy

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _kernel(self) -> Any:
        gamma = {"scale": None, "auto": 1 / self.n_features_in_}.get(self.gamma, self.gamma)  # type: ignore[arg-type]
        if not isinstance(self.kernel, str):
            return self.kernel
        return kernels.by_name(self.kernel, gamma=gamma, degree=self.degree, coef0=self.coef0)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.decision_function_shape not in ("ovo", "ovr"):
            raise ValueError("decision_function_shape must be 'ovo' or 'ovr'")
        X, codes, class_weight = self._encode(X, y)
        self.model_ = svm.fit(
            X,
            codes,
            c=self.C,
            kernel=self._kernel(),
            strategy=self.strategy,
            class_weight=class_weight,
            sample_weight=sample_weight,
            tol=self.tol,
            probability=self.probability,
            progress=self.verbose,
        )
        self.n_iter_ = np.asarray(self.model_.info.steps)
        return self

    def predict(self, X: Any) -> np.ndarray:
        X = _rows(self, X)
        return self.classes_[np.asarray(svm.predict(self.model_, X))]

    def decision_function(self, X: Any) -> np.ndarray:
        X = _rows(self, X)
        if len(self.classes_) == 2:
            return -np.asarray(svm.pairwise_decision(self.model_, X))[:, 0]
        decide = svm.pairwise_decision if self.decision_function_shape == "ovo" else svm.scores
        return np.array(decide(self.model_, X))

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> np.ndarray:
        X = _rows(self, X)
        return np.array(svm.predict_proba(self.model_, X))

    @available_if(lambda self: self.probability)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _used(self) -> np.ndarray:
        return np.flatnonzero(np.asarray(self.model_.dual_coef).any(axis=0))

    def _signed(self, values: Any) -> np.ndarray:
        """With two classes, scikit-learn has one problem, whose positive class is the second."""
        return -np.asarray(values)[:1] if len(self.classes_) == 2 else np.array(values)

    @property
    def support_(self) -> np.ndarray:
        return np.asarray(self.model_.support)[self._used()]

    @property
    def support_vectors_(self) -> np.ndarray:
        return np.asarray(self.model_.support_vectors)[self._used()]

    @property
    def n_support_(self) -> np.ndarray:
        ends = np.searchsorted(self._used(), np.cumsum(np.asarray(self.model_.support_counts)))
        return np.diff(ends, prepend=0)

    @property
    def dual_coef_(self) -> np.ndarray:
        return self._signed(self.model_.dual_coef)[:, self._used()]

    @property
    def coef_(self) -> np.ndarray:
        if not isinstance(self.model_.kernel, kernels.Linear):
            raise AttributeError("coef_ exists only for a linear kernel")
        return self._signed(svm.linear_weights(self.model_))

    @property
    def intercept_(self) -> np.ndarray:
        return self._signed(self.model_.bias)


class SoftmaxRegression(_Classifier):
    """`softmax.fit` with the parameters of `sklearn.linear_model.LogisticRegression`.

    Two classes get one weight vector, as they do there. The `softmax.Classifier` is `model_`.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        tol: float | None = None,
        max_iter: int | None = None,
        class_weight: Any = None,
        warm_start: bool = False,
    ) -> None:
        self.C = C
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.warm_start = warm_start

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, codes, class_weight = self._encode(X, y)
        binary = len(self.classes_) == 2
        self.model_: softmax.Classifier = softmax.fit(
            X,
            codes,
            c=self.C,
            reference_class=binary,
            sample_weight=sample_weight,
            class_weight=class_weight,
            tol=self.tol,
            max_steps=self.max_iter,
            warm_start=getattr(self, "model_", None) if self.warm_start else None,
        )
        weights, bias = np.array(self.model_.weights).T, np.array(self.model_.bias)
        self.coef_ = weights[1:] - weights[:1] if binary else weights
        self.intercept_ = bias[1:] - bias[:1] if binary else bias
        self.n_iter_ = np.array(self.model_.info.steps, ndmin=1)
        return self

    def predict(self, X: Any) -> np.ndarray:
        X = _rows(self, X)
        return self.classes_[np.asarray(softmax.predict(self.model_, X))]

    def _logits(self, X: Any) -> np.ndarray:
        X = _rows(self, X)
        return np.array(softmax.logits(self.model_, X))

    def decision_function(self, X: Any) -> np.ndarray:
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        X = _rows(self, X)
        return np.array(softmax.predict_proba(self.model_, X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        from scipy.special import log_softmax

        return log_softmax(self._logits(X), axis=1)


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """`pca.fit` with the parameters of `sklearn.decomposition.PCA`. The `pca.Basis` is `basis_`."""

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: bool = False,
        svd_solver: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X = validate_data(self, X, dtype=_FLOATS, ensure_all_finite=False)
        method = {"full": "svd", "covariance_eigh": "covariance", "arpack": "auto"}
        key = None
        if self.random_state is not None:
            key = jax.random.key(check_random_state(self.random_state).randint(2**31))
        weights = inputs.as_weights(sample_weight, len(X))
        self.basis_ = pca.fit(
            X,
            self.n_components,
            method=method.get(self.svd_solver, self.svd_solver),
            whiten=self.whiten,
            sample_weight=weights,
            key=key,
        )
        self.mean_, self.components_ = np.array(self.basis_.mean), np.array(self.basis_.components)
        self.explained_variance_ = np.array(self.basis_.explained_variance)
        self.explained_variance_ratio_ = np.array(self.basis_.explained_variance_ratio)
        self.n_samples_, self.n_components_ = len(X), len(self.components_)
        self.singular_values_ = np.sqrt(self.explained_variance_ * max(weights.sum() - 1, 0))
        return self

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def transform(self, X: Any) -> np.ndarray:
        X = _rows(self, X)
        return np.array(pca.transform(self.basis_, X), X.dtype)

    def inverse_transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = check_array(X, dtype=_FLOATS)
        return np.array(pca.inverse_transform(self.basis_, X), X.dtype)
