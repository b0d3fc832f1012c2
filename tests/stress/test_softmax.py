"""Softmax on awkward problems, against Newton's method in float64."""

import warnings

import jax
import numpy as np
import pytest
from scipy.special import softmax as chances_of

from jaxface import softmax
from tests.stress.linear_problems import problem
from tests.stress.problems import BATCH, FIRST_SEEDS


def newton_descent(x, y, weights, c, model):
    """Returns the model's objective, and the lowest that Newton's method reaches from there."""
    centre = np.median(x.astype(float), axis=0)
    rows, own = np.c_[x - centre, np.ones(len(x))], np.eye(y.max() + 1)[y]
    point = np.vstack([np.asarray(model.weights, float), model.bias])
    point[-1] += centre @ point[:-1]
    penalty = np.r_[[1 / c] * x.shape[1], 0][:, None] + 0 * point

    def objective(point):
        logits = rows @ point
        rivals = np.where(own, -np.inf, logits - logits[own == 1][:, None])
        losses = np.logaddexp(0, np.logaddexp.reduce(rivals, axis=1))
        return weights @ losses + np.sum(penalty * point**2) / 2

    first = lowest = objective(point)
    # An outlier holds Newton's steps back until its logit has moved far enough, one unit a step.
    for _ in range(60):
        chances = chances_of(rows @ point, axis=1)
        rivals = chances * (1 - own)
        residuals = rivals - own * rivals.sum(axis=1, keepdims=True)
        gradient = rows.T * weights @ residuals + penalty * point
        deviations = np.eye(own.shape[1]) - chances[:, None]
        spreads = deviations.mT * (weights[:, None] * chances)[:, None] @ deviations
        hessian = np.einsum("na,nb,nkl->akbl", rows, rows, spreads, optimize=True)
        hessian = hessian.reshape(point.size, -1) + np.diag(penalty.ravel())
        unit = 1 / np.sqrt(np.diag(hessian) + 1e-300)
        scaled = unit[:, None] * hessian * unit + 1e-14 * np.eye(point.size)
        step = (unit * np.linalg.solve(scaled, unit * gradient.ravel())).reshape(point.shape)
        moves = rows @ step
        moves = np.abs(moves - (moves * chances).sum(axis=1, keepdims=True))
        trials = (point - step / 4**i for i in range(12))
        moved = next((t for t in trials if objective(t) <= lowest * (1 + 1e-12)), None)
        if moved is None:
            break
        point, lowest = moved, objective(moved)
        if moves[(chances > 0) & (weights[:, None] > 0)].max() < 0.1:
            break
    return first, lowest


def eagerly(x, y, weights, c):
    return softmax.fit(x, y, c=c, sample_weight=weights)


@jax.jit
def _jitted(x, layout, weights, c):
    return eagerly(x, layout, weights, c)


def under_jit(x, y, weights, c):
    return _jitted(x, softmax.class_layout(y), weights, c)


def under_grad(x, y, weights, c):
    def objective(log_c):
        model = eagerly(x, y, weights, c * jax.numpy.exp(log_c))
        return model.info.objective, model

    slope, model = jax.grad(objective, has_aux=True)(0.0)
    penalty = np.sum(np.asarray(model.weights, float) ** 2) / (2 * c * weights.sum())
    np.testing.assert_allclose(slope, -penalty, rtol=1e-3, atol=1e-6 * model.info.objective)
    return model


def check(seed, fit, wide=False):
    x, y, weights, c = problem(seed, traced=fit is not eagerly, wide=wide)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = fit(x, y, weights, c)
    if model.info.converged:
        ours, best = newton_descent(x, y, weights, c, model)
        assert ours <= best * (1 + 2e-4), (seed, ours, best)
    return bool(model.info.converged)


@pytest.mark.parametrize("seed", [20271, 30402], ids=["vanishing objective", "mostly missing"])
def test_problems_that_once_misled_the_descent(seed):
    assert check(seed, eagerly)


# A trace cannot return the float64 weights that large offsets need, and jit cannot retry at all.
@pytest.mark.parametrize(("fit", "least"), [(eagerly, 0.95), (under_jit, 0.6), (under_grad, 0.75)])
@pytest.mark.parametrize("first", FIRST_SEEDS)
def test_is_not_wrong_while_reporting_convergence(first, fit, least):
    assert np.mean([check(seed, fit) for seed in range(first, first + BATCH)]) >= least


@pytest.mark.parametrize("first", FIRST_SEEDS)
def test_is_not_wrong_on_wide_problems(first):
    assert np.mean([check(seed, eagerly, wide=True) for seed in range(first, first + BATCH)]) >= 0.9
