"""Eager fits of wide problems, which descend on the rows' inner products."""

import jax
import numpy as np
import pytest

from jaxface import softmax
from jaxface._host.rows import HostRows
from jaxface.softmax import curvature, descent, full_batch, gram, ladder, objective, stopping
from jaxface.status import ConvergenceWarning, Status
from tests.helpers import blobs
from tests.softmax.test_fit import exact
from tests.softmax.test_wide import lit_unevenly


@pytest.fixture
def spaces(monkeypatch):
    """The names of the coordinates that each descent has run in."""
    names, run = [], descent.run

    def recorded(space, *arguments, **options):
        names.append(type(space).__name__)
        return run(space, *arguments, **options)

    monkeypatch.setattr(descent, "run", recorded)
    return names


def posed(counts, form, soft=False):
    """Returns rows, their problem, and its coordinates, in float64."""
    x, y, _ = blobs(counts, 70)
    x, rng = x.astype(float), np.random.default_rng(0)
    targets = rng.dirichlet(np.ones(len(counts)), len(y)).T if soft else y
    rows = HostRows(x, x.dtype, None, len(counts), 10**9)
    problem = full_batch.pose(rows, targets, rng.uniform(0.5, 2, len(y)), 3.0, form)
    return x, problem, gram.of(problem, rows.like(x @ x.T))


def objective_of(x, y, c, weights, bias):
    logits = x.astype(float) @ np.asarray(weights, float) + np.asarray(bias, float)
    losses = np.logaddexp.reduce(logits - logits[np.arange(len(y)), y, None], axis=1)
    return losses.mean() + np.sum(np.asarray(weights, float) ** 2) / (2 * c * len(y))


@pytest.mark.parametrize("counts", [[25, 15], [12, 20, 8]], ids=["two", "three"])
@pytest.mark.parametrize("reference_class", [False, True])
@pytest.mark.parametrize("soft", [False, True])
def test_from_any_anchor_it_is_the_one_objective(counts, reference_class, soft):
    x, problem, space = posed(counts, full_batch.Form(len(counts), reference_class, True), soft)
    draws = 0.01 * np.random.default_rng(1).standard_normal((2, len(counts), len(x) + 1))
    base, moved = (objective.constrain(problem, draw) for draw in draws)
    anchored = objective.joined(base[:, :-1] @ x, 0 * base[:, -1])
    logits = objective.logits_of(problem, anchored, x)
    space = space._replace(anchor=gram.Anchor(base[:, :-1], logits, np.sum(anchored**2)))

    ours = space.evaluate(moved)
    usual = objective.evaluate(
        problem, anchored + objective.joined(moved[:, :-1] @ x, moved[:, -1])
    )
    slopes = objective.constrain(problem, usual.gradient)[:, :-1]
    np.testing.assert_allclose([ours.value, ours.size], [usual.value, usual.size], rtol=1e-12)
    for found, expected in [
        (objective.constrain(problem, ours.mixture)[:, :-1] @ x, slopes),
        (objective.constrain(problem, ours.gradient)[:, :-1], slopes @ x.T),
        (ours.gradient[:, -1], usual.gradient[:, -1]),
    ]:
        np.testing.assert_allclose(found, expected, atol=1e-11)


def test_through_all_the_rows_two_classes_get_newtons_step():
    x, problem, space = posed([25, 15], full_batch.Form(2, True, True))
    prior, here = space.at_prior()
    point = curvature.Point(space.problem, space.survey, prior, here)
    smoother = space.smoother(point, ladder.Rung(ladder.Kind.OWN_ROWS, len(x), 0, 0))
    step = smoother(here, objective.constrain(problem, here.gradient))[0]

    chance, rows = jax.nn.softmax(prior[:, -1])[0].item(), np.c_[x, np.ones(len(x))]
    gradient = problem.shares * (chance - (problem.targets == 0)) @ rows
    hessian = rows.T * problem.shares * chance * (1 - chance) @ rows
    newton = np.linalg.solve(hessian + np.diag([problem.penalty] * 70 + [0]), gradient)
    np.testing.assert_allclose(np.append(step[:-1] @ x, step[-1]), newton, atol=1e-5)


@pytest.mark.parametrize("counts", [[90, 40], [40, *[12] * 7]], ids=["two", "eight"])
@pytest.mark.parametrize("c", [0.01, 100.0])
def test_gives_scikit_learns_answer(counts, c, spaces):
    x, y = lit_unevenly(counts, 900)
    weights = np.where(np.arange(len(y)) % 20, 1.5, 0.0)
    model = softmax.fit(x + 3, y, c=c, sample_weight=weights, reference_class=len(counts) == 2)
    assert model.info.converged
    assert set(spaces) == {"Gram"}
    between = (x + x[::-1]) / 2 + 3
    expected = exact(x + 3, y, c, weights).predict_proba(between)
    np.testing.assert_allclose(softmax.predict_proba(model, between), expected, atol=2e-3)


