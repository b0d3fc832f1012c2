"""What eager fits promise: few programs, bounded memory, the public door, and no history."""

import dataclasses
import json
import tracemalloc

import jax
import numpy as np
import pytest
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.svm import SVC

from jaxface import kernels, svm
from jaxface._host import devices, threads
from jaxface.status import ConvergenceWarning
from jaxface.svm._backend import decomposition
from tests.helpers import blobs, run_python

X, Y, NEW = blobs([12, 12, 12])
RBF = kernels.RBF(0.2)


def assert_same_margins(model, other, rows=NEW, atol=3e-3):
    margins = (np.asarray(svm.pairwise_decision(one, rows)) for one in (model, other))
    np.testing.assert_allclose(*margins, atol=atol)


def test_random_shapes_share_a_few_programs_and_an_answer_has_no_history():
    script = """
import json, numpy as np
from jaxface import kernels, model_selection, svm
from tests.helpers import blobs, compilations

def first_answer():
    x, y, new = blobs([40, 9, 20])
    return np.asarray(svm.scores(svm.fit(x, y, kernel=kernels.RBF()), new)).tolist()

rng = np.random.default_rng(0)
with compilations() as seen:
    before = first_answer()
    for seed in range(20):
        x, y, new = blobs(rng.integers(3, 60, rng.integers(2, 9)), rng.integers(1, 50), seed)
        kernel = kernels.by_name(rng.choice(["linear", "rbf", "poly"]))
        model = svm.fit(x, y, kernel=kernel, strategy=rng.choice(["ovo", "ovr"]), probability=True)
        svm.predict(model, new[: seed + 1]), svm.predict_proba(model, x)
        svm.predict(svm.fit_regression(x, y, kernel=kernel), new), svm.fit_one_class(x)
    model_selection.search(x, y, gamma=[0.1, 1.0], folds=3)
    svm.fit(*blobs([2000, 1500])[:2], kernel=kernels.RBF())
    print(json.dumps([len(seen), before == first_answer()]))
"""
    programs, is_the_same = json.loads(run_python("-c", script))
    assert 1 <= programs <= 2 and is_the_same


def test_a_warm_start_saves_steps_and_changes_no_answer():
    x, y, new = blobs([60, 50, 40])
    cold = svm.fit(x, y, c=3.0, kernel=RBF)
    warm = svm.fit(x, y, c=3.0, kernel=RBF, warm_start=svm.fit(x, y, c=2.9, kernel=RBF))
    assert warm.info.steps.sum() < 0.8 * cold.info.steps.sum()
    assert_same_margins(warm, cold, new)
    assert not svm.fit(x, y, c=3.0, kernel=RBF, warm_start=cold).info.steps.any()
    with pytest.raises(ValueError, match="warm_start"):
        svm.fit(X, Y, warm_start=cold)


