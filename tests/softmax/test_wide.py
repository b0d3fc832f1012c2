"""Wide problems that are nearly separable, where a few rows hold each class's curvature."""

import jax
import numpy as np
import pytest

from jaxface import softmax
from jaxface._host.rows import HostRows
from jaxface._math import factor
from jaxface.softmax import (
    curvature,
    full_batch,
    ladder,
    lbfgs,
    objective,
    own_rows,
    precondition,
    stopping,
)
from jaxface.status import ConvergenceWarning
from tests.helpers import blobs, finite_difference
from tests.softmax.test_fit import exact


def lit_unevenly(counts, features):
    """Returns classes that a few strong directions hide, as lighting hides faces."""
    x, y, _ = blobs(counts, features, spread=0.25)
    rng = np.random.default_rng(1)
    lights = rng.standard_normal((len(x), 6)) @ rng.standard_normal((6, features))
    return ((x + 2 * lights) * rng.uniform(0.2, 2, (len(x), 1))).astype(np.float32), y


def kinds(x, y):
    plan = full_batch.plan_for(x.shape, y.max() + 1, 1, 10**8, may_sample=True)
    return [rung.kind for rung in plan.descent.rungs]


@pytest.mark.parametrize("counts", [[25, 15], [12, 20, 8]], ids=["two", "three"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_through_all_the_rows_each_block_is_inverted_exactly(counts, fit_intercept):
    x, y, _ = blobs(counts, 70)
    x, rng = x * np.geomspace(0.1, 100, 70), np.random.default_rng(0)
    form = full_batch.Form(len(counts), False, fit_intercept)
    rows = HostRows(x, x.dtype, None, len(counts), 10**9)
    problem = full_batch.pose(rows, y, rng.uniform(0.5, 2, len(y)), 3.0, form)
    survey = full_batch.prepare(problem, full_batch.plan_for(x.shape, 3, 1, 10**8, True)).survey
    parameters = 0.01 * rng.standard_normal((len(counts), 71))
    point = curvature.Point(problem, survey, parameters, objective.evaluate(problem, parameters))
    by_row = curvature.by_class(point)
    chances = jax.nn.softmax(parameters[:, :-1] @ x.T + parameters[:, -1:], axis=0)
    bends = problem.shares * chances * (1 - chances) * len(counts) / (len(counts) - 1)
    np.testing.assert_allclose(by_row, bends[: len(by_row)], atol=1e-7)

    slopes = rng.standard_normal((len(by_row), 70))
    steps = own_rows.inverse_of(point, len(x), by_row)[0](slopes)
    for weights, slope, step in zip(by_row, slopes, steps, strict=True):
        centred = x - fit_intercept * np.average(x, axis=0, weights=weights)
        block = centred.T * weights @ centred + problem.penalty * np.eye(70)
        np.testing.assert_allclose(step, np.linalg.solve(block, slope), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("counts", "transform"),
    [([400, 200], lambda f: f), ([100, *[40] * 11], lambda f: f), ([60, *[25] * 11], jax.jit)],
    ids=["two classes", "twelve", "twelve under jit"],
)
def test_a_large_c_takes_few_steps_to_scikit_learns_answer(counts, transform):
    x, y = lit_unevenly(counts, 420)
    assert ladder.Kind.OWN_ROWS in kinds(x, y)
    weights = np.where(np.arange(len(y)) % 20, 1.0, 0.0)
    options = {"c": 100.0, "sample_weight": weights, "reference_class": len(counts) == 2}
    model = transform(lambda x: softmax.fit(x, y, **options))(x)
    assert model.info.converged
    assert model.info.steps < 50
    between = (x + x[::-1]) / 2  # Rows of the fit are too sure to tell answers apart.
    expected = exact(x, y, 100.0, weights).predict_proba(between)
    np.testing.assert_allclose(softmax.predict_proba(model, between), expected, atol=2e-3)


def test_a_separable_fit_gives_new_rows_their_probabilities_in_any_order_of_the_rows():
    x, y = lit_unevenly([400, 200], 420)
    weights, between = np.where(np.arange(len(y)) % 20, 1.0, 0.0), (x + x[::-1]) / 2
    expected = exact(x, y, 100.0, weights).predict_proba(between)
    for seed in range(8):
        order = np.random.default_rng(seed).permutation(len(y))
        options = {"c": 100.0, "sample_weight": weights[order], "reference_class": True}
        model = softmax.fit(x[order], y[order], **options)
        np.testing.assert_allclose(softmax.predict_proba(model, between), expected, atol=1.5e-3)


def test_the_derivative_in_c_equals_a_finite_difference(float64):
    x, y = lit_unevenly([90, 60], 400)
    assert kinds(x, y)[0] is ladder.Kind.OWN_ROWS

    def size(c):
        return (softmax.fit(x.astype(float), y, c=c, tol=1e-10).weights ** 2).sum()

    np.testing.assert_allclose(jax.grad(size)(2.0), finite_difference(size, 2.0, 1.0), rtol=1e-4)


def test_a_batch_of_inverse_roots_survives_a_singular_member():
    x = np.random.default_rng(0).standard_normal((6, 60, 90))
    x[2, 1:] = x[2, 0]
    matrices = x @ x.mT
    roots = factor.inverse_root(matrices, matrices.diagonal(0, 1, 2))
    assert np.isfinite(roots).all()
    products = np.delete(roots @ matrices @ roots.mT, 2, axis=0)
    np.testing.assert_allclose(products, np.broadcast_to(np.eye(60), products.shape), atol=1e-8)


def test_the_memory_gives_the_textbook_bfgs_step_once_its_ring_has_turned():
    rng = np.random.default_rng(0)
    hessian, first = (a @ a.T + np.eye(9) for a in rng.standard_normal((2, 9, 9)))
    moves, gradient = rng.standard_normal((6, 9)), rng.standard_normal(9)
    memory, scale = lbfgs.empty(4, gradient, 1.0), 1.0
    for move in moves:
        change = hessian @ move
        memory = lbfgs.remember(memory, move, change, first @ change)
        scale *= ((move @ change) / (change @ first @ change) / scale) ** lbfgs._GAIN
    inverse = first * scale
    for move in moves[-4:]:
        change = hessian @ move
        turn = np.eye(9) - np.outer(move, change) / (move @ change)
        inverse = turn @ inverse @ turn.T + np.outer(move, move) / (move @ change)
    step = lbfgs.newton_step(memory, gradient, first @ gradient)
    np.testing.assert_allclose(step, inverse @ gradient, rtol=1e-9)


def test_conjugated_unit_steps_solve_a_quadratic_as_conjugate_gradients_do():
    rng = np.random.default_rng(0)
    hessian = np.diag(np.repeat([0.3, 0.6, 1.0, 1.7], 10))  # Four values need four directions.
    gradient = rng.standard_normal(40)
    memory, pair = lbfgs.empty(12, gradient, 1.0), lbfgs.Pair(*np.zeros((3, 40)))
    for _ in range(5):
        move = -lbfgs.newton_step(memory, gradient, gradient)
        change = hessian @ move
        pair = lbfgs.conjugated(lbfgs.Pair(move, change, change), pair)
        memory, gradient = lbfgs.remember(memory, *pair), gradient + change
    np.testing.assert_allclose(gradient, 0, atol=1e-10)


def test_weights_that_cancel_on_every_row_do_not_pass_for_converged():
    x, y, _ = blobs([60, 60], 4, spread=0.3)
    x = 1000 * np.c_[x, x[:, 0]].astype(float)
    rows = HostRows(x, x.dtype, None, 2, 10**9)
    problem = full_batch.pose(rows, y, np.ones(len(y)), 1.0, full_batch.Form(2, True, True))
    survey = full_batch.prepare(problem, full_batch.plan_for(x.shape, 2, 1, 10**8, True)).survey
    peer = exact(x, y, 1.0)
    best = np.stack([-np.append(peer.coef_, peer.intercept_), np.zeros(6)])
    idle = best + np.outer([1, 0], [1, 0, 0, 0, -1, 0])
    at_best, at_idle = (objective.evaluate(problem, point) for point in (best, idle))
    assert stopping.duality_gap(problem, survey, best, at_best) < 1e-6
    gap = stopping.duality_gap(problem, survey, idle, at_idle)
    np.testing.assert_allclose(gap, 1 - at_best.value / at_idle.value, rtol=1e-3)


def test_an_indefinite_preconditioner_still_gives_steps_downhill(monkeypatch):
    at = precondition.at
    monkeypatch.setattr(precondition, "at", lambda *where: lambda slopes: -at(*where)(slopes))
    x, y, _ = blobs([30, 20, 10], 4, spread=0.5)
    with pytest.warns(ConvergenceWarning, match="step limit"):
        history = softmax.fit(x, y, max_steps=3).info.loss_history
    assert (np.diff(history) < 0).all()