@pytest.mark.parametrize(
    "options", [{"fit_intercept": False}, {"reference_class": True}, {"soft": 0.1}], ids=str
)
def test_each_form_agrees_with_a_traced_fit(options, spaces):
    (x, y), options = lit_unevenly([30, 20, 10], 900), dict(options)
    if share := options.pop("soft", 0):
        y = (1 - share) * np.eye(3)[y] + share / 3
    model = softmax.fit(x, y, **options)
    assert set(spaces) == {"Gram"}
    traced = jax.jit(lambda x: softmax.fit(x, y, **options))(x)
    np.testing.assert_allclose(model.info.objective, traced.info.objective, rtol=1e-5)
    np.testing.assert_allclose(model.weights, traced.weights, atol=3e-3 * abs(traced.weights).max())


def test_a_new_anchor_restores_the_digits_that_strong_directions_cost(spaces):
    x, y, _ = blobs([40] * 4, 900, spread=0.25)
    rng = np.random.default_rng(1)
    x = (x + 30 * rng.standard_normal((len(x), 3)) @ rng.standard_normal((3, 900))).astype("f4")
    model = softmax.fit(x, y)
    assert model.info.converged
    assert spaces[:2] == ["Gram", "Gram"]
    assert "Features" not in spaces
    peer = exact(x, y, 1.0)
    best = objective_of(x, y, 1.0, peer.coef_.T, peer.intercept_)
    assert objective_of(x, y, 1.0, model.weights, model.bias) <= best * (1 + 1e-6)


def with_contradictions():
    """Each row comes twice, with two labels at times, so that its part in the mixture is huge."""
    x, y = lit_unevenly([30, 20, 10], 900)
    return np.r_[x, x], np.r_[y, np.where(np.arange(len(y)) % 3, y, (y + 1) % 3)]


def test_the_features_finish_what_the_products_cannot_tell(spaces):
    x, y = with_contradictions()
    model = softmax.fit(x, y, c=1e4)
    assert (spaces[0], spaces[-1]) == ("Gram", "Features")
    assert model.info.converged
    peer = exact(x, y, 1e4)
    best = objective_of(x, y, 1e4, peer.coef_.T, peer.intercept_)
    assert objective_of(x, y, 1e4, model.weights, model.bias) <= best * (1 + 1e-5)


@pytest.mark.parametrize("max_steps", [1, 4, 12])
def test_both_descents_share_one_step_limit(max_steps):
    with pytest.warns(ConvergenceWarning, match="step limit"):
        info = softmax.fit(*with_contradictions(), c=1e4, max_steps=max_steps).info
    assert (info.status, info.steps) == (Status.STEP_LIMIT, max_steps)
    assert info.loss_history.shape == (max_steps + 1,)
    assert info.loss_history[-1] == info.objective


def test_paths_and_warm_starts_save_steps(spaces):
    x, y = lit_unevenly([20] * 6, 900)
    cs = [0.01, 0.1, 1.0, 10.0, 100.0, np.inf]
    with pytest.warns(ConvergenceWarning, match="separable"):
        *together, unbounded = softmax.path(x, y, cs)
    assert unbounded.info.status == Status.SEPARABLE
    assert spaces.count("Features") == 1
    apart = [softmax.fit(x, y, c=c) for c in cs[:-1]]
    for ours, alone in zip(together, apart, strict=True):
        np.testing.assert_allclose(ours.info.objective, alone.info.objective, rtol=1e-5)
    assert together[-1].info.steps < 0.6 * apart[-1].info.steps
    assert softmax.fit(x, y, c=100.0, warm_start=apart[-1]).info.steps <= 4


def test_a_row_that_is_not_finite_is_refused():
    x, y = lit_unevenly([90, 40], 900)
    x[1, 5] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        softmax.fit(x, y)


@pytest.mark.parametrize(("blur", "steps"), [(0, 41), (0.3, 4), (0.7, 1)])
def test_a_descent_that_idles_near_its_blur_soon_asks_for_a_new_anchor(blur, steps):
    _, problem, space = posed([12, 20, 8], full_batch.Form(3, False, True))
    tol = np.float64(2e-4)
    progress = stopping.begin(*space.at_prior(), 100)._replace(estimate=2 * tol, norm=2 * tol)
    while stopping.is_running(progress):
        progress = stopping.judged(problem, progress, np.float64(1), tol, blur * tol)
    assert (progress.status, progress.steps) == (Status.PRECISION_LIMIT, steps)
