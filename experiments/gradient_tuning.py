"""Tunes an RBF SVM's C, gamma and per-feature scales by gradient descent, beside a grid search.

Both see the same folds of the training photos, and are then tested on the others.
"""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import flags

from jaxface import io, kernels, launch, metrics, model_selection, pca, plots, svm

DATA = flags.DEFINE_string("data", None, "Labelled faces that jaxface reads. The default is ORL.")
PHOTOS = flags.DEFINE_integer("train_photos", 5, "Training photos a person.", lower_bound=2)
COMPONENTS = flags.DEFINE_integer("components", 40, "Eigenfaces, each of which gets a scale.")
FOLDS = flags.DEFINE_integer("folds", 5, "Validation folds.", lower_bound=2)
STEPS = flags.DEFINE_integer("steps", 60, "Optimiser steps.", lower_bound=1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 0.05, "Adam's, on the logarithms.")


def fit(logs: dict[str, jax.Array], z: Any, y: Any, weights: Any = None) -> svm.Model:
    kernel = kernels.RBF(jnp.exp(logs["gamma"]))
    scaled = z * jnp.exp(logs["scales"])
    return svm.fit(
        scaled, y, c=jnp.exp(logs["c"]), kernel=kernel, strategy="ovr", sample_weight=weights
    )


def descend(z: np.ndarray, y: Any, masks: np.ndarray, gamma: float) -> tuple[Any, list[float]]:
    """Returns the logarithms of the settings, and the validation loss at each step."""

    def fold_loss(logs: Any, mask: Any) -> jax.Array:
        scores = svm.scores(fit(logs, z, y, mask), z * jnp.exp(logs["scales"]))
        losses = optax.softmax_cross_entropy_with_integer_labels(
            jnp.exp(logs["sharpness"]) * scores, y
        )
        return jnp.sum((1 - mask) * losses) / len(y)

    @jax.jit
    def step(logs: Any, state: Any) -> tuple[Any, Any, jax.Array]:
        value, gradient = jax.value_and_grad(
            lambda logs: jax.vmap(fold_loss, (None, 0))(logs, masks).sum()
        )(logs)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(logs, updates), state, value

    start: dict[str, Any] = {
        "c": 1.0,
        "gamma": gamma,
        "sharpness": 5.0,
        "scales": np.ones(z.shape[1]),
    }
    logs = {name: np.log(value, dtype=np.float32) for name, value in start.items()}
    optimiser, losses = optax.adam(LEARNING_RATE.value), []
    state = optimiser.init(logs)
    for _ in range(STEPS.value):
        logs, state, value = step(logs, state)
        losses.append(float(value))
    return logs, losses


def experiment(run: launch.Run) -> dict[str, Any]:
    train, test = (io.read(DATA.value) if DATA.value else io.load_orl()).split(
        PHOTOS.value, run.seed
    )
    basis = pca.fit(train.rows / np.float32(255), COMPONENTS.value)
    z, z_test = (
        np.asarray(pca.transform(basis, part.rows / np.float32(255))) for part in (train, test)
    )
    masks, gamma = (
        model_selection.stratified_folds(train.y, FOLDS.value, seed=run.seed),
        1 / float(z.var(axis=0).sum()),
    )

    start = time.perf_counter()
    gammas = [gamma * 4.0**power for power in range(-2, 2)]
    search = model_selection.search(
        z, train.y, c=[0.1, 1, 10, 100], gamma=gammas, strategy="ovr", folds=masks
    )
    middle = time.perf_counter()
    logs, losses = descend(z, train.y, masks, gamma)
    predicted = svm.predict(fit(logs, z, train.y), z_test * jnp.exp(logs["scales"]))
    results: dict[str, Any] = {
        "grid": search.best
        | {"accuracy": metrics.accuracy(test.y, search.predict(z_test)), "seconds": middle - start},
        "gradient": {name: np.exp(value) for name, value in logs.items()}
        | {
            "accuracy": metrics.accuracy(test.y, predicted),
            "seconds": time.perf_counter() - middle,
        },
    }
    for name, r in results.items():
        print(
            f"{name:9} C {r['c']:.3g}  gamma {r['gamma']:.3g}  "
            f"test {r['accuracy']:.1%}  {r['seconds']:.1f} s"
        )
    run.draw("grid", plots.search(search))
    run.draw(
        "losses",
        plots.curves(
            {"held-out folds": (range(len(losses)), losses)}, "Validation loss", "Steps", "Nats"
        ),
    )
    scales = {"learnt": (range(1, z.shape[1] + 1), results["gradient"]["scales"])}
    run.draw("scales", plots.curves(scales, "Scale of each eigenface", "Component", "Scale"))
    return results | {"losses": losses}


if __name__ == "__main__":
    launch.main(experiment)
