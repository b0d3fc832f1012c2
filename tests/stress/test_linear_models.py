"""Softmax and PCA on awkward problems, against Newton's method and an SVD in float64."""

import warnings

import numpy as np
import pytest
from scipy.special import log_softmax

from jaxface import pca, softmax
from tests.stress.problems import BATCH, FIRST_SEEDS, awkward_c, awkward_rows

SHAPES = [([22, 2, 12], 5), ([30, *[3] * 19], 5), ([300, 40], 5), ([4, 4, 6], 30)]


def problem(seed):
    rng = np.random.default_rng(seed)
    return *awkward_rows(rng, *SHAPES[seed % (4 if seed >= BATCH else 2)]), awkward_c(rng)


def newton_descent(x, y, weights, c, model):
    """Returns the model's objective, and the lowest that Newton's method reaches from there."""
    mean, spread = x.mean(axis=0, dtype=float), x.std(dtype=float, axis=0).max()
    rows, own = np.c_[(x - mean) / spread, np.ones(len(x))], np.eye(y.max() + 1)[y]
    point = np.vstack([np.asarray(model.weights, float) * spread, model.bias])
    point[-1] += mean @ point[:-1] / spread
    penalty = np.r_[[1 / c / spread**2] * x.shape[1], 0][:, None] + 0 * point

    def objective(point):
        logits = rows @ point
        rivals = np.where(own, -np.inf, logits - logits[own == 1][:, None])
        losses = np.logaddexp(0, np.logaddexp.reduce(rivals, axis=1))
        return weights @ losses + np.sum(penalty * point**2) / 2

    first = objective(point)
    for _ in range(8):
        chances = np.exp(log_softmax(rows @ point, axis=1))
        rivals = chances * (1 - own)
        residuals = rivals - own * rivals.sum(axis=1, keepdims=True)
        gradient = rows.T * weights @ residuals + penalty * point
        deviations = np.eye(own.shape[1]) - chances[:, None]
        spreads = deviations.mT * (weights[:, None] * chances)[:, None] @ deviations
        hessian = np.einsum("na,nb,nkl->akbl", rows, rows, spreads, optimize=True)
        hessian = hessian.reshape(point.size, -1) + np.diag(penalty.ravel())
        unit = 1 / np.sqrt(np.diag(hessian) + 1e-300)
        step = unit * np.linalg.lstsq(unit[:, None] * hessian * unit, unit * gradient.ravel())[0]
        trials = [point, *(point - step.reshape(point.shape) / 4**i for i in range(6))]
        point = min(trials, key=objective)
    return first, objective(point)


def check_softmax(seed):
    x, y, weights, c = problem(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = softmax.fit(x, y, c=c, sample_weight=weights)
    if model.info.converged:
        ours, best = newton_descent(x, y, weights, c, model)
        assert ours <= best * (1 + 1e-4), (seed, ours, best)
    return int(model.info.status)


def check_pca(seed):
    x, _, weights, _ = problem(seed)
    method = pca.METHODS[1 + seed // 4 % (4 if seed >= BATCH else 1)]
    basis = pca.fit(x, 3, method=method, sample_weight=weights)
    centred = np.sqrt(weights)[:, None] * (x - np.average(x, 0, weights))
    exact = np.linalg.svd(centred, compute_uv=False)[:3] ** 2 / (weights.sum() - 1)
    kept = np.sum((centred @ np.asarray(basis.components).T) ** 2, axis=0) / (weights.sum() - 1)
    for variances in (basis.explained_variance, kept):
        np.testing.assert_allclose(variances, exact, 2e-2, 1e-9 * exact[0], err_msg=str(seed))
        np.testing.assert_allclose(variances, exact, 0, 1e-5 * exact[0], err_msg=str(seed))


@pytest.mark.parametrize("first", FIRST_SEEDS)
def test_softmax_is_not_wrong_while_reporting_convergence(first):
    statuses = np.array([check_softmax(seed) for seed in range(first, first + BATCH)])
    assert np.mean(statuses == 0) > 0.95


@pytest.mark.parametrize("first", FIRST_SEEDS)
def test_pca_keeps_the_largest_variances(first):
    for seed in range(first, first + BATCH):
        check_pca(seed)
