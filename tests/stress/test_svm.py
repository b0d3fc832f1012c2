"""Every family of SVM on awkward problems, against a float64 check of optimality and scikit-learn.

The long search also draws thousands of rows, and fits under jit and under a plain grad.
"""

import collections
import dataclasses
import functools
import warnings
from typing import Any

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from jaxface import kernels, svm
from tests.stress.problems import BATCH, FIRST_SEEDS, as_in_a_table, awkward_c, awkward_rows

SHAPES = [[12, 12, 12], [22, 2, 12], [190, 7, 3], [700, 500, 20], [2900, 90, 10], [5000, 4900, 100]]
CHANCES = [0.4, 0.3, 0.22, 0.05, 0.02, 0.01]
SLACK = 5e-3


@dataclasses.dataclass
class Case:
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    c: float
    gamma: float | None  # None is a linear kernel
    family: str
    mode: str
    memory_budget: Any


def draw(seed):
    rng, is_quick = np.random.default_rng(seed), seed < BATCH
    counts = SHAPES[seed % 3 if is_quick else rng.choice(len(SHAPES), p=CHANCES)]
    x, y, weights = awkward_rows(rng, counts)
    x, _ = as_in_a_table(rng, x)
    spread = np.median(np.sum((x - np.median(x, axis=0)) ** 2, axis=1, dtype=float)) or 1.0
    gamma = float(np.float32(10 ** rng.uniform(-2, 1) / spread)) if rng.random() < 0.5 else None
    family = str(rng.choice(["ovo", "ovo", "ovr", "regression", "one class"]))
    c = awkward_c(rng) if len(x) < 1000 or not gamma else float(10 ** rng.uniform(-2, 2))
    if family == "regression":
        y = (y + rng.standard_normal(len(y))) * 10 ** rng.uniform(-1, 2)
    if family == "one class":
        c, gamma = float(np.float32(rng.uniform(0.02, 1))), gamma or float(np.float32(1 / spread))
    mode = "eager"
    if not is_quick and counts == SHAPES[0] and family in ("ovo", "regression"):
        mode = str(rng.choice(["eager", "jit", "jit", "grad"]))
        x = x.astype(np.float32) if mode == "jit" else x  # JAX rounds what jit is given.
    # A small budget sends the larger shapes through working sets.
    budget = 2**22 if 1000 < len(x) < 2000 and seed % 2 else None
    return Case(x, y, weights, c, gamma, family, mode, budget)


def fit(family, x, y, c, kernel, weights, memory_budget=None):
    options = {"kernel": kernel, "sample_weight": weights, "memory_budget": memory_budget}
    if family == "regression":
        return svm.fit_regression(x, y, c=c, **options)
    if family == "one class":
        return svm.fit_one_class(x, nu=c, **options)
    return svm.fit(x, y, c=c, strategy=family, **options)


jitted_fit = jax.jit(fit, static_argnums=0)


def model_of(case):
    kernel = kernels.RBF(case.gamma) if case.gamma else kernels.Linear()
    y = svm.class_layout(case.y) if case.family in ("ovo", "ovr") else case.y
    if case.mode == "jit":
        return jitted_fit(case.family, case.x, y, case.c, kernel, case.weights)
    of_c = functools.partial(fit, case.family, case.x, y, kernel=kernel, weights=case.weights)
    if case.mode == "eager":
        return of_c(case.c, memory_budget=case.memory_budget)
    slope, model = jax.grad(
        lambda c: (lambda m: (m.info.dual_objective.sum(), m))(of_c(c)), has_aux=True
    )(case.c)
    assert np.isfinite(slope) or not model.info.converged.all()
    return model


def duals(model, case):
    """Yields each problem's beta, its linear terms for rising and falling, and its bounds."""
    y, limit = case.y, case.c * case.weights
    coef, stored = np.zeros((len(model.dual_coef), len(y))), np.asarray(model.support) >= 0
    coef[:, np.asarray(model.support)[stored]] = np.asarray(model.dual_coef)[:, stored]
    if case.family == "one class":
        yield coef[0], 0 * limit, 0 * limit, 0 * limit, case.weights
    elif case.family == "regression":
        rising, falling = y - np.where(coef[0] < 0, -0.1, 0.1), y - np.where(coef[0] > 0, 0.1, -0.1)
        yield coef[0], rising, falling, -limit, limit
    else:
        problems = [(np.where(y == k, 1, -1), coef[k]) for k in range(len(coef))]
        if case.family == "ovo":
            problems = [
                (1 * (y == a) - (y == b), np.where(y == a, coef[b - 1], (y == b) * coef[a]))
                for a, b in zip(*np.triu_indices(3, 1), strict=True)
            ]
        for signs, beta in problems:
            yield beta, signs, signs, -limit * (signs < 0), limit * (signs > 0)


