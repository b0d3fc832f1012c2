"""Softmax regression and PCA, against the solvers of scikit-learn and scikit-learn-intelex."""

import functools
import importlib
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.special

from experiments.benchmarks.case import OURS, Case, Entry
from experiments.benchmarks.data import Source, Split, pixels, reduced
from jaxface import model_selection, pca, softmax

PATH_CS = np.logspace(-4, 4, 10).tolist()

_SOFTMAX_PEERS = ("sklearn lbfgs", "sklearn newton-cg", "sklearnex lbfgs")
_PCA_PEERS = ("sklearn auto", "sklearn arpack", "sklearn full", "sklearnex auto")


def softmax_objective(x: np.ndarray, y: np.ndarray, weights: Any, bias: Any, c: float = 1) -> float:
    """Returns c * sum(cross-entropy) + |W|^2 / 2 in float64. One column is the second class's."""
    weights = np.asarray(weights, float)
    logits = np.pad(x @ weights + np.asarray(bias, float), ((0, 0), (int(len(bias) == 1), 0)))
    losses = -scipy.special.log_softmax(logits, axis=1)[np.arange(len(y)), y]
    return float(c * losses.sum() + np.sum(weights**2) / 2)


def _softmax(who: str, data: Split, place: Any = np.asarray) -> Entry:
    def judge(model: Any) -> dict[str, float]:
        weights, bias = (
            (model.weights, model.bias) if who == OURS else (model.coef_.T, model.intercept_)
        )
        logits = data.x_test @ np.asarray(weights, float) + np.asarray(bias, float)
        accuracy = np.mean(np.argmax(logits, axis=1) == data.y_test)
        return {"objective": softmax_objective(data.x, data.y, weights, bias), "accuracy": accuracy}

    if who == OURS:
        fit = functools.partial(softmax.fit, place(data.x), data.y)
        return Entry(fit, judge, lambda model: softmax.predict(model, data.x_test))
    package, solver = who.split()
    peer = importlib.import_module(f"{package}.linear_model").LogisticRegression
    fit = functools.partial(peer(solver=solver, max_iter=5000).fit, data.x, data.y)
    return Entry(fit, judge, lambda model: model.predict(data.x_test))


