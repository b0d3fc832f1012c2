import functools
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import LogisticRegression

from jaxface import softmax
from jaxface.status import ConvergenceWarning, Status
from tests.helpers import assert_derivatives, blobs, compilations, finite_difference
from tests.linear_helpers import exported, memory_map, peak_memory
from tests.stress.test_softmax import newton_descent

X, Y, NEW = blobs([20, 30, 10])


def exact(x, y, c=1.0, sample_weight=None, **options):
    peer = LogisticRegression(alpha=1 / c, solver="newton-cg", tol=1e-10, max_iter=1000, **options)
    return peer.fit(x.astype(float), y, sample_weight=sample_weight)


@pytest.mark.parametrize("reference_class", [False, True])
def test_closed_form_gradient(float64, reference_class):
    rng = np.random.default_rng(0)
    point, direction = (
        (rng.normal(size=(5, 3 - reference_class)), rng.normal(size=3 - reference_class))
        for _ in "ab"
    )
    options = {"reference_class": reference_class, "sample_weight": 1.0 + Y}

    def loss(parameters):
        return softmax.loss(*parameters, X, Y, **options)

    gradient = softmax.gradient(*point, X, Y, **options)
    for ours, automatic in zip(gradient, jax.grad(loss)(point), strict=True):
        np.testing.assert_allclose(ours, automatic, rtol=1e-10)
    slope = sum(np.sum(g * d) for g, d in zip(gradient, direction, strict=True))
    np.testing.assert_allclose(slope, finite_difference(loss, point, direction), rtol=1e-7)


@pytest.mark.parametrize("y", [Y, np.eye(3)[Y]], ids=["hard", "soft"])
def test_loss_of_a_fit_with_a_reference_class(y):
    model = softmax.fit(X, y, c=np.inf, reference_class=True, sample_weight=1.0 + Y)
    options = {"reference_class": True, "sample_weight": 1.0 + Y}
    for columns in (slice(None), slice(2)):
        parameters = (model.weights[:, columns], model.bias[columns])
        loss = softmax.loss(*parameters, X, y, **options)
        np.testing.assert_allclose(loss, model.info.objective, rtol=1e-5)
    np.testing.assert_allclose(softmax.gradient(*parameters, X, y, **options)[0], 0, atol=1e-3)


def test_huge_logits_stay_finite():
    arguments = (jnp.array([[1e4, -1e4]]), jnp.zeros(2), jnp.ones((2, 1)), jnp.array([0, 1]))
    assert softmax.loss(*arguments) == 1e4
    assert jax.grad(softmax.loss)(*arguments).tolist() == [[0.5, -0.5]]
    assert softmax.gradient(*arguments)[0].tolist() == [[0.5, -0.5]]


@pytest.mark.parametrize(
    ("counts", "features", "options"),
    [
        ([20, 30, 10], 5, {}),
        ([120, 130, 50], 400, {}),
        ([400, *[8] * 40], 12, {"memory_budget": 200_000}),
    ],
    ids=["tall", "wide", "many classes in chunks"],
)
@pytest.mark.parametrize("seed", range(2))
def test_matches_scikit_learn(counts, features, options, seed):
    x, y, new = blobs(counts, features, seed, spread=0.5)
    weights = {"sample_weight": np.linspace(0.5, 2, len(y)), "class_weight": {0: 0.5}}
    peer, model = exact(x, y, 3.0, **weights), softmax.fit(x, y, c=3.0, **weights, **options)
    np.testing.assert_allclose(
        softmax.predict_proba(model, new), peer.predict_proba(new), atol=1e-3
    )
    shares = weights["sample_weight"] * np.where(y == 0, 0.5, 1)
    losses = -peer.predict_log_proba(x)[np.arange(len(y)), y]
    objective = (shares @ losses + np.sum(peer.coef_**2) / 6) / shares.sum()
    np.testing.assert_allclose(model.info.objective, objective, rtol=1e-5)
    assert (np.diff(model.info.loss_history) <= 1e-6).all()


