"""The demonstration on the ORL faces."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxface import io, metrics, pca, plots, recognizer, svm

_SIZES = (1, 2, 4, 8, 16, 32, 48, 64, 80, 96)
_CHOSEN_SIZE = 48


class Result(NamedTuple):
    method: str
    accuracy: float
    first_seconds: float
    warm_seconds: float


def _timed(method: str, predict: Callable[[], Any], truth: np.ndarray) -> Result:
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        predicted = np.asarray(predict())
        seconds.append(time.perf_counter() - start)
    return Result(method, metrics.accuracy(truth, predicted), *seconds)


def _leading(z: Any, size: int) -> np.ndarray:
    """Keeps `size` components by zeroing the rest, so that all sizes share one compiled program."""
    return np.asarray(z) * (np.arange(z.shape[1]) < size)


def run(folder: Path) -> list[Result]:
    """Trains and tests both methods, and draws four figures in `folder`."""
    train, test = io.load_orl().split(5)
    x, x_test = (part.rows / np.float32(255) for part in (train, test))

    def eigenfaces(*sizes: int) -> np.ndarray:
        basis = pca.fit(x, max(_SIZES))
        z, z_test = pca.transform(basis, x), pca.transform(basis, x_test)
        models = [svm.fit(_leading(z, size), train.y) for size in sizes]
        return np.array(
            [svm.predict(m, _leading(z_test, s)) for m, s in zip(models, sizes, strict=True)]
        )

    results = [
        _timed(
            f"{_CHOSEN_SIZE} eigenfaces, 780 pairwise SVMs",
            lambda: eigenfaces(_CHOSEN_SIZE)[0],
            test.y,
        ),
        _timed(
            "patch filters, 40 one-vs-rest SVMs (jaxface train)",
            lambda: recognizer.predict(recognizer.train(train), test).best_match,
            test.labels,
        ),
    ]
    by_size = eigenfaces(*_SIZES)
    lines = {"eigenfaces": (_SIZES, 100 * np.mean(by_size == test.y, axis=1))}
    reference = {"patch filters, which use no components": 100 * results[1].accuracy}
    figures = _basis_figures(pca.fit(x, max(_SIZES)), x_test[:20:5], train.x.shape[1:]) | {
        "accuracy": plots.curves(
            lines, "Held-out accuracy on ORL", "Components", "Accuracy, %", levels=reference
        ),
        "mistakes": _mistakes_figure(train, test, by_size[_SIZES.index(_CHOSEN_SIZE)]),
    }
    for name, figure in figures.items():
        plots.save(figure, folder / f"{name}.png")
    return results


def _basis_figures(
    basis: pca.Basis, faces: np.ndarray, shape: tuple[int, ...]
) -> dict[str, plots.Figure]:
    leading = np.vstack([basis.mean, np.asarray(basis.components)[:15]]).reshape(-1, *shape)
    captions = ["mean face", *(f"eigenface {i}" for i in range(1, 16))]
    sizes, z = (1, 4, 8, 16, 32, 64, 96), pca.transform(basis, faces)
    rebuilt = [np.asarray(pca.inverse_transform(basis, _leading(z, size))) for size in sizes]
    return {
        "eigenfaces": plots.images(leading, captions, "The mean face and the leading eigenfaces"),
        "reconstructions": plots.images(
            np.stack([*rebuilt, faces], axis=1).reshape(-1, *shape),
            [*map(str, sizes), "original"] * len(faces),
            "Held-out faces rebuilt from this many components",
        ),
    }


def _mistakes_figure(train: io.Dataset, test: io.Dataset, predicted: np.ndarray) -> plots.Figure:
    pictures, captions = [], []
    for row in np.flatnonzero(predicted != test.y).tolist():
        candidates = train.x[train.y == predicted[row]]
        distances = np.square(candidates - test.x[row].astype(float)).sum(axis=(1, 2))
        pictures += [test.x[row], candidates[np.argmin(distances)]]
        captions += [test.sources[row], f"taken for {train.names[predicted[row]]}"]
    return plots.images(pictures, captions, f"The mistakes of {_CHOSEN_SIZE} eigenfaces")
