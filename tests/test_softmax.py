import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

from jaxface import softmax
from jaxface.status import ConvergenceWarning, Status
from tests.helpers import assert_derivatives, blobs, compilations, finite_difference

X, Y, NEW = blobs([20, 30, 10])


def exact(x, y, c=1.0, sample_weight=None, **options):
    peer = LogisticRegression(C=c, solver="newton-cg", tol=1e-10, max_iter=1000, **options)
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


def test_a_crawling_fit_is_finished_in_float64_and_judged_as_rounded():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 1, 600)
    x = np.vander(t, 12)[:, :-1].astype(np.float32)
    y = (2 * np.sin(9 * t) + rng.normal(size=600)).round().clip(-1, 1).astype(int) + 1
    model = softmax.fit(x, y, c=1e12)
    assert model.info.converged and model.info.loss_history.shape == (20_001,)
    with pytest.warns(ConvergenceWarning, match="precision"):
        model = softmax.fit(x, y, c=np.inf)
    logits = x @ np.asarray(model.weights, float) + np.asarray(model.bias)
    losses = -scipy.special.log_softmax(logits, axis=1)[range(600), y]
    np.testing.assert_allclose(model.info.objective, losses.mean(), rtol=1e-5)


def test_step_limit_and_warm_start():
    with pytest.warns(ConvergenceWarning, match="step limit"):
        softmax.fit(X, Y, max_steps=2)
    assert softmax.fit(X, Y, warm_start=softmax.fit(X, Y)).info.steps <= 2


def test_class_of_zero_weight_never_wins():
    model, without = softmax.fit(X, Y, sample_weight=Y != 1), softmax.fit(X[Y != 1], Y[Y != 1])
    chances = np.asarray(softmax.predict_proba(model, NEW))
    assert not chances[:, 1].any()
    np.testing.assert_allclose(chances[:, [0, 2]], softmax.predict_proba(without, NEW), atol=1e-3)


def test_minibatches_reach_the_same_optimum_eagerly_and_under_jit():
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 800))

    def fit(x):
        return softmax.fit(x, Y, optimizer=optimizer, batch_size=16, epochs=200)

    for model in (fit(X), jax.jit(fit)(X)):
        np.testing.assert_allclose(
            model.info.objective, softmax.fit(X, Y).info.objective, rtol=2e-3
        )


@pytest.mark.parametrize(("features", "reference_class"), [(5, False), (40, True)])
def test_derivatives_equal_finite_differences(float64, features, reference_class):
    x, y, new = blobs([8, 7, 6], features, spread=0.3)

    def outcome(p):
        model = softmax.fit(
            p["x"], y, c=p["c"], sample_weight=p["w"], reference_class=reference_class, tol=1e-12
        )
        return jnp.sum(jnp.sin(softmax.logits(model, new))) + model.info.objective

    assert_derivatives(outcome, {"x": x.astype(float), "c": 0.7, "w": np.linspace(1, 2, len(y))})


def test_vmap_equals_a_loop_and_isolates_nan():
    rows, cs = np.stack([X, 2 * X, X * np.nan]), np.float32([1, 0.1, 1])
    models = jax.vmap(lambda x, c: softmax.fit(x, Y, c=c))(rows, cs)
    assert models.info.status.tolist() == [Status.CONVERGED, Status.CONVERGED, Status.INVALID]
    softmax.fit(X, Y, c=cs[0])
    with compilations() as seen:
        weights = softmax.fit(rows[1], Y, c=cs[1]).weights
    assert not seen
    np.testing.assert_allclose(models.weights[1], weights, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X * np.nan}, "NaN"),
        ({"y": 0 * Y}, "two classes"),
        ({"c": -1}, "positive"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        softmax.fit(**{"x": X, "y": Y} | change)
