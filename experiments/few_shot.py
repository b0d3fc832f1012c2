"""Few-shot learning through an SVM head, after MetaOptNet (Lee et al. 2019).

A small convolutional embedding is trained so that a linear SVM, fitted to a few photos of each of
five people, names their other photos. It is tested on people it has not seen.
"""

import itertools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import tqdm
from absl import flags

from jaxface import io, launch, plots, svm

DATA = flags.DEFINE_string("data", None, "Labelled face images. The default is ORL.")
WAYS = flags.DEFINE_integer("ways", 5, "People in an episode.", lower_bound=2)
SHOTS = flags.DEFINE_integer("shots", 1, "Photos a person for the SVM.", lower_bound=1)
QUERIES = flags.DEFINE_integer("queries", 3, "Photos a person to name.", lower_bound=1)
STEPS = flags.DEFINE_integer("steps", 300, "Optimiser steps.", lower_bound=1)
EPISODES = flags.DEFINE_integer("episodes", 8, "Episodes in a step.", lower_bound=1)
TEST_EPISODES = flags.DEFINE_integer(
    "test_episodes", 600, "Episodes of unseen people.", lower_bound=2
)
TEST_SHARE = flags.DEFINE_float("test_share", 0.25, "The share of people held out.", 0, 1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 1e-3, "Adam's.")

CHANNELS = (1, 16, 32, 32)
SIDE = 32


def initial_filters(key: jax.Array) -> list[jax.Array]:
    shapes = [(3, 3, *pair) for pair in itertools.pairwise(CHANNELS)]
    keys = jax.random.split(key, len(shapes))
    return [
        jax.nn.initializers.he_normal()(key, shape) for key, shape in zip(keys, shapes, strict=True)
    ]


@jax.jit
def embed(filters: list[jax.Array], images: jax.Array) -> jax.Array:
    """Maps standardised images [N, side, side] to unit vectors."""
    x = images[..., None]
    for kernel in filters:
        x = jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        count, height, width, channels = x.shape
        x = jax.nn.relu(x).reshape(count, height // 2, 2, width // 2, 2, channels).mean(axis=(2, 4))
    x = x.reshape(len(x), -1)
    return x * jax.lax.rsqrt(jnp.sum(x * x, axis=1, keepdims=True) + 1e-12)


def episode_outcome(z: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the loss and accuracy on the queries, from embeddings [ways, shots + queries, E]."""
    ways, shots = WAYS.value, SHOTS.value
    chex.assert_shape(z, (ways, shots + QUERIES.value, None))
    support, queries = (part.reshape(-1, z.shape[-1]) for part in jnp.split(z, [shots], axis=1))
    model = svm.fit(support, np.repeat(np.arange(ways), shots), c=10.0, strategy="ovr")
    scores, truth = svm.scores(model, queries), np.repeat(np.arange(ways), QUERIES.value)
    loss = optax.softmax_cross_entropy_with_integer_labels(5 * scores, truth).mean()
    return loss, jnp.mean(scores.argmax(axis=1) == truth)


def draw_episodes(rng: np.random.Generator, people: list[np.ndarray], count: int) -> np.ndarray:
    """Returns indices of photos [count, ways, shots + queries]."""
    each = SHOTS.value + QUERIES.value
    chosen = [rng.choice(len(people), WAYS.value, replace=False) for _ in range(count)]
    return np.array(
        [[rng.choice(people[p], each, replace=False) for p in episode] for episode in chosen]
    )


def experiment(run: launch.Run) -> dict[str, Any]:
    data = io.read(DATA.value) if DATA.value else io.load_orl()
    if data.x.ndim != 3:
        raise ValueError(f"{DATA.value} does not hold grey images")
    images = jax.image.resize(data.x.astype(np.float32), (len(data.x), SIDE, SIDE), "linear")
    images = jax.nn.standardize(images, axis=(1, 2))
    rng = np.random.default_rng(run.seed)
    people = [np.flatnonzero(data.y == person) for person in rng.permutation(len(data.names))]
    people = [photos for photos in people if len(photos) >= SHOTS.value + QUERIES.value]
    held_out = round(TEST_SHARE.value * len(people))
    unseen, seen = people[:held_out], people[held_out:]
    if min(len(seen), len(unseen)) < WAYS.value:
        raise ValueError(f"training and testing each need {WAYS.value} people with enough photos")
    optimiser = optax.adam(LEARNING_RATE.value)

    @jax.jit
    def step(filters: Any, state: Any, batch: jax.Array) -> tuple[Any, Any, jax.Array]:
        def loss(filters: Any) -> jax.Array:
            z = embed(filters, batch.reshape(-1, SIDE, SIDE)).reshape(*batch.shape[:3], -1)
            return jax.vmap(episode_outcome)(z)[0].mean()

        value, gradient = jax.value_and_grad(loss)(filters)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(filters, updates), state, value

    filters = untrained = initial_filters(jax.random.key(run.seed))
    state, losses = optimiser.init(filters), []
    for _ in tqdm.trange(STEPS.value, desc="Training", delay=1):
        filters, state, value = step(
            filters, state, images[draw_episodes(rng, seen, EPISODES.value)]
        )
        losses.append(float(value))
    episodes, results = draw_episodes(rng, unseen, TEST_EPISODES.value), dict[str, Any]()
    outcomes = jax.jit(jax.vmap(episode_outcome))
    for name, parameters in {"untrained": untrained, "trained": filters}.items():
        accuracy = np.asarray(outcomes(embed(parameters, images)[episodes])[1])
        results[name] = {
            "accuracy": accuracy.mean(),
            "standard_error": accuracy.std() / len(accuracy) ** 0.5,
        }
        print(
            f"{name:10} {accuracy.mean():.1%} +- {results[name]['standard_error']:.1%} "
            f"on {len(unseen)} unseen people"
        )
    run.draw(
        "losses",
        plots.curves(
            {"training episodes": (range(len(losses)), losses)}, "Query loss", "Steps", "Nats"
        ),
    )
    return results | {"losses": losses}


if __name__ == "__main__":
    launch.main(experiment)