def _pca(who: str, data: Split, place: Any = np.asarray) -> Entry:
    def judge(model: Any) -> dict[str, float]:
        axes = np.asarray(model.components if who == OURS else model.components_, float)
        return {"variance kept": float(np.var(data.x @ axes.T, axis=0, ddof=1).sum())}

    count = min(50, data.x.shape[1] // 2)
    if who == OURS:
        fit = functools.partial(pca.fit, place(data.x), count)
        return Entry(fit, judge, lambda basis: pca.transform(basis, data.x_test))
    package, solver = who.split()
    peer = importlib.import_module(f"{package}.decomposition").PCA
    fit = functools.partial(peer(count, svd_solver=solver).fit, data.x)
    return Entry(fit, judge, lambda model: model.transform(data.x_test))


def _path(who: str, data: Split) -> Entry:
    """Ten values of C in five folds, and the refit."""
    cs, masks = PATH_CS, model_selection.stratified_folds(data.y, 5)
    if who == OURS:
        options: dict[str, Any] = {"c": cs, "classifier": "softmax", "folds": masks}
        search = functools.partial(model_selection.search, data.x, data.y, **options)
        return Entry(search, lambda found: {"best score": found.mean_scores.max()})
    from sklearn.linear_model import LogisticRegressionCV

    splits = [(np.flatnonzero(mask), np.flatnonzero(mask == 0)) for mask in masks]
    peer = LogisticRegressionCV(
        Cs=cs, cv=splits, solver=who.split()[1], scoring="accuracy", max_iter=5000, n_jobs=2
    )
    fit = functools.partial(peer.fit, data.x, data.y)
    return Entry(fit, lambda found: {"best score": found.scores_[data.y[0]].mean(axis=0).max()})


def _from_file(who: str, data: Split) -> Entry:
    """PCA of 1.2 million rows of bytes, in a memory map: twenty shifted copies of MNIST."""
    scratch, images = tempfile.TemporaryDirectory(), np.rint(255 * data.x).astype(np.uint8)
    with open(Path(scratch.name, "rows"), "wb") as file:
        for shift in range(20):
            np.roll(images, 28 * (shift // 5) + shift % 5, axis=1).tofile(file)

    def fit() -> Any:
        rows = np.memmap(Path(scratch.name, "rows"), np.uint8, "r").reshape(-1, 784)
        if who == OURS:
            return pca.fit(rows, 50).explained_variance
        peer = importlib.import_module("sklearn.decomposition").IncrementalPCA(50)
        for start in range(0, len(rows), 5 * 784):  # Its `fit` would convert all the rows at once.
            peer.partial_fit(rows[start : start + 5 * 784].astype(np.float32))
        return peer.explained_variance_

    return Entry(fit, lambda variances: {"variance kept": float(np.sum(variances))})


def _case(title: str, entry: Any, load: Any, peers: tuple[str, ...]) -> Case:
    return Case(title, load, {who: functools.partial(entry, who) for who in (OURS, *peers)})


def _device_case(title: str, entry: Any) -> Case:
    return Case(
        title,
        Source.mnist,
        {OURS: functools.partial(entry, OURS, place=jax.device_put)},
        True,
    )


def _lfw_pixels(source: Source) -> Split:
    faces = source.lfw()
    return pixels(faces, faces)


def _yale_pixels(source: Source) -> Split:
    return pixels(*source.yale().split(40, source.seed))


def path_rows(source: Source) -> Split:
    return reduced(_yale_pixels(source), 100)


def _embeddings(source: Source) -> Split:
    return source.blobs([20] * 1000, 512, 0.5, unit=True)


CASES = {
    "pca_orl": _case("PCA, ORL, 200 x 10,304", _pca, Source.orl, _PCA_PEERS),
    "pca_mnist": _case("PCA, MNIST", _pca, Source.mnist, _PCA_PEERS[::3]),
    "pca_large": _case("PCA, 3,595 x 4,096 (LFWcrop)", _pca, _lfw_pixels, _PCA_PEERS[:2]),
    "pca_tiny": _case("PCA, 150 x 4", _pca, Source.tiny, _PCA_PEERS[::3]),
    "pca_wide": _case(
        "PCA, 2,000 x 10,304 (ten times ORL)",
        _pca,
        lambda s: s.blobs([50] * 40, 10_304, 0.5),
        _PCA_PEERS[::3],
    ),
    "pca_tall": _case(
        "PCA, 600,000 x 300", _pca, lambda s: s.blobs([6000] * 100, 300, 0.5), _PCA_PEERS[::3]
    ),
    "softmax_mnist": _case("Softmax, MNIST", _softmax, Source.mnist, _SOFTMAX_PEERS),
    "softmax_1000": _case(
        "Softmax, 20,000 x 512, 1,000 classes", _softmax, _embeddings, _SOFTMAX_PEERS
    ),
    "softmax_orl": _case("Softmax, ORL pixels", _softmax, Source.orl, _SOFTMAX_PEERS),
    "softmax_satimage": _case(
        "Softmax, satimage", _softmax, lambda s: s.libsvm("satimage.scale"), _SOFTMAX_PEERS
    ),
    "softmax_tiny": _case("Softmax, 3 classes x 50, D = 4", _softmax, Source.tiny, _SOFTMAX_PEERS),
    "softmax_yale": _case(
        "Softmax, Yale B pixels, 1,520 x 1,024", _softmax, _yale_pixels, _SOFTMAX_PEERS
    ),
    "softmax_tall": _case(
        "Softmax, 600,000 x 80, 6 classes",
        _softmax,
        lambda s: s.blobs([100_000] * 6, 80, 0.2),
        _SOFTMAX_PEERS,
    ),
    "softmax_separable": _case(
        "Softmax, 12,000 x 384, 300 separable classes",
        _softmax,
        lambda s: s.blobs([40] * 300, 384, 0.4),
        _SOFTMAX_PEERS,
    ),
    "softmax_path": _case(
        "Softmax, ten C x five folds, Yale B, 100 components",
        _path,
        path_rows,
        _SOFTMAX_PEERS[:2],
    ),
    "pca_memory_map": _case(
        "PCA, 1,200,000 x 784 bytes in a memory map",
        _from_file,
        Source.mnist,
        ("IncrementalPCA",),
    ),
    "device_softmax": _device_case("Softmax, MNIST", _softmax),
    "device_pca": _device_case("PCA, MNIST", _pca),
}