def test_reference_class_matches_scipy(float64):
    def objective(flat):
        logits = np.pad(X @ flat[:10].reshape(5, 2) + flat[10:], ((0, 0), (0, 1)))
        return (
            -scipy.special.log_softmax(logits, axis=1)[range(60), Y].sum()
            + flat[:10] @ flat[:10] / 2
        )

    best = scipy.optimize.minimize(objective, np.zeros(12), tol=1e-10).x
    model = softmax.fit(X.astype(float), Y, reference_class=True)
    np.testing.assert_allclose(
        model.weights, np.pad(best[:10].reshape(5, 2), ((0, 0), (0, 1))), atol=1e-4
    )
    np.testing.assert_allclose(model.bias, [*best[10:], 0], atol=1e-4)


def test_unscaled_features_need_no_tuning():
    x, y = load_breast_cancer(return_X_y=True)
    model = softmax.fit(x.astype(np.float32), y)
    peer = exact(x, y, 2.0)  # Two free classes share the penalty that its one vector bears.
    losses = -peer.predict_log_proba(x)[np.arange(len(y)), y]
    np.testing.assert_allclose(
        model.info.objective * len(y), losses.sum() + np.sum(peer.coef_**2) / 4, rtol=1e-5
    )


def test_separable_data_with_no_penalty_says_so():
    x = X + 30 * Y[:, None].astype(np.float32)
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = softmax.fit(x, Y, c=np.inf)
    assert np.isfinite(model.weights).all() and softmax.predict(model, x).tolist() == Y.tolist()


def test_impossible_tolerance_stops_at_the_precision_floor():
    with pytest.warns(ConvergenceWarning, match="precision"):
        model = softmax.fit(X, Y, tol=1e-12)
    assert model.info.steps < 100
    np.testing.assert_allclose(model.weights, exact(X, Y).coef_.T, atol=1e-5)


@pytest.mark.parametrize("c", [1e12, np.inf])
def test_nearly_collinear_features_are_finished_in_float64(c):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 1, 600)
    x = np.vander(t, 12)[:, :-1].astype(np.float32)
    y = (2 * np.sin(9 * t) + rng.normal(size=600)).round().clip(-1, 1).astype(int) + 1
    model = softmax.fit(x, y, c=c)
    assert model.info.loss_history.shape == (20_001,)
    ours, best = newton_descent(x, y, np.ones(600), c, model)
    np.testing.assert_allclose([ours, 600 * model.info.objective], best, rtol=1e-4)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_a_missing_value_code_does_not_pass_for_convergence(transform):
    x, y = load_iris(return_X_y=True)
    x[-1] = 999_999
    model = transform(lambda x: softmax.fit(x, y))(x)
    assert model.info.converged
    np.testing.assert_allclose(150 * model.info.objective, 28.6, atol=0.05)
    assert np.sum(softmax.predict(model, x) == y) == 146


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
@pytest.mark.parametrize("optimizer", [None, optax.adam(0.01)])
def test_timestamps_are_centred_before_they_are_rounded(dtype, optimizer):
    seconds = np.random.default_rng(0).permutation(300)
    x, y = np.c_[1_700_000_000 + seconds, seconds % 7].astype(dtype), seconds // 150
    model = softmax.fit(x, y, optimizer=optimizer, epochs=30, batch_size=50)
    assert np.mean(softmax.predict(model, x) == y) > (0.97 if optimizer else 0.999)


def test_step_limit_and_warm_start():
    with pytest.warns(ConvergenceWarning, match="step limit"):
        softmax.fit(X, Y, max_steps=2)
    assert softmax.fit(X, Y, warm_start=softmax.fit(X, Y)).info.steps <= 2


def test_class_of_zero_weight_never_wins():
    model, without = softmax.fit(X, Y, sample_weight=Y != 1), softmax.fit(X[Y != 1], Y[Y != 1])
    chances = np.asarray(softmax.predict_proba(model, NEW))
    assert not chances[:, 1].any()
    np.testing.assert_allclose(chances[:, [0, 2]], softmax.predict_proba(without, NEW), atol=1e-3)


