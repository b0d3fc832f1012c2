"""An SVM on any data that jaxface reads, or on MNIST."""

import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

from jaxface import io, kernels, launch, metrics, pca, plots, svm

TRAIN = flags.DEFINE_string("train", None, "Training data, or 'mnist'.", required=True)
TEST = flags.DEFINE_string("test", None, "Test data. The default is a random fifth of --train.")
DATA_DIR = flags.DEFINE_string("data_dir", None, "The folder of --train and --test, or of MNIST.")
SCALE = flags.DEFINE_enum(
    "scale",
    "none",
    ["none", "pixels", "range"],
    "pixels divides by 255; range maps each feature to -1..1.",
)
COMPONENTS = flags.DEFINE_integer("components", None, "The size of a PCA to apply first.")
KERNEL = flags.DEFINE_enum("kernel", "rbf", ["linear", "rbf", "poly", "sigmoid"], "The kernel.")
C = flags.DEFINE_float("c", 1.0, "The price of training errors.")
GAMMA = flags.DEFINE_float("gamma", None, "The default is scikit-learn's 'scale'.")
STRATEGY = flags.DEFINE_enum("strategy", "ovo", ["ovo", "ovr"], "One-vs-one or one-vs-rest.")


def load(seed: int) -> tuple[io.Dataset, io.Dataset]:
    if TRAIN.value == "mnist":
        return io.load_mnist(DATA_DIR.value)
    folder = Path(DATA_DIR.value or ".")
    train = io.read(folder / TRAIN.value)
    if TEST.value is None:
        held_out = np.random.default_rng(seed).permutation(len(train.x)) % 5 == 0
        return train.take(~held_out), train.take(held_out)
    shape = train.x.shape[1:3] if train.x.ndim > 2 else None
    return train, io.read(
        folder / TEST.value,
        shape=shape,
        features=train.rows.shape[1],
        first_index=train.first_index,
    )


def preprocess(x: np.ndarray, x_test: np.ndarray) -> list[Any]:
    both: list[Any] = [x.astype(np.float32), x_test.astype(np.float32)]
    if SCALE.value == "pixels":
        both = [rows / 255 for rows in both]
    if SCALE.value == "range":
        low, span = both[0].min(axis=0), np.ptp(both[0], axis=0)
        both = [2 * (rows - low) / np.where(span > 0, span, np.inf) - 1 for rows in both]
    if COMPONENTS.value is None:
        return both
    basis = pca.fit(both[0], COMPONENTS.value)
    return [pca.transform(basis, rows) for rows in both]


def experiment(run: launch.Run) -> dict[str, Any]:
    train, test = load(run.seed)
    x, x_test = preprocess(train.rows, test.rows)
    kernel, start = kernels.by_name(KERNEL.value, gamma=GAMMA.value), time.perf_counter()
    model = svm.fit(
        x, train.y, c=C.value, kernel=kernel, strategy=STRATEGY.value, mesh=run.mesh, progress=True
    )
    info, seconds = jax.device_get(model.info), time.perf_counter() - start
    predicted = np.array(train.names)[np.asarray(svm.predict(model, x_test))]
    results = {
        "accuracy": metrics.accuracy(test.labels, predicted),
        "dual_objective": float(info.dual_objective.sum(dtype=float)),
        "converged": bool(info.converged.all()),
        "support_vectors": int(np.asarray(model.dual_coef).any(axis=0).sum()),
        "seconds_with_compilation": seconds,
    }
    print(*(f"{name}: {value}" for name, value in results.items()), sep="\n")
    names, codes = np.unique([test.labels, predicted], return_inverse=True)
    if len(names) <= 200:
        counts = metrics.confusion_matrix(codes[0], codes[1], len(names))
        run.draw("confusion", plots.confusion(counts, names.tolist(), "Test set"))
    return results


if __name__ == "__main__":
    launch.main(experiment)
