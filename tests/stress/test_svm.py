"""The SVM on awkward problems, against a float64 check of optimality and scikit-learn."""

import warnings

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from jaxface import kernels, svm
from tests.stress.problems import BATCH, FIRST_SEEDS, awkward_c, awkward_rows

SHAPES = [[12, 12, 12], [22, 2, 12], [150, 45, 5], [700, 500, 20]]


def problem(seed):
    rng = np.random.default_rng(seed)
    counts = SHAPES[rng.choice(4, p=[0.45, 0.3, 0.2, 0.05]) if seed >= BATCH else seed % 2]
    x, y, weights = awkward_rows(rng, counts)
    gamma = float(np.float32(10 ** rng.uniform(-2, 1) / x.var(axis=0, dtype=float).sum()))
    kernel = kernels.Linear() if rng.random() < 0.5 else kernels.RBF(gamma)
    return x, y, weights, awkward_c(rng), kernel, rng.choice(["ovo", "ovo", "ovr"])


def binary_problems(model, y):
    """Yields each problem's signs [N], with zero for other classes, and its alpha [N]."""
    coef, stored = np.zeros((len(model.dual_coef), len(y))), np.asarray(model.support) >= 0
    coef[:, np.asarray(model.support)[stored]] = np.abs(np.asarray(model.dual_coef))[:, stored]
    if model.strategy == "ovr":
        yield from ((np.where(y == k, 1, -1), coef[k]) for k in range(3))
    else:
        for a, b in zip(*np.triu_indices(3, 1), strict=True):
            yield 1 * (y == a) - (y == b), np.where(y == a, coef[b - 1], (y == b) * coef[a])


def check(seed):
    """Asserts that every problem reported as converged is right, and returns the statuses."""
    x, y, weights, c, kernel, strategy = problem(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"sample_weight": weights, "strategy": str(strategy)}
        # A small budget sends the largest shape through working sets.
        budget = 2**22 if seed >= BATCH and seed % 2 else None
        model = svm.fit(x, y, c=c, kernel=kernel, memory_budget=budget, **options)
    margins, centred = (
        np.asarray(svm.pairwise_decision(model, x), float),
        x - x.mean(axis=0, dtype=float),
    )
    is_linear = isinstance(kernel, kernels.Linear)
    gram = (
        centred @ centred.T
        if is_linear
        else np.exp(-kernel.gamma * cdist(centred, centred, "sqeuclidean"))
    )
    for p, (signs, alpha) in enumerate(binary_problems(model, y)):
        if not model.info.converged[p]:
            continue
        rows, objective = (signs != 0) & (weights > 0), float(model.info.dual_objective[p])
        signs, alpha, upper, margin = signs[rows], alpha[rows], c * weights[rows], margins[rows, p]
        block, slack = gram[np.ix_(rows, rows)], signs * margin - 1
        assert (alpha <= upper * (1 + 1e-6)).all() and abs(signs @ alpha) <= 1e-4 * alpha.sum(), (
            seed
        )
        assert (slack[alpha < upper * (1 - 1e-6)] > -5e-3).all() and (
            slack[alpha > 0] < 5e-3
        ).all(), seed
        # The margins follow from alpha, as far as alpha's own rounding lets that be checked.
        blur = np.finfo(model.dual_coef.dtype).eps * np.max(np.abs(block) @ alpha)
        assert np.ptp(block @ (signs * alpha) - margin) < 1e-2 + 4 * blur, seed
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            peer = SVC(kernel="precomputed", C=c, max_iter=20_000).fit(block, signs, weights[rows])
        beta, support = peer.dual_coef_[0], np.ix_(peer.support_, peer.support_)
        assert objective >= (np.abs(beta).sum() - beta @ block[support] @ beta / 2) * (1 - 1e-3), (
            seed
        )
    return np.asarray(model.info.status)


@pytest.mark.parametrize("first", FIRST_SEEDS)
def test_nothing_is_wrong_while_reporting_convergence(first):
    statuses = np.concatenate([check(seed) for seed in range(first, first + BATCH)])
    assert np.mean(statuses == 0) > 0.8  # C times the squared scale reaches 1e16, past float64.
