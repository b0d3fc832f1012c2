"""scikit-learn's logistic regression."""

import dataclasses
import warnings
from typing import Any, ClassVar, Self

import jax
import numpy as np
from scipy import special
from sklearn import linear_model
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_is_fitted

from jaxface import softmax
from jaxface._host import affine
from jaxface.estimators import base
from jaxface.status import Status

_THEIRS = linear_model.LogisticRegression._parameter_constraints
_TIGHTEST_TOL_IN_FLOAT32, _TIGHTEST_TOL = 1e-5, 1e-11
_SMALL = 2**14  # Up to this many numbers, float64 takes a fit only milliseconds.


class SoftmaxRegression(ClassifierMixin, base.Estimator):
    """`softmax.fit` with the parameters of `sklearn.linear_model.LogisticRegression`.

    Two classes get one weight vector, as they do there. Edits to `coef_` and `intercept_` change
    the model. `alpha` is 1 / C, as from scikit-learn 1.10.

    There is one solver, but `solver="liblinear"` penalises the intercept as that does.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = _THEIRS | {
        name: [*_THEIRS[name], None] for name in ("tol", "max_iter")
    }

    def __init__(
        self,
        penalty: str | None = "l2",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float | None = None,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _c(self) -> float:
        c = _or_one(self.C)
        if self.penalty not in ("l2", "l1", "elasticnet", "deprecated", None):
            raise ValueError(f"penalty must be 'l2' or None, not {self.penalty!r}")
        if self.alpha != 1:
            if c != 1:
                raise ValueError("set either alpha or C, but not both")
            c = 1 / self.alpha if self.alpha else np.inf
        if self.penalty is None:
            if c != 1:
                message = "Setting penalty=None will ignore the C and l1_ratio parameters"
                warnings.warn(message, stacklevel=3)
            return np.inf
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        if (self.penalty == "l1" or self.l1_ratio) and np.isfinite(c):
            raise ValueError(
                "jaxface has only the L2 penalty. Set l1_ratio=0, or use scikit-learn for L1 "
                "and the elastic net"
            )
        return c

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._validate_params()
        c, (X, y) = self._c(), self._validated(X, y)
        classes, codes, class_weight = base.encoded(y, self.class_weight)
        if self.solver == "liblinear" and len(classes) > 2:
            raise ValueError(
                "The 'liblinear' solver does not support multiclass classification; "
                "use another, or a OneVsRestClassifier"
            )
        dtype, is_binary = base.output_type(X), len(classes) == 2
        is_extended = self.solver == "liblinear" and self.fit_intercept
        scaling = _or_one(self.intercept_scaling)
        if is_extended:  # The intercept is then the weight of a constant feature.
            X = np.hstack([X, np.full((len(X), 1), scaling, dtype)])
        is_warm = self.warm_start and hasattr(self, "coef_") and not is_extended
        model = self._solve(
            X,
            codes,
            softmax.from_sklearn(self) if is_warm else None,
            c=c,
            fit_intercept=self.fit_intercept and not is_extended,
            reference_class=is_binary,
            sample_weight=base.row_weights(sample_weight, len(X)),
            class_weight=class_weight,
        )
        # A fit leaves its weights in NumPy only where rounding them would spoil it.
        dtype = model.weights.dtype if isinstance(model.weights, np.ndarray) else dtype
        coef, intercept = (
            np.asarray(model.weights).T.astype(dtype, "C"),
            np.array(model.bias, dtype),
        )
        if is_extended:
            coef, intercept = coef[:, :-1], coef[:, -1] * dtype.type(scaling)
        info = jax.device_get(model.info)
        history = info.loss_history[: info.steps + 1].copy()
        self.classes_, self._info_ = classes, dataclasses.replace(info, loss_history=history)
        self.coef_, self.intercept_ = (a[1:] - a[:1] if is_binary else a for a in (coef, intercept))
        self.n_iter_ = np.array(model.info.steps, ndmin=1)
        base.warn_unless_converged("lbfgs", model.info)  # Users filter on this name.
        return self

    def _solve(
        self, X: np.ndarray, codes: np.ndarray, start: Any, **options: Any
    ) -> softmax.Classifier:
        count = codes.max() + 1
        if self.max_iter == 0:  # The model is then its starting point.
            assert_all_finite(X, input_name="X")
            zeros, unknown = np.zeros((X.shape[1], count), base.output_type(X)), np.full(1, np.nan)
            info = softmax.Info(np.int8(Status.STEP_LIMIT), np.int32(0), np.nan, np.nan, unknown)
            weights, bias = (start.weights, start.bias) if start else (zeros, zeros[0])
            return softmax.Classifier(np.arange(count), weights, bias, info)
        is_tight = self.tol is not None and self.tol < _TIGHTEST_TOL_IN_FLOAT32
        is_precise = is_tight or (X.size * count <= _SMALL and X.dtype != np.float32)
        with base.fitting(X), base.float64_if(is_precise):
            return softmax.fit(
                X.astype(np.float64, copy=False) if is_precise else X,
                codes,
                tol=None if self.tol is None else max(self.tol, _TIGHTEST_TOL),
                max_steps=self.max_iter,
                warm_start=start,
                progress=bool(self.verbose),
                **options,
            )

    @property
    def model_(self) -> softmax.Classifier:
        """The `softmax.Classifier` of the fitted attributes. Its labels are 0..K-1."""
        check_is_fitted(self)
        codes = np.arange(len(self.classes_))
        return dataclasses.replace(softmax.from_sklearn(self), classes=codes, info=self._info_)

    def _applied(self, X: Any, **options: Any) -> np.ndarray:
        X = self._rows(X)
        dtype = base.output_type(X)
        coef, intercept = (base.at_least(dtype, a) for a in (self.coef_, self.intercept_))
        values = np.asarray(affine.apply(X, coef.T, shift=intercept, **options))
        return np.require(values, dtype, "W") if values.dtype.kind == "f" else values

    def decision_function(self, X: Any) -> np.ndarray:
        logits = self._applied(X)
        return logits[:, 0] if logits.shape[1] == 1 else logits

    def predict(self, X: Any) -> np.ndarray:
        codes = self._applied(X, finish=_winners)
        return self.classes_[codes]

    def _logits(self, X: Any) -> np.ndarray:
        logits = self.decision_function(X)
        return np.column_stack([np.zeros_like(logits), logits]) if logits.ndim == 1 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        return special.softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return special.log_softmax(self._logits(X), axis=1)


class LogisticRegression(SoftmaxRegression):
    """The same under scikit-learn's name, from which `make_pipeline` names its step."""


def _or_one(value: Any) -> float:
    """scikit-learn marks a parameter that it is retiring, if left at its default, "deprecated"."""
    return 1.0 if value == "deprecated" else value


def _winners(logits: Any) -> Any:
    return (logits[:, 0] > 0).astype(np.int32) if logits.shape[1] == 1 else logits.argmax(axis=1)
