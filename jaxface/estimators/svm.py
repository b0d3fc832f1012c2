"""scikit-learn's support vector machines."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn import svm as libsvm
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxface import svm
from jaxface._host import labels
from jaxface.estimators import base
from jaxface.estimators.kernel_machine import KernelMachine, read_only


def _first_with_most_votes(model: svm.Model, x: np.ndarray) -> np.ndarray:
    """Predicts as LIBSVM does, where a pair's draw goes to its second class."""
    count = len(model.classes)
    first, second = np.triu_indices(count, 1)
    winners = []
    for rows in np.array_split(x, -(-len(x) * len(first) // 2**24)):
        chosen = np.where(np.asarray(svm.pairwise_decision(model, rows)) > 0, first, second)
        chosen += count * np.arange(len(rows))[:, None]
        votes = np.bincount(chosen.ravel(), minlength=len(rows) * count).reshape(-1, count)
        winners.append(np.where(model.present, votes, -1).argmax(axis=1))
    return np.concatenate(winners)


class SVC(ClassifierMixin, KernelMachine):
    """`svm.fit` with the parameters of `sklearn.svm.SVC`. The fitted `svm.Model` is `model_`.

    Tied votes go to the larger summed margin, unless `break_ties=False` gives them to the first
    class as LIBSVM does. `strategy="ovr"` trains one-vs-rest.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = libsvm.SVC._parameter_constraints

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        strategy: str = "ovo",
    ) -> None:
        self._set_shared(
            kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter
        )
        self.C = C
        self.probability = probability
        self.class_weight = class_weight
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.strategy = strategy

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._training_rows(X, y)
        classes, codes, class_weight = base.encoded(y, self.class_weight)
        options = {
            "c": self._finite(self.C),
            "strategy": self.strategy,
            "class_weight": class_weight,
        }
        self._fit(
            svm.fit,
            X,
            codes,
            sample_weight=sample_weight,
            probability=self._has_probability(),
            **options,
        )
        self.classes_ = classes
        self.class_weight_ = labels.weighted_layout(codes, len(codes), None, class_weight)[
            2
        ].astype(float)
        return self

    def predict(self, X: Any) -> np.ndarray:
        is_plain = self.break_ties or self.strategy == "ovr"
        codes = self._evaluate(svm.predict if is_plain else _first_with_most_votes, X)
        return self.classes_[codes]

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if len(self.classes_) == 2:
            return -self._evaluate(svm.pairwise_decision, X)[:, 0]
        is_pairwise = self.decision_function_shape == "ovo"
        return self._evaluate(svm.pairwise_decision if is_pairwise else svm.scores, X)

    def _has_probability(self) -> bool:
        return self.probability != "deprecated" and bool(self.probability)

    @available_if(_has_probability)
    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if self.model_.slope is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._evaluate(svm.predict_proba, X)

    @available_if(_has_probability)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _signed(self, values: Any) -> np.ndarray:
        """With two classes, scikit-learn has one problem, whose positive class is the second."""
        return -np.asarray(values)[:1] if len(self.classes_) == 2 else np.asarray(values)

    @read_only
    def n_support_(self) -> np.ndarray:
        ends = np.searchsorted(self._used(), np.cumsum(np.asarray(self.model_.support_counts)))
        return np.diff(ends, prepend=0).astype(np.int32)

    @read_only
    def n_iter_(self) -> np.ndarray:
        return np.asarray(self.model_.info.steps)


class SVR(RegressorMixin, KernelMachine):
    """`svm.fit_regression` with the parameters of `sklearn.svm.SVR`. Its model is `model_`.

    `y` may have a column for each of several targets, which share one Gram matrix.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = libsvm.SVR._parameter_constraints

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        self._set_shared(
            kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter
        )
        self.C = C
        self.epsilon = epsilon

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._training_rows(X, y, multi_output=True, y_numeric=True)
        y = y[:, 0] if y.shape[1:] == (1,) else y  # As in scikit-learn, a column is one target.
        options = {"c": self._finite(self.C), "epsilon": self.epsilon}
        return self._fit(svm.fit_regression, X, y, sample_weight=sample_weight, **options)

    def predict(self, X: Any) -> np.ndarray:
        return self._evaluate(svm.predict, X)


class OneClassSVM(OutlierMixin, KernelMachine):
    """`svm.fit_one_class` with the parameters of `sklearn.svm.OneClassSVM`, kept as `model_`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = libsvm.OneClassSVM._parameter_constraints

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        self._set_shared(
            kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter
        )
        self.nu = nu

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        return self._fit(
            svm.fit_one_class, self._training_rows(X), sample_weight=sample_weight, nu=self.nu
        )

    def decision_function(self, X: Any) -> np.ndarray:
        return self._evaluate(svm.scores, X)

    def score_samples(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return scores + self.offset_.astype(scores.dtype)

    def predict(self, X: Any) -> np.ndarray:
        return self._evaluate(svm.predict, X).astype(np.intp)

    @read_only
    def offset_(self) -> np.ndarray:
        return -self.intercept_
