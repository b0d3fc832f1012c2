"""Times the fits just below and just above each size at which jaxface changes its method.

The rows imitate embeddings, and no other benchmark uses their kind.
"""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.benchmarks import page
from experiments.benchmarks.timing import median_seconds
from jaxface import estimators, kernels, launch, pca, softmax, svm

Shape = tuple[int, int, int]  # classes, rows in each, features


class Threshold(NamedTuple):
    model: str
    change: str  # what happens above it
    below: Shape
    above: Shape


THRESHOLDS = [
    Threshold("RBF SVM", "400 short pairs get a loop of their own", (28, 9, 40), (29, 9, 40)),
    Threshold("RBF SVM", "pairs need a wider loop", (45, 12, 40), (45, 13, 40)),
    Threshold("RBF SVM", "1,000 longer pairs get a loop", (45, 45, 40), (46, 45, 40)),
    Threshold("RBF SVM", "the Gram matrix need not be stored", (2, 1275, 40), (2, 1285, 40)),
    Threshold("RBF SVM", "pairs take working sets", (12, 635, 16), (12, 645, 16)),
    Threshold("RBF SVM", "working sets double", (2, 4090, 90), (2, 4100, 90)),
    Threshold("linear SVM", "Newton's method gives the start", (2, 1275, 40), (2, 1285, 40)),
    Threshold("linear SVM", "rows are too long for that", (2, 4000, 190), (2, 4000, 195)),
    Threshold("softmax", "the features replace the inner products", (8, 110, 2000), (8, 115, 2000)),
    Threshold("softmax", "a class's block takes more rows", (6, 380, 800), (6, 388, 800)),
    Threshold("softmax", "one matrix replaces those blocks", (10, 955, 800), (10, 965, 800)),
    Threshold("softmax", "the first estimate has a low rank", (12, 400, 125), (12, 400, 135)),
    Threshold("softmax", "a sample of the rows gives the start", (8, 965, 80), (8, 980, 80)),
    Threshold("PCA", "the Gram matrix replaces the covariance", (10, 70, 690), (10, 70, 710)),
    Threshold("PCA", "an iteration replaces eigh", (10, 600, 254), (10, 600, 258)),
    Threshold("PCA", "no square matrix is formed", (10, 400, 2200), (10, 400, 2280)),
]


def embeddings(shape: Shape, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns classes of three overlapping clusters, seen through a random layer of ReLUs."""
    (classes, rows, features), rng = shape, np.random.default_rng(seed)
    y = rng.permutation(classes * rows) % classes
    centres = rng.standard_normal((classes, 1, 24)) + rng.standard_normal((classes, 3, 24))
    hidden = centres[y, rng.integers(3, size=len(y))] / 2 + rng.standard_t(5, (len(y), 24))
    layer = rng.standard_normal((24, features)) / np.sqrt(6 * features)
    return np.maximum(hidden @ layer, 0).astype(np.float32), y


def _fits(model: str) -> tuple[Callable[..., Any], str, str, dict[str, Any]]:
    """Returns our function, and the module, name and parameters of the same estimator."""
    if model == "PCA":
        return lambda x, _: pca.fit(x, 20), "decomposition", "PCA", {"n_components": 20}
    if model == "softmax":
        return softmax.fit, "linear_model", "LogisticRegression", {"max_iter": 5000}
    kernel = model.split()[0].lower()
    function = functools.partial(svm.fit, c=3.0, kernel=kernels.by_name(kernel))
    return function, "svm", "SVC", {"C": 3.0, "kernel": kernel}


def measure(model: str, shape: Shape, seed: int) -> dict[str, float]:
    """Returns the warm seconds of our function, our estimator and the faster peer."""
    (x, y), (function, module, name, parameters) = embeddings(shape, seed), _fits(model)
    function(x, y)
    packages = (importlib.import_module(f"{peer}.{module}") for peer in ("sklearn", "sklearnex"))
    ours, *peers = (
        median_seconds(functools.partial(getattr(package, name)(**parameters).fit, x, y))[0]
        for package in (estimators, *packages)
    )
    alone = median_seconds(lambda: jax.block_until_ready(function(x, y)))[0]
    return {"function": alone, "estimator": ours, "peer": min(peers)}


def experiment(run: launch.Run) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    lines, results = [], []
    for model, change, *shapes in THRESHOLDS:
        for label, shape in zip((f"{model}: below", f"above, {change}"), shapes, strict=True):
            results.append(found := measure(model, shape, run.seed))
            size = f"{shape[0] * shape[1]:,} x {shape[2]:,}" + f", {shape[0]}" * (model != "PCA")
            ratio = page.verdict(found["peer"] / found["function"])
            lines.append([label, size, *map(page.seconds, found.values()), ratio])
            print(*lines[-1], sep=" | ", flush=True)
    head = "Threshold|Rows x features, classes|Function|Estimator|Faster peer|Ratio"
    run.write("thresholds.md", page.table(head, lines))
    return {"results": results}


if __name__ == "__main__":
    launch.main(experiment)
