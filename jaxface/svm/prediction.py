"""Margins, scores, labels and probabilities for new rows, in bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface._host import chunks, inputs, labels, precision
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray
from jaxface.svm import margins
from jaxface.svm.margins import Evaluator
from jaxface.svm.model import Model


def _evaluate(
    function: Callable[[Evaluator, Array], Array], model: Model, x: Any, memory_budget: int | None
) -> AnyArray:
    x = inputs.as_rows(x, features=len(model.offset))

    def run(x: AnyArray) -> AnyArray:
        chunk = margins.chunk_rows(model, memory_budget)
        x = arrays.cast(x, arrays.working_dtype(model.bias))
        return chunks.map_rows(function, margins.evaluator_of(model), x, chunk)

    if not model.needs_float64 or jax.enable_x64.value:
        return run(x)
    if inputs.is_traced(model, x) or inputs.under_jit():
        raise ValueError(
            "this model's margins would be wrong in float32: call it outside jit, vmap and grad, "
            "set jax_enable_x64, or fit with a lower c"
        )
    with precision.float64_on_host():
        return run(np.asarray(x))


def _pairwise(evaluator: Evaluator, x: Array) -> Array:
    return margins.margins(evaluator, x).T


def _in_class_order(evaluator: Evaluator, values: Array) -> Array:
    """Returns [M, K] from [K, M] in the evaluator's order."""
    return (values[jnp.argsort(evaluator.order)] if len(evaluator.groups) > 1 else values).T


def _scores_of_duels(evaluator: Evaluator, duels: Array) -> Array:
    # A drawn duel gives each side half a vote, so that the classes' numbering cannot matter.
    votes = (len(duels) - 1 + jnp.sum(jnp.sign(duels), axis=1)) / 2
    total = jnp.sum(duels, axis=1)
    scores = votes + total / (3 * (jnp.abs(total) + 1))
    # Rounding can merge the scores of classes with equal votes. The larger total gets the last bit.
    fixed = lax.stop_gradient(scores)
    top = jnp.max(fixed, axis=0)
    contenders = jnp.where(fixed == top, total, -jnp.inf)
    loses = (fixed == top) & (contenders < jnp.max(contenders, axis=0))
    return _in_class_order(evaluator, scores + loses * (jnp.nextafter(top, -jnp.inf) - top))


def _scores(evaluator: Evaluator, x: Array) -> Array:
    model = evaluator.model
    if model.strategy == "ovo":
        return _scores_of_duels(evaluator, margins.duels(evaluator, x))
    scores = _pairwise(evaluator, x)
    lowest = jnp.min(scores, axis=1, keepdims=True)
    return jnp.where(model.present, scores, lowest - 1 - jnp.abs(lowest))


def _winners(evaluator: Evaluator, x: Array) -> Array:
    return jnp.argmax(_scores(evaluator, x), axis=1).astype(jnp.int32)


def _winners_and_margins(evaluator: Evaluator, x: Array) -> Array:
    if evaluator.model.strategy == "ovr":
        scores = leads = _scores(evaluator, x)
    else:
        duels = margins.duels(evaluator, x)
        scores, present = (
            _scores_of_duels(evaluator, duels),
            evaluator.model.present[evaluator.order],
        )
        rivals = present & ~jnp.eye(len(duels), dtype=bool)
        leads = _in_class_order(
            evaluator, jnp.min(duels, 1, where=rivals[..., None], initial=jnp.inf)
        )
    winners = jnp.argmax(scores, axis=1, keepdims=True)
    return jnp.hstack([winners.astype(leads.dtype), jnp.take_along_axis(leads, winners, axis=1)])


def _probabilities(evaluator: Evaluator, x: Array) -> Array:
    model = evaluator.model
    assert model.slope is not None
    if model.strategy == "ovr":
        scores = _scores(evaluator, x)
        logits = model.slope * scores
    else:
        # Price et al. (1995): p_i is proportional to 1 / sum_j (odds of j against i).
        duels = margins.duels(evaluator, x)
        scores = _scores_of_duels(evaluator, duels)
        rivals = model.present[evaluator.order][:, None]
        odds = jax.nn.logsumexp(-model.slope * duels, axis=1, where=rivals)
        logits = -_in_class_order(evaluator, odds)
    # Coupling can rank a near tie differently from the vote. The vote's winner stays on top.
    wins = jax.nn.one_hot(jnp.argmax(scores, axis=1), len(model.present), dtype=bool)
    best_rival = jnp.max(logits, axis=1, where=model.present & ~wins, initial=-jnp.inf)[:, None]
    lead = 1e-4 * (1 + jnp.abs(best_rival) / 16)
    logits = jnp.where(wins, jnp.maximum(logits, best_rival + lead), logits)
    return jax.nn.softmax(logits, axis=1, where=model.present)


def pairwise_decision(model: Model, x: Any, *, memory_budget: int | None = None) -> Array:
    """Returns the margins [N, P] of (0, 1), (0, 2), ..., (1, 2), ...; positive is the first class.

    For a one-vs-rest model, they are the margins [N, K] of each class against the rest.
    """
    return chunks.to_device(_evaluate(_pairwise, model, x, memory_budget))


def scores(model: Model, x: Any, *, memory_budget: int | None = None) -> Array:
    """Returns scores [N, K]: votes with ties broken by summed margins, or one-vs-rest margins."""
    return chunks.to_device(_evaluate(_scores, model, x, memory_budget))


def predict(model: Model, x: Any, *, memory_budget: int | None = None) -> Array:
    """Returns the label [N] of each row's highest score."""
    return labels.labels_at(model.classes, _evaluate(_winners, model, x, memory_budget))


def predict_with_margin(
    model: Model, x: Any, *, memory_budget: int | None = None
) -> tuple[Array, Array]:
    """Returns `predict`'s labels [N], and their margins [N] over the rest or the closest rival."""
    both = _evaluate(_winners_and_margins, model, x, memory_budget)
    return labels.labels_at(model.classes, both[:, 0].astype(np.int32)), chunks.to_device(
        both[:, 1]
    )


def predict_proba(model: Model, x: Any, *, memory_budget: int | None = None) -> Array:
    """Returns probabilities [N, K], the highest of which is at the predicted class."""
    if model.slope is None:
        raise ValueError("this model has no probabilities; fit it with probability=True")
    return chunks.to_device(_evaluate(_probabilities, model, x, memory_budget))