def test_class_of_zero_weight_never_wins_with_minibatches():
    model = softmax.fit(X, Y, class_weight=[1, 0, 1], optimizer=optax.adam(0.1))
    assert not np.any(softmax.predict_proba(model, 100 * NEW)[:, 1])


def test_no_intercept_matches_scikit_learn():
    model = softmax.fit(X + 100, Y, fit_intercept=False)
    assert not np.any(model.bias)
    peer = exact(X + 100, Y, fit_intercept=False)
    np.testing.assert_allclose(model.weights, peer.coef_.T, atol=1e-3)


def test_a_soft_label_is_its_row_repeated_for_each_class():
    soft, options = np.random.default_rng(0).dirichlet([0.3] * 3, 60), {"class_weight": {0: 2.0}}
    peer = exact(X.repeat(3, axis=0), np.tile(range(3), 60), 1.0, soft.ravel(), **options)
    np.testing.assert_allclose(softmax.fit(X, soft, **options).weights, peer.coef_.T, atol=1e-3)


def test_vmap_over_traced_labels_equals_a_loop():
    labels = np.stack([Y, np.roll(Y, 1), Y % 2, Y + 1])
    models = jax.vmap(lambda y: softmax.fit(X, y, num_classes=3, class_weight="balanced"))(labels)
    assert models.info.status.tolist() == [Status.CONVERGED] * 3 + [Status.INVALID]
    for weights, y in zip(models.weights[:3], labels, strict=False):
        alone = softmax.fit(X, y, class_weight="balanced").weights
        np.testing.assert_allclose(weights[:, : y.max() + 1], alone, atol=1e-3)


def test_a_path_gives_the_separate_fits_in_fewer_steps():
    x, y, _ = blobs([40] * 12, 100, spread=0.2)
    cs = np.logspace(-2, 2, 9)
    together, apart = list(softmax.path(x, y, cs)), [softmax.fit(x, y, c=c) for c in cs]
    for ours, alone in zip(together, apart, strict=True):
        np.testing.assert_allclose(ours.info.objective, alone.info.objective, rtol=1e-5)
    steps = [sum(model.info.steps for model in models) for models in (together, apart)]
    assert steps[0] < 0.8 * steps[1]


def test_an_eager_fit_and_its_predictions_compile_nothing():
    x, y, new = blobs([31, 17, 23, 9], 7)
    with compilations() as seen:
        model = softmax.fit(x, y)
        softmax.predict(model, new), softmax.predict_proba(model, new)
    assert not seen


def test_progress_is_shown_on_request_and_ctrl_c_stops_the_fit(capsys, monkeypatch):
    model = softmax.fit(X, Y, progress=True)
    assert f"{model.info.steps} steps" in capsys.readouterr().err
    monkeypatch.setattr("tqdm.tqdm.update", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        softmax.fit(X, Y, progress=True)
    assert f"{model.info.steps} steps" not in capsys.readouterr().err


def test_a_memory_map_is_fitted_within_the_budget(tmp_path):
    x, y, _ = blobs([12_000] * 3, 100, spread=0.1)
    mapped = memory_map(tmp_path, x)
    softmax.fit(mapped[:3000], y[:3000])  # This loads what the fit imports.
    with peak_memory() as peak:
        model = softmax.fit(mapped, y, memory_budget=2**21)
    predicted = softmax.predict(model, mapped)
    assert peak[0] < 0.7 * x.nbytes
    held = softmax.fit(np.float32(mapped), y)
    np.testing.assert_allclose(model.info.objective, held.info.objective, rtol=1e-5)
    assert np.mean(predicted == softmax.predict(held, np.float32(mapped))) > 0.999


def test_predictions_export_with_a_symbolic_batch():
    model = softmax.fit(X, Y)
    for function in (softmax.logits, softmax.predict, softmax.predict_proba):
        restored = exported(functools.partial(function, model), 5)
        np.testing.assert_allclose(restored(NEW), function(model, NEW), atol=1e-5)


def test_two_threads_of_batched_fits_both_finish():
    x, y, _ = blobs([30] * 3, 63)
    fits = jax.jit(jax.vmap(lambda c: softmax.fit(x, y, c=c).info.converged))
    cs = np.logspace(-2, 1, 16, dtype=np.float32)
    # A batch of factorisations is what can deadlock, so none may be left in the program.
    calls = re.findall(r"@lapack_.*", (lowered := fits.lower(cs)).as_text())
    assert calls and all('num_batch_dims = "0"' in call for call in calls)
    with ThreadPoolExecutor(2) as pool:
        assert np.all(list(pool.map(lowered.compile(), [cs] * 2, timeout=60)))


def test_minibatches_reach_the_same_optimum_eagerly_and_under_jit():
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 800))

    def fit(x):
        return softmax.fit(x, Y, optimizer=optimizer, batch_size=16, epochs=200)

    for model in (fit(X), jax.jit(fit)(X)):
        np.testing.assert_allclose(
            model.info.objective, softmax.fit(X, Y).info.objective, rtol=2e-3
        )


