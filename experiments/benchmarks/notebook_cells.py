"""Thirty pipelines, each of a new shape, as a researcher's notebook has them.

`notebook.py` runs this as a script, so that the imports count: LIBRARY DATA.npz SEED [cached].
"""

import json
import sys
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

_CELLS = 30
_FEWEST_ROWS, _MOST_ROWS = 300, 8000


def _estimators(library: str, is_cached: bool, programs: list[str]) -> tuple[Any, Any, Any]:
    if library != "jaxface":
        from sklearn import decomposition, linear_model, svm

        return decomposition.PCA, svm.SVC, linear_model.LogisticRegression
    import jax

    from jaxface import compilation_cache, estimators

    def count(event: str, duration_secs: float, **details: Any) -> None:
        if event.endswith("backend_compile_duration"):
            programs.append(event)

    jax.monitoring.register_event_duration_secs_listener(count)
    if is_cached:
        compilation_cache.enable()
    return estimators.PCA, estimators.SVC, estimators.LogisticRegression


def _subset(rng: np.random.Generator, x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Returns a split of some of the classes, and of some of their rows."""
    labels = rng.permutation(np.unique(y))
    count = rng.integers(max(len(labels) // 2, 2), len(labels) + 1)
    while np.isin(y, labels[:count]).sum() < _FEWEST_ROWS:
        count += 1
    rows = rng.permutation(np.flatnonzero(np.isin(y, labels[:count])))
    most = min(len(rows), _MOST_ROWS)
    rows = rows[: rng.integers(max(most // 3, _FEWEST_ROWS), most + 1)]
    seed = rng.integers(2**31)
    return train_test_split(x[rows], y[rows], test_size=rng.uniform(0.15, 0.35), random_state=seed)


def main(library: str, path: str, seed: str, *cached: str) -> None:
    programs: list[str] = []
    pca, svc, logistic = _estimators(library, bool(cached), programs)
    rng, arrays, scores = np.random.default_rng(int(seed)), list(np.load(path).values()), []
    sets = list(zip(arrays[::2], arrays[1::2], strict=True))
    for cell in range(_CELLS):
        x, x_test, y, y_test = _subset(rng, *sets[cell % len(sets)])
        steps = [StandardScaler()] if x.shape[1] < 100 else []
        if x.shape[1] > 100 or (x.shape[1] > 20 and rng.random() < 0.5):
            steps.append(pca(int(rng.integers(10, min(x.shape[1], 120)))))
        c = float(10 ** rng.uniform(-0.5, 1.5))
        choices = [svc(C=c), svc(C=c / 30, kernel="linear"), logistic(C=c / 3, max_iter=1000)]
        pipeline = make_pipeline(*steps, choices[rng.choice(3, p=[0.4, 0.25, 0.35])])
        scores.append(pipeline.fit(x, y).score(x_test, y_test))
    counted = {"programs": len(programs)} if library == "jaxface" else {}
    print(json.dumps(counted | {"mean accuracy": np.mean(scores)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
