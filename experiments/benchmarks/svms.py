"""SVM fits and predictions, against scikit-learn and scikit-learn-intelex."""

import functools
import importlib
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from experiments.benchmarks.case import OURS, Case, Entry
from experiments.benchmarks.data import Source, Split, lfw_components, mnist_components, reduced
from jaxface import kernels, svm

PEERS = {"scikit-learn": "sklearn", "intelex": "sklearnex"}
PROTOCOL_SIZES = (1, 2, 4, 8, 16, 32, 48, 64, 80, 96)


def dual_objective(x: Any, y: Any, support: Any, dual_coef: Any, kernel: str) -> float:
    """Returns the summed objective of LIBSVM-layout coefficients, in float64, for anyone's fit."""
    from sklearn.metrics.pairwise import pairwise_kernels

    vectors, own = x[support].astype(float), np.unique(y, return_inverse=True)[1][support]
    vectors -= vectors.mean(axis=0)
    alpha = np.abs(dual_coef)
    options = {"gamma": 1 / (x.shape[1] * x.var(dtype=float))} if kernel == "rbf" else {}
    total = float(alpha.sum(dtype=float))
    for a in np.unique(own):
        mine = own == a
        against = np.insert(alpha[:, mine].astype(float), a, 0, axis=0)  # [K, rows of a]
        theirs = np.where(
            mine, 0, alpha[np.minimum(a - (a > own), len(alpha) - 1), np.arange(len(own))]
        )
        for rows in np.array_split(np.arange(mine.sum()), -(-mine.sum() // 1000)):
            gram = pairwise_kernels(vectors[mine][rows], vectors, metric=kernel, **options)
            total -= np.sum(against[:, rows] * (against @ gram[:, mine].T)) / 2
            total += np.sum(gram * against[own][:, rows].T * theirs) / 2
    return total


def _objective_of(model: Any, x: Any, y: Any, kernel: str) -> float:
    if hasattr(model, "estimators_"):
        parts = zip(model.classes_, model.estimators_, strict=True)
        return sum(_objective_of(one, x, y == label, kernel) for label, one in parts)
    if not isinstance(model, svm.Model):
        return dual_objective(x, y, model.support_, model.dual_coef_, kernel)
    coef, support = np.asarray(model.dual_coef), np.asarray(model.support)
    if model.strategy == "ovo":
        used = coef.any(axis=0)
        return dual_objective(x, y, support[used], coef[:, used], kernel)
    rows = zip(model.classes, coef, strict=True)
    return sum(dual_objective(x, y == k, support[c != 0], c[None, c != 0], kernel) for k, c in rows)


def _fitter(
    who: str, kernel: str, c: float, strategy: str = "ovo", **options: Any
) -> Callable[..., Any]:
    if who == OURS:
        return functools.partial(
            svm.fit, c=c, kernel=kernels.by_name(kernel), strategy=strategy, **options
        )
    from sklearn.multiclass import OneVsRestClassifier

    make = functools.partial(
        importlib.import_module(f"{PEERS[who]}.svm").SVC, C=c, kernel=kernel, **options
    )
    return lambda x, y: (make() if strategy == "ovo" else OneVsRestClassifier(make())).fit(x, y)


def _entry(who: str, kernel: str, c: float, strategy: str, data: Split) -> Entry:
    def predict(model: Any) -> Any:
        return svm.predict(model, data.x_test) if who == OURS else model.predict(data.x_test)

    def judge(model: Any) -> dict[str, float]:
        accuracy = float(np.mean(np.asarray(predict(model)) == data.y_test))
        return {
            "dual objective": _objective_of(model, data.x, data.y, kernel),
            "accuracy": accuracy,
        }

    return Entry(
        functools.partial(_fitter(who, kernel, c, strategy), data.x, data.y), judge, predict
    )


def _case(title: str, load: Any, kernel: str = "rbf", strategy: str = "ovo") -> Case:
    c = 10.0 if kernel == "rbf" else 1.0
    entries = {who: functools.partial(_entry, who, kernel, c, strategy) for who in (OURS, *PEERS)}
    return Case(f"SVM, {title}", load, entries)


def _protocol(who: str, data: Split) -> Entry:
    """The peers stop at three million steps a pair, short of the optimum."""
    limit: dict[str, Any] = {} if who == OURS else {"max_iter": 3_000_000}
    fit, xs = _fitter(who, "linear", 1.0, **limit), [data.x[:, :n].copy() for n in PROTOCOL_SIZES]

    def judge(models: list[Any]) -> dict[str, float]:
        if who == OURS:  # Its coefficients were rounded to float32, which cannot hold these optima.
            return {"dual objective": sum(float(m.info.dual_objective.sum()) for m in models)}
        return {
            "dual objective": sum(
                _objective_of(m, x, data.y, "linear") for m, x in zip(models, xs, strict=True)
            )
        }

    return Entry(lambda: [fit(x, data.y) for x in xs], judge)


def _with_probabilities(who: str, data: Split) -> Entry:
    fit = _fitter(who, "rbf", 10.0, probability=True)

    def predict(model: Any) -> Any:
        return (
            svm.predict_proba(model, data.x_test)
            if who == OURS
            else model.predict_proba(data.x_test)
        )

    def judge(model: Any) -> dict[str, float]:
        chances = np.asarray(predict(model), float)[np.arange(len(data.y_test)), data.y_test]
        return {"log loss": -np.log(chances).mean()}

    return Entry(functools.partial(fit, data.x, data.y), judge, predict)


def _novel(who: str, nu: float, data: Split) -> Entry:
    if who == OURS:
        fit, decide = functools.partial(svm.fit_one_class, data.x, nu=nu), svm.scores
    else:
        from sklearn.svm import OneClassSVM  # scikit-learn-intelex has none.

        fit, decide = (
            functools.partial(OneClassSVM(nu=nu).fit, data.x),
            OneClassSVM.decision_function,
        )

    def predict(model: Any) -> Any:
        return decide(model, data.x_test)

    return Entry(fit, lambda model: {"mean margin": np.mean(np.asarray(predict(model)))}, predict)


def _regression(who: str, data: Split) -> Entry:
    """The peers fit one target at a time."""

    def fit() -> Any:
        if who == OURS:
            return svm.fit_regression(data.x, data.y, kernel=kernels.RBF())
        make = importlib.import_module(f"{PEERS[who]}.svm").SVR
        return [make().fit(data.x, target) for target in data.y.T.copy()]

    def predict(model: Any) -> Any:
        if who == OURS:
            return svm.predict(model, data.x_test)
        return np.transpose([one.predict(data.x_test) for one in model])

    def judge(model: Any) -> dict[str, float]:
        return {"mean error": np.abs(np.asarray(predict(model)) - data.y_test).mean()}

    return Entry(fit, judge, predict)


def _columns_as_targets(data: Split, rows: int, targets: int) -> Split:
    """Returns the job of predicting the first features, standardised, from the others."""
    spread = data.x[:, :targets].std(axis=0)
    x, x_test = data.x[np.random.default_rng(0).permutation(len(data.x))[:rows]], data.x_test[:2000]
    y, y_test = (part[:, :targets] / spread for part in (x, x_test))
    return Split(x[:, targets:].copy(), y, x_test[:, targets:].copy(), y_test)


def _satimage(source: Source) -> Split:
    return source.libsvm("satimage.scale")


def _regression_case(name: str, load: Any, rows: int, targets: int = 1) -> Case:
    title = f"SVR, {name}, {rows:,} rows" + f", {targets} targets" * (targets > 1)
    entries = {who: functools.partial(_regression, who) for who in (OURS, *PEERS)}
    return Case(title, lambda source: _columns_as_targets(load(source), rows, targets), entries)


def _novelty_case(name: str, load: Any, rows: int, nu: float) -> Case:
    entries = {who: functools.partial(_novel, who, nu) for who in (OURS, "scikit-learn")}
    title = f"One-class SVM, {name}, {rows:,} rows, nu = {nu}"
    return Case(title, lambda source: _columns_as_targets(load(source), rows, 0), entries)


def _spread(who: str, kernel: str, data: Split) -> Entry:
    """Compares the default, threads on one CPU device, with a mesh that has a device a core."""
    entry = _entry(OURS, kernel, 10.0, "ovo", data)
    if who == OURS:
        return Entry(entry.fit, entry.judge)
    jax.config.update("jax_num_cpu_devices", os.cpu_count())
    mesh = jax.sharding.Mesh(jax.devices(), ("cores",))
    return Entry(
        functools.partial(_fitter(OURS, kernel, 10.0), data.x, data.y, mesh=mesh), entry.judge
    )


def _spread_case(title: str, load: Any, kernel: str) -> Case:
    entries = {
        who: functools.partial(_spread, who, kernel) for who in (OURS, "svm.fit with a mesh")
    }
    return Case(f"SVM, threads against a mesh of cores, {title}", load, entries)


def _on_device(fused: bool, kernel: str, data: Split) -> Entry:
    entry, x = _entry(OURS, kernel, 10.0, "ovo", data), jax.device_put(data.x)
    options: dict[str, Any] = {
        "c": 10.0,
        "kernel": kernels.by_name(kernel),
        "schedule": svm.Schedule.default(fused=fused),
    }
    return Entry(functools.partial(svm.fit, x, svm.class_layout(data.y), **options), entry.judge)


def _device_case(title: str, load: Any, kernel: str = "rbf") -> Case:
    entries = {
        name: functools.partial(_on_device, name != OURS, kernel)
        for name in (OURS, "jaxface, fused")
    }
    return Case(f"SVM, {title}", load, entries, accelerator=True)


CASES = {
    "svm_orl": _case("ORL, 50 components, linear", lambda s: reduced(s.orl(), 50), "linear"),
    "svm_300": _case(
        "300 classes x 20, D = 128, linear",
        lambda s: s.blobs([20] * 300, 128, 0.5),
        "linear",
    ),
    "svm_protocol": Case(
        "SVM, the classic protocol's ten fits on 0..255 pixels",
        lambda s: reduced(s.orl(top=255), 96),
        {who: functools.partial(_protocol, who) for who in (OURS, *PEERS)},
    ),
    "svm_mnist_50": _case("MNIST, 50 components", mnist_components),
    "svm_mnist_784": _case("MNIST, 784 pixels", Source.mnist),
    "svm_mnist_linear": _case("MNIST, 50 components, linear", mnist_components, "linear"),
    "svm_lfw": _case("LFWcrop, 150 whitened components", lfw_components),
    "svm_lfw_ovr": _case("LFWcrop, one-vs-rest", lfw_components, strategy="ovr"),
    "svm_satimage": _case("satimage", lambda s: s.libsvm("satimage.scale")),
    "svm_svmguide1": _case("svmguide1, scaled", lambda s: s.libsvm("svmguide1", rescale=True)),
    "svm_skewed": _case("3,951 skewed classes, 13,320 x 512, linear", Source.skewed, "linear"),
    "svm_noisy": _case("four noisy digits, 23,372 x 784", Source.noisy_digits),
    "svm_overlap": _case(
        "two overlapping classes, 24,000 x 30", lambda s: s.blobs([12_000] * 2, 30, 0.25)
    ),
    "svm_tiny": _case("3 classes x 50, D = 4", Source.tiny),
    "svm_400": _case(
        "400 classes x 5, D = 60, linear (ten times ORL)",
        lambda s: s.blobs([5] * 400, 60, 1.0),
        "linear",
    ),
    "svm_letters": _case("30 classes x 450, D = 20", lambda s: s.blobs([450] * 30, 20, 0.9)),
    "svm_uneven": _case(
        "7 uneven classes, 44,000 x 54 (ten times satimage)",
        lambda s: s.blobs([16_000, 14_000, 6000, 4000, 2000, 1500, 500], 54, 0.5),
    ),
    "svm_wide": _case("two classes, 6,000 x 1,500", lambda s: s.blobs([3000] * 2, 1500, 0.05)),
    "svm_probability": Case(
        "SVM with probabilities, satimage",
        lambda s: s.libsvm("satimage.scale"),
        {who: functools.partial(_with_probabilities, who) for who in (OURS, *PEERS)},
    ),
    "svr_500": _regression_case("satimage", _satimage, 500),
    "svr_satimage": _regression_case("satimage", _satimage, 4435),
    "svr_targets": _regression_case("satimage", _satimage, 4435, 20),
    "svr_mnist": _regression_case("MNIST's components", mnist_components, 30_000),
    "one_class_500": _novelty_case("satimage", _satimage, 500, 0.5),
    "one_class_satimage": _novelty_case("satimage", _satimage, 4435, 0.1),
    "one_class_mnist": _novelty_case("MNIST's components", mnist_components, 30_000, 0.1),
    "mesh_small": _spread_case("300 x 20", lambda s: s.blobs([20] * 300, 128, 0.5), "linear"),
    "mesh_large": _spread_case("MNIST, 50 components", mnist_components, "rbf"),
    "device_mnist_50": _device_case("MNIST, 50 components", mnist_components),
    "device_mnist_784": _device_case("MNIST, 784 pixels", Source.mnist),
    "device_100": _device_case("100 classes x 20", lambda s: s.blobs([20] * 100, 128, 0.5)),
    "device_1000": _device_case("1,000 classes x 10", lambda s: s.blobs([10] * 1000, 128, 0.5)),
}
