"""What the three support vector estimators share: the kernel, the fit and the fitted attributes."""

from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from jaxface import kernels, svm
from jaxface.estimators import base

_TIGHTEST_TOL_IN_FLOAT32 = 1e-5
_SMALL = 2**11  # Up to this many numbers, float64 input is fitted in float64.
_HARD_MARGIN = 1e10  # stands for an infinite C


def read_only(getter: Callable[[Any], Any]) -> Any:
    """Makes an attribute that is derived from `model_`, so that any edit of it raises."""

    def get(estimator: Any) -> np.ndarray:
        values = np.asarray(getter(estimator))
        values = (
            base.at_least(np.dtype(estimator._dtype_), values)
            if values.dtype.kind == "f"
            else values
        )
        values = values.view()
        values.flags.writeable = False
        return values

    return property(get, doc=getter.__doc__)


def _has_columns(X: Any) -> bool:
    return len(X.shape) == 2 if hasattr(X, "shape") else all(np.ndim(row) == 1 for row in X[:1])


def _require_some_weight(weights: Any, codes: np.ndarray | None = None) -> None:
    """Raises the errors that code written for LIBSVM's estimators expects."""
    if weights is None or not np.isfinite(weights := np.asarray(weights, float)).all():
        return
    if not (weights > 0).any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    if codes is not None and codes.shape == weights.shape and np.ptp(codes[weights > 0]) == 0:
        raise ValueError(
            "Invalid input - all samples with positive weights belong to the same class, "
            "and a fit needs more than 1 class"
        )


class KernelMachine(base.Estimator):
    """`shrinking` and `cache_size` steer only LIBSVM's solver, and have no effect."""

    model_: Any

    def _set_shared(self, *values: Any) -> None:
        self.kernel, self.degree, self.gamma, self.coef0, self.tol = values[:5]
        self.shrinking, self.cache_size, self.verbose, self.max_iter = values[5:]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _training_rows(self, X: Any, *y: Any, **options: Any) -> Any:
        self._validate_params()
        # A function may compare things that are not rows, such as strings. Only it can read them.
        self._items_ = tuple(X) if callable(self.kernel) and not _has_columns(X) else None
        X = X if self._items_ is None else self.kernel(self._items_, self._items_)
        return self._validated(X, *y, **options)

    def _kernel(self) -> Any:
        if self._items_ is not None:
            return kernels.Precomputed()
        if not isinstance(self.kernel, str):
            return self.kernel
        gamma = {"scale": None, "auto": 1 / self.n_features_in_}.get(self.gamma, self.gamma)
        return kernels.by_name(self.kernel, gamma=gamma, degree=self.degree, coef0=self.coef0)

    @staticmethod
    def _finite(c: float) -> float:
        return _HARD_MARGIN if c == np.inf else c

    def _fit(self, fit: Callable[..., Any], X: np.ndarray, *y: Any, **options: Any) -> Self:
        options["sample_weight"] = base.row_weights(options["sample_weight"], len(X))
        _require_some_weight(options["sample_weight"], *y[: is_classifier(self)])
        is_small = X.size <= _SMALL and X.dtype != np.float32
        self._is_precise_ = bool(is_small or self.tol < _TIGHTEST_TOL_IN_FLOAT32)
        with base.fitting(X), base.float64_if(self._is_precise_):
            self.model_ = fit(
                X.astype(np.float64, copy=False) if self._is_precise_ else X,
                *y,
                kernel=self._kernel(),
                tol=self.tol,
                max_steps=None if self.max_iter == -1 else self.max_iter,
                progress=bool(self.verbose),
                **options,
            )
        if self._is_precise_:  # Outside that context, JAX would round its arrays.
            self.model_ = jax.device_get(self.model_)
        self._dtype_, self.shape_fit_ = base.output_type(X).name, X.shape
        self.fit_status_ = int(not np.all(jax.device_get(self.model_.info.converged)))
        base.warn_unless_converged(type(self).__name__, self.model_.info)
        return self

    def _evaluate(self, function: Callable[[Any, np.ndarray], Any], X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = self._rows(X if self._items_ is None else self.kernel(X, self._items_))
        with base.float64_if(self._is_precise_):
            rows = X.astype(np.float64, copy=False) if self._is_precise_ else X
            values = np.asarray(function(self.model_, rows))
        dtype = np.float64 if is_regressor(self) else base.output_type(X)  # Targets may be huge.
        return np.array(values, dtype) if values.dtype.kind == "f" else values

    def _used(self) -> np.ndarray:
        return np.flatnonzero(np.asarray(self.model_.dual_coef).any(axis=0))

    def _signed(self, values: Any) -> np.ndarray:
        return np.asarray(values)

    @read_only
    def support_(self) -> np.ndarray:
        return np.asarray(self.model_.support)[self._used()]

    @read_only
    def support_vectors_(self) -> np.ndarray:
        if isinstance(self.model_.kernel, kernels.Precomputed):
            return np.empty((0, 0))
        return np.asarray(self.model_.support_vectors)[self._used()]

    @read_only
    def n_support_(self) -> np.ndarray:
        return np.array([len(self._used())], np.int32)

    @read_only
    def dual_coef_(self) -> np.ndarray:
        return self._signed(self.model_.dual_coef)[:, self._used()]

    @read_only
    def coef_(self) -> np.ndarray:
        if not isinstance(self.model_.kernel, kernels.Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._signed(svm.linear_weights(self.model_))

    @read_only
    def intercept_(self) -> np.ndarray:
        return self._signed(self.model_.bias)

    @property
    def n_iter_(self) -> Any:
        return int(np.sum(self.model_.info.steps))
