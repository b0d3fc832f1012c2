"""Searches against GridSearchCV, and gradients through many small SVMs against qpax."""

import functools
import importlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmarks.case import OURS, Case, Entry
from experiments.benchmarks.data import Source, Split
from experiments.benchmarks.svms import PEERS
from jaxface import model_selection, svm

_WAYS = _SHOTS = 5


def _search(who: str, grid: dict[str, Any], data: Split) -> Entry:
    masks = model_selection.stratified_folds(data.y, 5)
    if who == OURS:
        fit = functools.partial(model_selection.search, data.x, data.y, folds=masks, **grid)
        return Entry(lambda: fit().mean_scores, _judge_scores)
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import Pipeline

    module = functools.partial(importlib.import_module, package=PEERS[who])
    steps = [
        ("svc", module(".svm").SVC(kernel="rbf" if "gamma" in grid else "linear", break_ties=True))
    ]
    if "components" in grid:
        steps.insert(0, ("pca", module(".decomposition").PCA(random_state=0)))
    names = {"c": "svc__C", "gamma": "svc__gamma", "components": "pca__n_components"}
    splits = [(np.flatnonzero(mask), np.flatnonzero(mask == 0)) for mask in masks]
    peer = GridSearchCV(
        Pipeline(steps), {names[k]: v for k, v in grid.items()}, cv=splits, n_jobs=2
    )
    return Entry(lambda: peer.fit(data.x, data.y).cv_results_["mean_test_score"], _judge_scores)


def _judge_scores(scores: np.ndarray) -> dict[str, float]:
    return {"mean score": scores.mean(), "best score": scores.max()}


def _qpax_margins(support: jax.Array, queries: jax.Array) -> jax.Array:
    """Returns one-vs-one margins from the same duals, solved by qpax's differentiable QP."""
    import qpax

    size = 2 * _SHOTS
    signs, eye = jnp.repeat(jnp.array([1.0, -1.0]), _SHOTS), jnp.eye(size)
    bounds = (jnp.vstack([-eye, eye]), jnp.repeat(jnp.array([0.0, 1.0]), size))

    def pair_margins(rows: jax.Array) -> jax.Array:
        gram = rows @ rows.T
        alpha = qpax.solve_qp_primal(
            signs[:, None] * gram * signs, -jnp.ones(size), signs[None], jnp.zeros(1), *bounds
        )
        beta, free = signs * alpha, jax.lax.stop_gradient(alpha * (1 - alpha)) ** 2
        return queries @ (beta @ rows) + free @ (signs - gram @ beta) / free.sum()

    by_class = support.reshape(_WAYS, _SHOTS, -1)
    pairs = by_class[np.transpose(np.triu_indices(_WAYS, 1))].reshape(-1, size, support.shape[1])
    return jax.vmap(pair_margins)(pairs).T


def _our_margins(support: jax.Array, queries: jax.Array) -> jax.Array:
    return svm.pairwise_decision(svm.fit(support, np.repeat(np.arange(_WAYS), _SHOTS)), queries)


def _episodes(who: str, z: np.ndarray) -> Entry:
    margins = jax.vmap(_our_margins if who == OURS else _qpax_margins)
    function = jax.jit(
        jax.value_and_grad(lambda z: jnp.mean(jax.nn.softplus(margins(z[:, 0], z[:, 1]))))
    )
    return Entry(
        lambda: function(z), lambda out: {"loss": out[0], "gradient norm": jnp.linalg.norm(out[1])}
    )


def _embeddings(source: Source) -> np.ndarray:
    """Returns [episodes, support and queries, rows, features]."""
    rng = np.random.default_rng(source.seed)
    z = rng.standard_normal((256, 1, _WAYS, 1, 64)) + rng.standard_normal(
        (256, 2, _WAYS, _SHOTS, 64)
    )
    return (z / 8).reshape(256, 2, -1, 64).astype(np.float32)


def _search_case(title: str, load: Any, **grid: list[Any]) -> Case:
    return Case(title, load, {who: functools.partial(_search, who, grid) for who in (OURS, *PEERS)})


CASES = {
    "search_orl": _search_case(
        "Search, ORL, 5 sizes x 4 C x 5 folds",
        Source.orl,
        components=[10, 20, 40, 60, 80],
        c=[0.01, 0.1, 1, 10],
    ),
    "search_satimage": _search_case(
        "Search, satimage, 4 C x 4 gamma x 5 folds",
        lambda source: source.libsvm("satimage.scale"),
        c=[0.1, 1, 10, 100],
        gamma=[0.03, 0.1, 0.3, 1],
    ),
    "episodes": Case(
        "Value and gradient of 256 episodes, 5-way, 5-shot",
        _embeddings,
        {who: functools.partial(_episodes, who) for who in (OURS, "qpax")},
    ),
}