def check(seed):
    """Asserts that every problem reported as converged is right, and returns the statuses."""
    case = draw(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = model_of(case)
    if model.needs_float64 and case.mode == "grad":
        return [(case.mode, "refused")]
    if case.family == "regression":
        margins = np.asarray(svm.predict(model, case.x), float)[:, None]
    else:
        margins = np.asarray(svm.pairwise_decision(model, case.x), float)
    x = case.x - np.median(case.x, axis=0).astype(float)
    probes = np.random.default_rng(0).permutation(len(x))[:300]
    gram = (
        np.exp(-case.gamma * cdist(x[probes], x, "sqeuclidean")) if case.gamma else x[probes] @ x.T
    )
    unit = max(np.std(case.y), 1) if case.family == "regression" else 1
    for p, (beta, rising, falling, lower, upper) in enumerate(duals(model, case)):
        if not model.info.converged[p]:
            continue
        margin, room = margins[:, p], 1e-6 * (upper - lower)
        total = case.c * case.weights.sum() if case.family == "one class" else 0
        assert (beta <= upper + room).all() and (beta >= lower - room).all(), seed
        assert abs(beta.sum() - total) <= 1e-4 * np.abs(beta).sum(), seed
        slack = SLACK * unit + 1e-5 * total
        assert ((rising - margin)[beta < upper - room] < slack).all(), seed
        assert ((falling - margin)[beta > lower + room] > -slack).all(), seed
        # The margins follow from beta, as far as the rounding of both lets that be checked.
        eps, own = 4 * np.finfo(model.dual_coef.dtype).eps, (upper > lower)[probes]
        expected, blur = gram @ beta, eps * (np.abs(gram) @ np.abs(beta))
        if not case.gamma:  # The weights' distance from beta's own is part of the duality gap.
            weights = np.asarray(svm.linear_weights(model), float)[p]
            drift = np.maximum(abs(weights - beta @ x) - 4 * eps * (abs(beta) @ abs(x)), 0)
            assert drift @ drift <= 1e-6 * abs(model.info.dual_objective[p]), seed
            expected, blur = x[probes] @ weights, eps * (abs(x[probes]) @ abs(weights))
        blur, offsets = blur + 1e-3 * abs(expected) + slack, expected - margin[probes]
        assert not own.any() or (offsets - blur)[own].max() < (offsets + blur)[own].min(), seed
        if case.family in ("ovo", "ovr") and len(x) <= 300:
            rows = np.flatnonzero(upper > lower)
            block = gram[np.argsort(probes)][np.ix_(rows, rows)]
            reached = peer_objective(block, rising[rows], case.c, case.weights[rows])
            assert model.info.dual_objective[p] >= reached * (1 - 1e-3), seed
    return [(case.mode, int(status)) for status in np.asarray(model.info.status)]


def peer_objective(gram, signs, c, weights):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            peer = SVC(kernel="precomputed", C=c, max_iter=20_000).fit(gram, signs, weights)
        except ValueError:  # It overflowed.
            return 0
    beta, support = peer.dual_coef_[0], np.ix_(peer.support_, peer.support_)
    rounding = 1e-15 * np.abs(beta) @ np.abs(gram[support]) @ np.abs(beta)
    return max(np.abs(beta).sum() - beta @ gram[support] @ beta / 2 - rounding, 0)


@pytest.mark.parametrize("first", FIRST_SEEDS)
def test_nothing_is_wrong_while_reporting_convergence(first):
    counts = collections.Counter(one for seed in range(first, first + BATCH) for one in check(seed))
    print(dict(counts))
    eager = sum(count for (mode, _), count in counts.items() if mode == "eager")
    assert counts["eager", 0] > 0.8 * eager  # C times the squared scale goes far past float64.


@pytest.mark.parametrize("seed", [500_020, 500_194, 500_280])
def test_a_far_outlier_keeps_its_tiny_coefficient(seed):
    assert ("eager", 0) in check(seed)