@pytest.mark.parametrize(("features", "reference_class"), [(5, False), (90, True)])
def test_derivatives_equal_finite_differences(float64, features, reference_class):
    x, y, new = blobs([8, 7, 6], features, spread=0.3)

    def soft(noise):
        return jax.nn.softmax(3 * np.eye(3)[y] + noise) if reference_class else y

    def outcome(p):
        model = softmax.fit(
            p["x"],
            soft(p.get("noise")),
            c=p["c"],
            sample_weight=p["w"],
            reference_class=reference_class,
            tol=1e-12,
        )
        return jnp.sum(jnp.sin(softmax.logits(model, new))) + model.info.objective

    point = {"x": x.astype(float), "c": 0.7, "w": np.linspace(1, 2, len(y))}
    assert_derivatives(outcome, point | ({"noise": np.zeros((21, 3))} if reference_class else {}))


def test_vmap_equals_a_loop_and_isolates_nan():
    rows, cs = np.stack([X, 2 * X, X * np.nan]), np.float32([1, 0.1, 1])
    models = jax.vmap(lambda x, c: softmax.fit(x, Y, c=c))(rows, cs)
    assert models.info.status.tolist() == [Status.CONVERGED, Status.CONVERGED, Status.INVALID]
    weights = softmax.fit(rows[1], Y, c=cs[1]).weights
    np.testing.assert_allclose(models.weights[1], weights, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X * np.nan}, "NaN"),
        ({"y": 0 * Y}, "two classes"),
        ({"c": -1}, "positive"),
        ({"max_steps": 0}, "max_steps"),
        ({"num_classes": 2}, "labels must be 0 to 1"),
        ({"y": np.ones((60, 3))}, "sum to one"),
        ({"x": np.where(Y[:, None] == 1, np.nan, X), "sample_weight": Y != 1}, "NaN"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        softmax.fit(**{"x": X, "y": Y} | change)


def test_balanced_counts_each_row_by_its_weight():
    repeats = 1 + 4 * (Y == 2) + np.arange(60) % 2
    peer = exact(X.repeat(repeats, axis=0), Y.repeat(repeats), class_weight="balanced")
    model = softmax.fit(X, Y, sample_weight=repeats, class_weight="balanced")
    np.testing.assert_allclose(model.bias, peer.intercept_, atol=1e-3)


def test_the_key_shuffles_the_minibatches():
    options = {"optimizer": optax.sgd(0.1), "batch_size": 20, "epochs": 1}
    default, same, other = (
        softmax.fit(X, Y, key=key, **options).weights
        for key in (None, jax.random.key(0), jax.random.key(1))
    )
    assert np.array_equal(default, same) and not np.allclose(default, other)


def test_padding_may_have_any_label():
    x, y, _ = blobs([9, 9, 9])
    is_real = np.arange(27) < 20
    padded = softmax.fit(x, np.where(is_real, y, -1), num_classes=3, sample_weight=is_real)
    np.testing.assert_allclose(padded.weights, softmax.fit(x[:20], y[:20]).weights, atol=1e-3)
