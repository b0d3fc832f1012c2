"""Epsilon-SVR and one-class SVMs against scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.svm import SVR, OneClassSVM

from jaxface import io, kernels, svm
from jaxface.status import Status
from tests.helpers import assert_derivatives, blobs

SETTINGS = {"gamma": 0.1, "coef0": 0.5}


def table(rows, targets=1, features=4):
    rng = np.random.default_rng(rows)
    x, new = np.split(rng.standard_normal((rows + 30, features)).astype(np.float32) + 1, [rows])
    y = np.sin(x @ rng.standard_normal((features, targets))) + 0.1 * rng.standard_normal((rows, 1))
    return x, y, new, rng.choice([0.0, 1.0, 2.5], rows, p=[0.1, 0.6, 0.3])


def quadratic_term(peer, name):
    options = SETTINGS | {"filter_params": True, "metric": name}
    return (
        peer.dual_coef_[0]
        @ pairwise_kernels(peer.support_vectors_, **options)
        @ peer.dual_coef_[0]
        / 2
    )


SIZES = [("linear", 60, None), ("poly", 60, None), ("rbf", 60, None), ("rbf", 1500, None),
         ("rbf", 1500, 2**21), ("linear", 1500, None)]  # fmt: skip


@pytest.mark.parametrize(("name", "rows", "budget"), SIZES)
def test_regression_matches_libsvm(name, rows, budget):
    x, y, new, weights = table(rows, targets=2)
    options = {"sample_weight": weights, "tol": 2e-4, "memory_budget": budget}
    model = svm.fit_regression(x, y, c=2.0, kernel=kernels.by_name(name, **SETTINGS), **options)
    kept = weights > 0
    for target, values in enumerate(y[kept].T):
        peer = SVR(kernel=name, C=2.0, tol=1e-5, **SETTINGS).fit(x[kept], values, weights[kept])
        beta = peer.dual_coef_[0]
        objective = (
            beta @ values[peer.support_] - 0.1 * abs(beta).sum() - quadratic_term(peer, name)
        )
        np.testing.assert_allclose(model.info.dual_objective[target], objective, rtol=1e-4)
        np.testing.assert_allclose(svm.predict(model, new)[:, target], peer.predict(new), atol=3e-3)


@pytest.mark.parametrize(("name", "rows", "budget"), [*SIZES, ("sigmoid", 60, None)])
def test_one_class_matches_libsvm(name, rows, budget):
    x, _, new, weights = table(rows)
    options = {"sample_weight": weights, "tol": 2e-4, "memory_budget": budget}
    model = svm.fit_one_class(x, nu=0.3, kernel=kernels.by_name(name, **SETTINGS), **options)
    peer = OneClassSVM(kernel=name, nu=0.3, tol=1e-5, **SETTINGS)
    expected = peer.fit(x[weights > 0], None, weights[weights > 0]).decision_function(new)
    np.testing.assert_allclose(model.info.dual_objective, -quadratic_term(peer, name), rtol=1e-4)
    np.testing.assert_allclose(svm.scores(model, new), expected, atol=3e-3, rtol=1e-4)
    np.testing.assert_array_equal(svm.predict(model, new), peer.predict(new))


def test_default_gamma_precomputed_kernels_and_files(tmp_path):
    x, y, new, _ = table(60)
    gram, against = (
        rbf_kernel(x, gamma=1 / (4 * x.var())),
        rbf_kernel(new, x, gamma=1 / (4 * x.var())),
    )
    for fit, apply, expected in [
        (
            lambda x, **kernel: svm.fit_regression(x, y[:, 0], **kernel),
            svm.predict,
            SVR().fit(x, y[:, 0]).predict(new),
        ),
        (svm.fit_one_class, svm.scores, OneClassSVM().fit(x).decision_function(new)),
    ]:
        io.save(tmp_path / "model", fit(x, kernel=kernels.RBF()))
        np.testing.assert_allclose(apply(io.load(tmp_path / "model"), new), expected, atol=3e-3)
        given = fit(gram, kernel=kernels.Precomputed())
        np.testing.assert_allclose(apply(given, against), expected, atol=3e-3)


def test_targets_far_from_zero_keep_their_variation():
    x, y, new, _ = table(60)
    near, far = (svm.fit_regression(x, y + shift, kernel=kernels.RBF()) for shift in (0, 1.7e9))
    np.testing.assert_allclose(svm.predict(far, new) - 1.7e9, svm.predict(near, new), atol=3e-3)


def test_a_tube_that_holds_every_target_needs_no_support_vector():
    x, y, new, _ = table(60)
    model = svm.fit_regression(x, y[:, 0], epsilon=5.0, kernel=kernels.RBF())
    assert not model.dual_coef.any()
    np.testing.assert_allclose(svm.predict(model, new), (y.min() + y.max()) / 2, atol=1e-5)


def test_derivatives_equal_finite_differences(float64):
    x, y, new, _ = table(14, targets=2)

    def outcome(p):
        options = {"kernel": kernels.RBF(p["gamma"]), "sample_weight": p["w"], "tol": 1e-12}
        regressor = svm.fit_regression(p["x"], p["y"], c=p["c"], epsilon=p["epsilon"], **options)
        novelty = svm.fit_one_class(p["x"], nu=p["nu"], **options)
        return jnp.sum(jnp.sin(svm.predict(regressor, new) + svm.scores(novelty, new)[:, None]))

    point = {"x": x.astype(float), "y": y, "w": np.linspace(1, 2, 14), "gamma": 0.3}
    assert_derivatives(outcome, point | {"c": 0.3, "epsilon": 0.1, "nu": 0.4}, forward_too=False)


def test_vmap_over_nu_equals_a_loop_and_flags_a_bad_lane():
    x, _, new = blobs([12, 12, 12])
    models = jax.vmap(lambda nu: svm.fit_one_class(x, nu=nu))(jnp.array([0.2, 0.7, 1.5]))
    margins = jax.vmap(svm.scores, (0, None))(models, new)
    for lane, nu in enumerate([0.2, 0.7]):
        np.testing.assert_allclose(
            margins[lane], svm.scores(svm.fit_one_class(x, nu=nu), new), atol=3e-3
        )
    assert models.info.status[:, 0].tolist() == [0, 0, Status.INVALID]
    with pytest.raises(ValueError, match=r"batch of \[3\] models; vmap the call"):
        svm.predict(models, new)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: svm.fit_regression(x, [1.0]), "shape"),
        (lambda x: svm.fit_regression(x, [1.0, np.nan]), "y contains NaN"),
        (lambda x: svm.fit_regression(x, [1.0, 2.0], epsilon=-1), "epsilon"),
        (lambda x: svm.fit_one_class(x, nu=0), "nu"),
        (lambda x: svm.predict_proba(svm.fit_one_class(x), x), "classifier"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call([[0.0], [1.0]])


def test_a_row_with_a_margin_of_zero_is_no_outlier():
    x = np.ones((4, 2), np.float32)
    model = svm.fit_one_class(x, kernel=kernels.RBF(1.0))
    assert svm.scores(model, x[:1]) == 0 and svm.predict(model, x[:1]) == 1
