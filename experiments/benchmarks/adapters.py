"""The estimators against the functions that they wrap."""

import functools
from collections.abc import Callable
from typing import Any

from experiments.benchmarks.case import OURS, Case, Entry
from experiments.benchmarks.data import Split, mnist_components
from jaxface import kernels, pca, softmax, svm

# An estimator's name and parameters, and the same fit as a function.
_PAIRS: dict[str, tuple[dict[str, Any], Callable[[Any, Any], Any]]] = {
    "SVC": ({"C": 10.0}, functools.partial(svm.fit, c=10.0, kernel=kernels.RBF())),
    "SoftmaxRegression": ({}, softmax.fit),
    "PCA": ({"n_components": 20}, lambda x, _: pca.fit(x, 20)),
}


def _entry(name: str, who: str, data: Split) -> Entry:
    from jaxface import estimators

    parameters, function = _PAIRS[name]
    fit = getattr(estimators, name)(**parameters).fit if who == OURS else function
    return Entry(functools.partial(fit, data.x, data.y), lambda _: {})


CASES = {
    f"estimator_{name.lower()}": Case(
        f"estimators.{name}, MNIST, 50 components",
        mnist_components,
        {who: functools.partial(_entry, name, who) for who in (OURS, "jaxface's function")},
    )
    for name in _PAIRS
}
