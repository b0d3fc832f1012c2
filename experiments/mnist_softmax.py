"""Softmax regression on MNIST: Stanford's UFLDL exercise, beside the default `softmax.fit`."""

import time
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import flags

from jaxface import io, launch, metrics, plots, softmax

DATA_DIR = flags.DEFINE_string(
    "data_dir", None, "MNIST's four files. By default they are downloaded."
)
STEPS = flags.DEFINE_integer("steps", 200, "L-BFGS steps of the UFLDL protocol.", lower_bound=1)
C = flags.DEFINE_float("c", 1.0, "The default fit's inverse penalty.", lower_bound=0)


@jax.jit(static_argnames="steps")
def ufldl(
    x: jax.Array, y: jax.Array, weights: jax.Array, key: jax.Array, steps: int
) -> tuple[Any, ...]:
    """Runs plain L-BFGS on nine free classes and a reference class, with no penalty."""
    chex.assert_equal_shape_prefix([x, y, weights], 1)
    optimiser = optax.lbfgs()

    def loss(parameters: Any) -> jax.Array:
        return softmax.loss(
            parameters[0], parameters[1], x, y, reference_class=True, sample_weight=weights
        )

    def step(carry: Any, _: None) -> tuple[Any, jax.Array]:
        parameters, state = carry
        value, gradient = optax.value_and_grad_from_state(loss)(parameters, state=state)
        updates, state = optimiser.update(
            gradient, state, parameters, value=value, grad=gradient, value_fn=loss
        )
        return (optax.apply_updates(parameters, updates), state), value

    start = (0.001 * jax.random.uniform(key, (x.shape[1], 9)), jnp.zeros(9))
    (parameters, _), losses = jax.lax.scan(step, (start, optimiser.init(start)), length=steps)
    return jnp.pad(parameters[0], ((0, 0), (0, 1))), jnp.pad(parameters[1], (0, 1)), losses


def experiment(run: launch.Run) -> dict[str, Any]:
    train, test = io.load_mnist(DATA_DIR.value, part=run.share)
    # A process's share may lack a digit, so the labels come from the names and not from `y`.
    y, y_test = (part.labels.astype(np.int32) for part in (train, test))
    pixels = [part.rows / np.float32(255) for part in (train, test)]
    sums = np.array([[(pixels[0] ** power).sum(axis=0, dtype=float) for power in (1, 2)]])
    mean, mean_square = run.gather(sums).sum(axis=0) / len(run.gather(y))
    deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
    standardised = [((x - mean) / (deviation + 0.1)).astype(np.float32) for x in pixels]
    labels, is_real = run.sharded(y), run.sharded(np.ones(len(y), np.float32))

    def default_fit(x: Any) -> tuple[Any, ...]:
        model = softmax.fit(x, labels, c=C.value, sample_weight=is_real)
        history = np.asarray(model.info.loss_history)[: int(model.info.steps) + 1]
        return model.weights, model.bias, history

    def ufldl_fit(x: Any) -> tuple[Any, ...]:
        return ufldl(x, labels, is_real, jax.random.key(run.seed), STEPS.value)

    fits = {"ufldl": (standardised, ufldl_fit), "default": (pixels, default_fit)}
    y, y_test, digits = run.gather(y), run.gather(y_test), [str(digit) for digit in range(10)]
    results = {}
    for name, (rows, fit) in fits.items():
        start = time.perf_counter()
        weights, bias, losses = jax.device_get(fit(run.sharded(rows[0])))
        seconds = time.perf_counter() - start
        on_train, on_test = (run.gather(np.argmax(x @ weights + bias, axis=1)) for x in rows)
        scores = {
            "train": metrics.accuracy(y, on_train),
            "test": metrics.accuracy(y_test, on_test),
        }
        results[name] = {"accuracy": scores, "seconds_with_compilation": seconds, "losses": losses}
        print(f"{name:8} train {scores['train']:.2%}  test {scores['test']:.2%}  {seconds:.1f} s")
        pictures = weights.T.reshape(-1, *train.x.shape[1:])
        run.draw(
            f"weights_{name}",
            plots.images(pictures, digits, f"Weights, {name} fit", columns=5, signed=True),
        )
        counts = metrics.confusion_matrix(y_test, on_test, len(digits))
        run.draw(f"confusion_{name}", plots.confusion(counts, digits, f"Test set, {name} fit"))
    lines = {name: (range(len(r["losses"])), r["losses"]) for name, r in results.items()}
    run.draw(
        "losses", plots.curves(lines, "Training objective", "L-BFGS steps", "Nats a row", log="y")
    )
    return results


if __name__ == "__main__":
    launch.main(experiment)
