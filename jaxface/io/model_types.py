"""The types that a model file can name, and the migrations of their fields between versions.

The names on the left are part of the format. The places on the right may change as code moves, and
are imported only when a file needs them.
"""

import dataclasses
import pkgutil
from typing import Any

VERSION = 2

# Each is a dataclass, or has `saved_fields()` and the class method `from_saved_fields(**fields)`.
_TYPES = {
    "estimators.LogisticRegression": "jaxface.estimators:LogisticRegression",
    "estimators.OneClassSVM": "jaxface.estimators:OneClassSVM",
    "estimators.PCA": "jaxface.estimators:PCA",
    "estimators.SVC": "jaxface.estimators:SVC",
    "estimators.SVR": "jaxface.estimators:SVR",
    "estimators.SoftmaxRegression": "jaxface.estimators:SoftmaxRegression",
    "features.PatchFilters": "jaxface.features:PatchFilters",
    "kernels.Linear": "jaxface.kernels:Linear",
    "kernels.Polynomial": "jaxface.kernels:Polynomial",
    "kernels.Precomputed": "jaxface.kernels:Precomputed",
    "kernels.RBF": "jaxface.kernels:RBF",
    "kernels.Sigmoid": "jaxface.kernels:Sigmoid",
    "pca.Basis": "jaxface.pca:Basis",
    "pca.Info": "jaxface.pca:Info",
    "recognizer.Options": "jaxface.recognizer:Options",
    "recognizer.Pipeline": "jaxface.recognizer:Pipeline",
    "recognizer.Recognizer": "jaxface.recognizer:Recognizer",
    "recognizer.Validation": "jaxface.recognizer:Validation",
    "softmax.Classifier": "jaxface.softmax:Classifier",
    "softmax.Info": "jaxface.softmax:Info",
    "svm.Info": "jaxface.svm:Info",
    "svm.Model": "jaxface.svm:Model",
    "svm.OneClass": "jaxface.svm:OneClass",
    "svm.Regressor": "jaxface.svm:Regressor",
}

# (version, type) -> a function from that version's fields, as a dict, to the next version's.
_MIGRATIONS: dict[tuple[int, str], str] = {
    (1, "recognizer.Recognizer"): "jaxface.recognizer.recognizer:from_version_1",
    (1, "recognizer.Validation"): "jaxface.recognizer.validation:from_version_1",
    (1, "svm.Model"): "jaxface.svm.model:from_version_1",
}


def taken_apart(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Returns the name of a value's type and its fields, or None if a file cannot hold it."""
    kind = type(value)
    for name, place in _TYPES.items():
        package, _, attribute = place.partition(":")
        may_be = attribute == kind.__name__ and kind.__module__.startswith(package)
        if not may_be or pkgutil.resolve_name(place) is not kind:
            continue
        if dataclasses.is_dataclass(value):
            return name, {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        return name, value.saved_fields()
    return None


def put_together(name: str, fields: dict[str, Any], version: int) -> Any:
    """Returns today's form of a value that a file of some version holds."""
    if name not in _TYPES:
        raise ValueError(f"it names the unknown type {name!r}")
    for step in range(version, VERSION):
        if (step, name) in _MIGRATIONS:
            fields = pkgutil.resolve_name(_MIGRATIONS[step, name])(fields)
    kind = pkgutil.resolve_name(_TYPES[name])
    return getattr(kind, "from_saved_fields", kind)(**fields)
