"""Every kernel and solver path against scikit-learn."""

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from jaxface import kernels, svm
from tests.helpers import blobs, libsvm_objectives

ACCELERATOR = svm.Schedule(on_cpu=False, memory_budget=2**24)
KERNELS = {
    "linear": (kernels.Linear(), {}),
    "rbf": (kernels.RBF(0.2), {"gamma": 0.2}),
    "poly": (kernels.Polynomial(3, 0.1, 1.0), {"degree": 3, "gamma": 0.1, "coef0": 1.0}),
    "sigmoid": (kernels.Sigmoid(0.01, -0.5), {"gamma": 0.01, "coef0": -0.5}),
}


def assert_agrees(x, y, new, name, c=2.0, sample_weight=None, class_weight=None, **options):
    kernel, parameters = KERNELS[name]
    peer = SVC(
        kernel=name,
        C=c,
        tol=1e-6,
        decision_function_shape="ovo",
        class_weight=class_weight,
        **parameters,
    )
    peer.fit(x, y, sample_weight=sample_weight)
    weights = {"sample_weight": sample_weight, "class_weight": class_weight}
    model = svm.fit(x, y, c=c, kernel=kernel, tol=2e-4, **weights, **options)
    gram = pairwise_kernels(peer.support_vectors_, metric=name, **parameters)
    np.testing.assert_allclose(model.info.dual_objective, libsvm_objectives(peer, gram), rtol=1e-4)
    expected = peer.decision_function(new).reshape(len(new), -1) * (-1 if y.max() == 1 else 1)
    np.testing.assert_allclose(svm.pairwise_decision(model, new), expected, atol=5e-3)
    return model


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("seed", range(3))
def test_small_pairs_with_weights(name, seed):
    weights = np.random.default_rng(seed).uniform(0.2, 3, 36)
    assert_agrees(*blobs([12, 12, 12], seed=seed), name, sample_weight=weights, class_weight={0: 2})


@pytest.mark.parametrize("name", ["linear", "rbf"])
def test_skewed_classes_in_several_buckets(name):
    model = assert_agrees(*blobs([300, 40, 9, *[2] * 20, *[1] * 10], features=20), name)
    assert len(model.groups) > 1


@pytest.mark.parametrize(
    "options",
    [{}, {"memory_budget": 20_000}, {"schedule": ACCELERATOR}],
    ids=["cached", "tiny budget", "lockstep"],
)
def test_large_pairs(options):
    model = assert_agrees(*blobs([1100, 700, 650], spread=1.5), "rbf", **options)
    assert model.support_counts.sum() < 1200  # Rows that support nothing are dropped.


def test_small_pairs_in_lockstep_and_under_a_tiny_budget():
    assert_agrees(*blobs([12, 12, 12]), "rbf", schedule=ACCELERATOR)
    assert_agrees(*blobs([12, 12, 12]), "rbf", memory_budget=1000)


def test_many_small_pairs_in_a_program_of_their_own():
    assert_agrees(*blobs([5] * 20 + [3] * 12), "rbf")


def test_many_rows_with_a_linear_kernel():
    assert_agrees(*blobs([700, 600]), "linear")


def test_large_pairs_on_a_stored_matrix(capsys):
    x, y, new = blobs([1400, 1300, 50], spread=1.5)
    gram, against = rbf_kernel(x, gamma=0.2), rbf_kernel(new, x, gamma=0.2)
    model = svm.fit(gram, y, kernel=kernels.Precomputed(), tol=2e-4, progress=True)
    peer = SVC(kernel="precomputed", tol=1e-6, decision_function_shape="ovo").fit(gram, y)
    expected = peer.decision_function(against)
    np.testing.assert_allclose(svm.pairwise_decision(model, against), expected, atol=5e-3)
    assert "100%" in capsys.readouterr().err


def test_default_gamma_and_scores_are_scikit_learns():
    x, y, new = blobs([12, 12, 12])
    model = svm.fit(x + 3, y, kernel=kernels.RBF(), tol=1e-5)
    expected = SVC(tol=1e-6).fit(x + 3, y).decision_function(new + 3)
    np.testing.assert_allclose(svm.scores(model, new + 3), expected, atol=1e-3)


def test_precomputed_and_function_kernels():
    x, y, new = blobs([12, 12, 12])
    expected = svm.pairwise_decision(svm.fit(x, y, kernel=kernels.RBF(0.2)), new)
    model = svm.fit(rbf_kernel(x, gamma=0.2), y, kernel=kernels.Precomputed())
    margins = svm.pairwise_decision(model, rbf_kernel(new, x, gamma=0.2))
    np.testing.assert_allclose(margins, expected, atol=3e-3)
    for function in (
        lambda a, b: jnp.exp(-0.2 * jnp.sum((a - b) ** 2)),
        lambda a, b: jnp.exp(-0.2 * jnp.sum((a[:, None] - b) ** 2, axis=-1)),
    ):
        margins = svm.pairwise_decision(svm.fit(x, y, kernel=function), new)
        np.testing.assert_allclose(margins, expected, atol=3e-3)


@pytest.mark.parametrize("counts", [[12, 12, 12], [500, 400, 300]])
def test_one_vs_rest(counts):
    x, y, new = blobs(counts)
    model = svm.fit(x, y, kernel=kernels.RBF(0.2), strategy="ovr", tol=2e-4)
    peer = OneVsRestClassifier(SVC(gamma=0.2, tol=1e-6)).fit(x, y)
    np.testing.assert_allclose(svm.scores(model, new), peer.decision_function(new), atol=2e-3)