@pytest.mark.parametrize("padding", [0, 1024], ids=["short rows", "long rows"])
def test_a_fold_is_the_fit_without_its_held_out_rows(padding):
    x, fold = np.pad(X, ((0, 0), (0, padding))), np.arange(36) % 4 > (Y == 0)
    prepared = svm.prepare(x, Y, kernel=RBF, class_weight="balanced")
    model, held_out = svm.solve_fold(prepared, fold, 0.5, warm_start=svm.solve(prepared))
    alone = svm.fit(x[fold], Y[fold], c=0.5, kernel=RBF, class_weight="balanced")
    expected = svm.pairwise_decision(alone, x[~fold])
    np.testing.assert_allclose(svm.pairwise_decision(model, held_out), expected, atol=3e-3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        prepared.strategy = "ovr"


@pytest.mark.parametrize("counts", [[7, 12], [9, 31], [14, 23], [1900, 2700]])
def test_with_every_row_at_its_bound_the_bias_is_in_the_middle_of_its_interval(counts):
    x, y, _ = blobs(counts, spread=0.3)
    model = svm.fit(x, y, c=1e-3, kernel=RBF, class_weight="balanced")
    margins = np.asarray(svm.pairwise_decision(model, x))[:, 0]
    assert margins[y == 0].max() == pytest.approx(-margins[y == 1].min(), abs=1e-4)


def test_a_path_of_c_reuses_a_model_only_while_it_touches_no_bound():
    x, y, new = blobs([20, 20, 20], spread=2.0)
    weights, cs = np.where(np.arange(60) % 3, 1, 0.05), [0.1, 10.0, 1e3, 1e4, 0.5]
    prepared, fold = svm.prepare(x, y, kernel=RBF), (weights, np.arange(2))
    (models,) = svm.cross_validate(prepared, [fold], cs, lambda model, *_: model)
    assert len(set(models)) == 4
    for c, model in zip(cs, models, strict=True):
        assert_same_margins(model, svm.fit(x, y, c=c, kernel=RBF, sample_weight=weights), new)


@pytest.mark.parametrize("c", [0.01, 1.0, 30.0])
def test_a_large_linear_fit_reaches_the_optimum_in_few_steps_of_smo(c):
    x, y, _ = blobs([2000, 2500], features=12, spread=0.6)
    weights = np.float32(np.arange(4500) % 3)
    model = svm.fit(x, y, c=c, sample_weight=weights)
    margins = np.asarray(svm.pairwise_decision(model, x), float)[:, 0]
    primal = np.sum(model.weights**2) / 2 + c * weights @ np.maximum(1 - (1 - 2 * y) * margins, 0)
    np.testing.assert_allclose(model.info.dual_objective, primal, rtol=1e-4)
    assert model.info.steps < 1000 and weights[model.support].all()


@pytest.mark.parametrize(("classes", "rows"), [(30, 6), (46, 40)])
def test_many_short_pairs_match_libsvm(classes, rows):
    x, y, new = blobs(rows - np.arange(classes) % 3, features=8)
    peer = SVC(gamma=0.2, tol=1e-5, decision_function_shape="ovo").fit(x, y)
    margins = svm.pairwise_decision(svm.fit(x, y, kernel=RBF), new)
    np.testing.assert_allclose(margins, peer.decision_function(new), atol=2e-3)


def test_very_many_classes_vote_a_strip_at_a_time(monkeypatch):
    x, y, new = blobs([1] * 30 + [3] * 28 + [40, 9])
    model, new = svm.fit(x, y, kernel=RBF, probability=True), np.tile(new, (2, 1))
    functions = (svm.predict, svm.scores, svm.predict_proba)
    expected = [function(model, new) for function in functions]
    monkeypatch.setattr("jaxface.svm.margins.MOST_CLASSES_AT_ONCE", 20)
    for function, whole in zip(functions, expected, strict=True):
        np.testing.assert_allclose(function(model, new), whole, atol=1e-4)


def test_max_steps_stops_a_fit_with_a_warning():
    with pytest.warns(ConvergenceWarning, match="step limit"):
        assert svm.fit(X, Y, kernel=RBF, max_steps=3).info.steps.tolist() == [3, 3, 3]


def test_numpy_kernels():
    expected = SVC(kernel=laplacian_kernel, tol=1e-6).fit(X, Y).decision_function(NEW)
    model = svm.fit(X, Y, kernel=laplacian_kernel)
    np.testing.assert_allclose(svm.scores(model, NEW), expected, atol=2e-3)
    for wrong in (lambda a, b: rbf_kernel(b, a), lambda a, b: a, lambda a, b: rbf_kernel(a)):
        with pytest.raises(ValueError, match="must return the shape"):
            svm.fit(X, Y, kernel=wrong)
    with pytest.raises(ValueError, match=r"must use jax\.numpy"):
        jax.jit(svm.scores)(model, NEW)


@pytest.mark.parametrize("counts", [[12, 12, 12], [3] * 14])
def test_weights_biases_and_support_vectors_are_in_the_users_coordinates(counts):
    x, y, new = (a + 5 for a in blobs(counts, features=20))
    model = svm.fit(x, y)
    margins = new @ svm.linear_weights(model).T + model.bias
    np.testing.assert_allclose(margins, svm.pairwise_decision(model, new), atol=1e-4)
    np.testing.assert_allclose(model.support_vectors, x[model.support], atol=1e-5)
    assert model.dual_coef.any(axis=0).all()


@pytest.mark.parametrize("kernel", [kernels.Linear(), kernels.RBF(1e-4)])
@pytest.mark.parametrize("start", [np.int32(1_700_000_000), 1.7e9, np.int64(1.7e15)])
def test_timestamps_are_centred_before_they_are_rounded(kernel, start):
    x, new = (np.int32(40 * rows[:, :2]) for rows in (X, NEW))
    near, far = (svm.fit(x + shift, Y, c=0.1, kernel=kernel) for shift in (0, start))
    expected = svm.pairwise_decision(near, new)
    np.testing.assert_allclose(svm.pairwise_decision(far, new + start), expected, atol=5e-3)


def test_many_rows_with_wildly_different_scales_reach_the_optimum():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((10_000, 8))
    signs = np.sign(z.sum(axis=1) + 3 * rng.standard_normal(10_000))
    x = np.float32(z * np.logspace(-2, 5, 8))
    model = svm.fit(x, -signs, c=100.0)
    hinges = np.maximum(1 - signs * np.asarray(svm.pairwise_decision(model, x), float)[:, 0], 0)
    # Weak duality: only the optimum has no gap between these.
    primal = np.sum(model.weights**2) / 2 + 100 * hinges.sum()
    np.testing.assert_allclose(model.info.dual_objective, primal, rtol=1e-4)


@pytest.mark.parametrize("cores", [1, 16])
def test_more_cores_never_break_the_budget(monkeypatch, cores):
    x, y, new = blobs([1500] * 4)
    expected, budget = svm.fit(x, y, kernel=RBF), 2**24
    monkeypatch.setattr(threads, "cores", lambda: cores)
    tracemalloc.start()
    model = svm.fit(x, y, kernel=RBF, memory_budget=budget)
    svm.predict(model, np.tile(x, (4, 1)), memory_budget=budget)
    peak = tracemalloc.get_traced_memory()[1] % 2**28  # A thread's buffer is mostly never touched.
    tracemalloc.stop()
    assert peak < 2 * budget
    assert_same_margins(model, expected, new, atol=1e-2)


def test_smo_runs_on_the_default_device_where_there_is_no_cpu_back_end(monkeypatch):
    options = {"kernel": kernels.Polynomial(2, 1.0, 1.0), "c": 1e3, "tol": 1e-6}
    expected = svm.fit(X, Y, **options)
    monkeypatch.setattr(devices, "host_device", lambda: None)
    assert_same_margins(svm.fit(X, Y, **options), expected, atol=1e-4)


def test_an_accelerators_eager_path(as_on_a_gpu):
    x, y, new = blobs([3] * 14)
    expected = svm.fit(x, y, kernel=RBF, probability=True)
    chances = svm.predict_proba(expected, new)
    as_on_a_gpu()
    model = svm.fit(jax.device_put(x), y, kernel=RBF, probability=True)
    assert isinstance(model.dual_coef, jax.Array)
    np.testing.assert_allclose(svm.predict_proba(model, new), chances, atol=5e-3)


def test_an_accelerator_keeps_the_variation_of_targets_far_from_zero(as_on_a_gpu):
    expected = svm.predict(svm.fit_regression(X, X[:, 0], kernel=RBF), NEW)
    as_on_a_gpu()
    model = svm.fit_regression(X, X[:, 0] + np.float64(1.7e9), kernel=RBF)
    np.testing.assert_allclose(svm.predict(model, NEW) - 1.7e9, expected, atol=3e-3)


def test_a_long_solve_on_an_accelerator_reports_and_can_be_stopped(as_on_a_gpu, monkeypatch):
    x, y, new = blobs([600, 600], spread=0.5)
    expected = svm.fit(x, y, kernel=RBF)
    as_on_a_gpu()
    monkeypatch.setattr(decomposition, "_ROUNDS_A_CALL", 1)
    prepared, shares = svm.prepare(x, y, kernel=RBF), []
    assert_same_margins(svm.solve(prepared, report=shares.append), expected, new)
    assert len(shares) > 2 and sum(shares) == pytest.approx(1)

    def interrupt(share):
        assert share < 0.9
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        svm.solve(prepared, report=interrupt)


def test_an_accelerator_stores_no_gram_matrix_for_large_pairs():
    x, y, _ = blobs([700] * 3)
    schedule = svm.Schedule(on_cpu=False, memory_budget=2**33)
    program = jax.jit(lambda x: svm.fit(x, y, kernel=RBF, schedule=schedule)).trace(x).jaxpr
    assert "f32[2101,5]" in str(program) and "2101,2101" not in str(program)
