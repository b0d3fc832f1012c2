"""jit, vmap and grad over the fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

from jaxface import kernels, pca, svm
from jaxface.status import ConvergenceWarning, Status
from tests.helpers import assert_derivatives, blobs, finite_difference

X, Y, NEW = blobs([12, 12, 12])
SIGNS = np.where(Y == 0, 1.0, -1.0)


def test_traced_labels_name_class_layout():
    with pytest.raises(ValueError, match="class_layout"):
        jax.jit(svm.fit)(X, Y)


def test_vmap_over_rows_labels_and_c_equals_a_loop():
    problems = [(*blobs([12, 12, 12], seed=seed)[:2], c) for seed, c in enumerate([0.1, 1.0, 30.0])]

    def run(x, layout, c):
        model = svm.fit(x, layout, c=c, kernel=kernels.RBF())
        return svm.pairwise_decision(model, NEW), svm.predict(model, NEW)

    arguments = [(x, svm.class_layout(y), c) for x, y, c in problems]
    margins, labels = jax.jit(jax.vmap(run))(*jax.tree.map(lambda *a: jnp.stack(a), *arguments))
    for lane, one in enumerate(arguments):
        np.testing.assert_allclose(margins[lane], run(*one)[0], atol=2e-3)
        np.testing.assert_array_equal(labels[lane], run(*one)[1])


def test_bad_and_hard_lanes_leave_the_others_alone():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((2000, 36, 40)).astype(np.float32)
    rows[2:] += 2 * SIGNS[:, None]
    rows[1] *= 10 * 0.8 ** np.arange(40)
    rows[2, 5, 0], rows[3] = np.nan, 1e25 * rows[3]
    with np.errstate(all="ignore"):
        grams = rows @ rows.mT
    alone = jax.jit(lambda gram: svm.solve_dual(gram, SIGNS, 1.0))
    solutions = jax.vmap(alone)(grams)
    assert solutions.info.status[2:4].tolist() == [Status.INVALID] * 2
    assert solutions.info.converged.sum() == 1998
    assert solutions.info.steps[1] > 5 * np.median(solutions.info.steps)
    for lane in (0, 1, 4, 1999):
        expected = alone(grams[lane]).info.dual_objective
        np.testing.assert_allclose(solutions.info.dual_objective[lane], expected, rtol=1e-5)
    with pytest.raises(ValueError, match="2 of 2000 problems met NaN"):
        svm.check(solutions)


def test_traced_fit_finishes_stalled_pairs_or_says_why_not():
    x = 1000 * X[:, :1]
    fit = jax.jit(lambda x: svm.fit(x, Y))
    with pytest.warns(ConvergenceWarning):
        svm.check(fit(x))
    with jax.enable_x64(True):
        info = jax.device_get(fit(x.astype(float)).info)
        assert info.converged.all()
        eager = svm.fit(x.astype(float), Y).info
    np.testing.assert_allclose(info.dual_objective, svm.fit(x, Y).info.dual_objective, rtol=1e-5)
    assert (info.steps >= 1200).any()  # SMO's steps before the finisher count in both.
    np.testing.assert_allclose(eager.steps, info.steps, rtol=0.05, atol=20)


def test_plain_grad_gets_the_eager_answer_and_its_slope_on_unscaled_rows():
    x, y = load_breast_cancer(return_X_y=True)
    x = x.astype(np.float32)

    def outcome(c):
        model = svm.fit(x, y, c=c, tol=1e-5)
        return jnp.sum(model.weights**2) + svm.pairwise_decision(model, x[:9]).mean()

    value, slope = jax.value_and_grad(outcome)(100.0)
    np.testing.assert_allclose(value, outcome(100.0), rtol=1e-4)
    np.testing.assert_allclose(slope, (outcome(100.2) - outcome(99.8)) / 0.4, rtol=1e-2)


@pytest.mark.parametrize(
    ("counts", "kernel", "options"),
    [
        ([8, 7, 6], lambda gamma: kernels.RBF(gamma), {}),
        ([8, 7, 6], lambda gamma: lambda a, b: (1 + gamma * a @ b) ** 2, {"strategy": "ovr"}),
        ([4] * 13, lambda gamma: kernels.Polynomial(2, gamma, 1.0), {}),
        ([150, 140], lambda gamma: kernels.RBF(gamma), {"memory_budget": 300_000}),
    ],
    ids=["direct", "closure one-vs-rest", "grouped", "working set"],
)
def test_derivatives_equal_finite_differences(float64, counts, kernel, options):
    x, y, new = blobs(counts, features=3)

    def outcome(p):
        model = svm.fit(
            p["x"],
            y,
            c=p["c"],
            kernel=kernel(p["gamma"]),
            sample_weight=p["w"],
            tol=1e-12,
            **options,
        )
        return jnp.sum(jnp.sin(svm.pairwise_decision(model, new))) + model.info.dual_objective.sum()

    point = {"x": x.astype(float), "c": 0.7, "gamma": 0.4, "w": np.linspace(1, 2, len(y))}
    assert_derivatives(outcome, point, forward_too=not options and len(counts) == 3)


def test_derivatives_through_pca_and_the_finisher(float64):
    x, y, new = blobs([8, 7, 6], features=3, spread=0.2)

    def outcome(p):
        basis = pca.fit(p["x"], 2)
        model = svm.fit(pca.transform(basis, p["x"]), y, c=jnp.exp(p["log c"]), tol=1e-9)
        return (
            jnp.sum(jnp.sin(svm.pairwise_decision(model, pca.transform(basis, new))))
            + model.info.dual_objective.sum() / 1e3
        )

    assert_derivatives(outcome, {"x": x.astype(float), "log c": 8.0}, rtol=1e-3, forward_too=False)


def test_second_derivative_of_a_dual(float64):
    def bias(gamma):
        return svm.solve_dual(
            kernels.RBF(gamma)(*[X.astype(float)] * 2), SIGNS, 1.0, tol=1e-12
        ).bias

    expected = finite_difference(jax.jit(jax.grad(bias)), 0.3, 1.0)
    np.testing.assert_allclose(jax.jit(jax.hessian(bias))(0.3), expected, rtol=1e-5)


def test_float32_gradients_under_vmap_are_accurate_and_finite():
    def loss(x):
        return jnp.sum(jnp.tanh(svm.pairwise_decision(svm.fit(x, Y, tol=1e-5), NEW)))

    repeated = X[np.argmax(Y[:, None] == Y, axis=1)]
    gradients = jax.jit(jax.vmap(jax.grad(loss)))(jnp.stack([X, repeated, 0 * X]))
    assert np.isfinite(gradients).all()
    with jax.enable_x64(True):
        expected = np.asarray(jax.jit(jax.grad(loss))(X.astype(float)))
    np.testing.assert_allclose(gradients[0], expected, atol=2e-3 * np.abs(expected).max())


def test_the_default_gamma_has_a_derivative_where_rows_collapse():
    def log_gamma(variance):
        return jnp.log(kernels.with_default_gamma(kernels.RBF(), variance, 8).gamma)

    np.testing.assert_allclose(jax.grad(log_gamma)(jnp.float32(1e-24)), -1e24, rtol=1e-5)
