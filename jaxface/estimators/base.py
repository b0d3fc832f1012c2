"""What the estimators share: input checks, precision, warnings and saving."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxface import status
from jaxface._host import inputs, precision


class ConvergenceWarning(exceptions.ConvergenceWarning, status.ConvergenceWarning):
    """A solver stopped short of its tolerance. Filters for either library's warning catch it."""


class Estimator(BaseEstimator):
    def _validated(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        """Checks rows and labels. The rows keep their type, and the functions look for NaN."""
        for name, values in (("X", X), ("y", y)):
            if isinstance(values, np.ma.MaskedArray):
                inputs.to_host(values, name)  # scikit-learn would drop the mask.
        return validate_data(self, X, y, dtype="numeric", ensure_all_finite=False, **options)

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._validated(X, reset=False)

    def saved_fields(self) -> dict[str, Any]:
        """Returns what `io.save` stores. No fit depends on a random generator, so none is kept."""
        check_is_fitted(self)
        parameters = self.get_params()
        if isinstance(parameters.get("random_state"), np.random.RandomState):
            parameters["random_state"] = None
        fitted = {name: value for name, value in vars(self).items() if _is_fitted(name)}
        objects = {name: tuple(a) for name, a in fitted.items() if getattr(a, "dtype", 0) == "O"}
        others = {name: value for name, value in fitted.items() if name not in objects}
        return _plain({"parameters": parameters, "fitted": others, "objects": objects})

    @classmethod
    def from_saved_fields(cls, parameters: Any, fitted: Any, objects: Any) -> Self:
        estimator = cls(**parameters)
        fitted |= {name: np.array(values, object) for name, values in objects.items()}
        for name in filter(_is_fitted, fitted):
            setattr(estimator, name, fitted[name])
        return estimator


def _is_fitted(attribute: str) -> bool:
    return attribute.endswith("_") and not attribute.startswith("__")


def _plain(value: Any) -> Any:
    """Returns lists as tuples and NumPy's scalars as Python's, which a file can hold."""
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def encoded(y: np.ndarray, class_weight: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """Returns the classes, the labels as 0..K-1, and `class_weight` in those terms."""
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if not isinstance(class_weight, dict):
        return classes, codes, class_weight
    names = classes.tolist()
    # As in scikit-learn, a fold may lack a class, provided that every class it has is named.
    if set(class_weight) - set(names) and set(names) - set(class_weight):
        raise ValueError(f"class_weight has labels that are not in y: {list(class_weight)}")
    return classes, codes, [class_weight.get(name, 1.0) for name in names]


def row_weights(sample_weight: Any, rows: int) -> Any:
    """One number stands for every row's weight."""
    return np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight


def output_type(X: np.ndarray) -> np.dtype:
    return np.dtype(np.float32 if X.dtype == np.float32 else np.float64)


def at_least(dtype: np.dtype, values: Any) -> np.ndarray:
    """Returns values in NumPy, widened to `dtype` if they are narrower."""
    values = np.asarray(values)
    return values.astype(np.result_type(values, dtype), copy=False)


def float64_if(wanted: bool) -> contextlib.AbstractContextManager[None]:
    return precision.float64_on_host() if wanted else contextlib.nullcontext()


@contextlib.contextmanager
def fitting(X: np.ndarray) -> Iterator[None]:
    """Lets scikit-learn word the error for NaN, and `warn_unless_converged` give the warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", status.ConvergenceWarning)
        try:
            yield
        except ValueError:
            assert_all_finite(X, input_name="X")
            raise


_ADVICE = {
    status.Status.STEP_LIMIT: "it reached max_iter; raise that, scale the features or lower C",
    status.Status.PRECISION_LIMIT: "it ran out of precision; scale the features or raise tol",
    status.Status.SEPARABLE: "the classes are separable, so no optimum exists; use a finite C",
}


def warn_unless_converged(solver: str, info: status.Outcome) -> None:
    endings = np.asarray(info.status)
    if advice := [text for ending, text in _ADVICE.items() if np.any(endings == ending)]:
        message = f"{solver} failed to converge: {'; '.join(advice)}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
