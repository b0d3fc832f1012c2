"""Small inputs whose right answers are known."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

from jaxface import io, kernels, pca, svm
from jaxface.status import ConvergenceWarning, Status
from tests.helpers import blobs, run_python

LINE = np.float32([[-1], [0], [4]])


def test_bias_is_mid_range_when_no_vector_is_free():
    model = svm.fit([[0], [1], [3], [10]], [0, 0, 1, 1], c=0.001)
    np.testing.assert_allclose(-svm.pairwise_decision(model, LINE), 0.012 * LINE - 0.06, atol=1e-6)


def test_one_point_in_both_classes():
    model = svm.fit([[-2], [0], [0], [2]], [0, 0, 1, 1])
    np.testing.assert_allclose(-svm.pairwise_decision(model, LINE), 0.5 * LINE, atol=1e-3)


def test_equal_rows_with_opposite_labels_are_both_at_c():
    solution = svm.solve_dual(np.ones((2, 2)), [1, -1], 3.0)
    assert solution.alpha.tolist() == [3, 3]
    assert not np.any(svm.pairwise_decision(svm.fit([[1.0], [1.0]], [0, 1]), LINE))


@pytest.mark.parametrize("strategy", ["ovo", "ovr"])
def test_one_row_a_class(strategy):
    x = np.eye(4, dtype=np.float32)
    model = svm.fit(x, range(4), probability=True, strategy=strategy)
    assert svm.predict(model, x).tolist() == [0, 1, 2, 3]
    assert (np.diag(svm.predict_proba(model, x)) > 0.4).all()


@pytest.mark.parametrize("strategy", ["ovo", "ovr"])
def test_class_of_zero_weight_keeps_its_column_and_never_wins(strategy):
    x, y, new = blobs([12, 12, 12])
    options = {"kernel": kernels.RBF(), "strategy": strategy, "tol": 1e-4}
    model = svm.fit(x, y, class_weight={1: 0}, probability=True, **options)
    without = svm.fit(x[y != 1], y[y != 1], **options)
    kept = [1] if strategy == "ovo" else [0, 2]
    margins = np.asarray(svm.pairwise_decision(model, new))[:, kept]
    np.testing.assert_allclose(margins, svm.pairwise_decision(without, new), atol=1e-3)
    np.testing.assert_array_equal(svm.predict(model, 9 * new), svm.predict(without, 9 * new))
    assert not np.asarray(svm.predict_proba(model, new))[:, 1].any()


@pytest.mark.parametrize("classes", [3, 14])
def test_the_winners_margin_is_over_its_closest_rival(classes):
    x, y, new = blobs([6] * classes)
    model = svm.fit(x, y, kernel=kernels.RBF())
    duels = np.zeros((30, classes, classes))
    duels[:, *np.triu_indices(classes, 1)] = svm.pairwise_decision(model, new)
    duels = np.where(np.eye(classes), np.inf, duels - duels.mT)
    winners, margins = svm.predict_with_margin(model, new)
    np.testing.assert_array_equal(winners, svm.predict(model, new))
    np.testing.assert_allclose(margins, duels[np.arange(30), winners].min(axis=1), atol=1e-5)


def test_class_weights_move_the_boundary():
    x = np.repeat(np.arange(6.0)[:, None], 2, axis=1)
    model = svm.fit(
        x, [0, 0, 1, 1, 2, 2], class_weight={0: 0.1, 1: 10, 2: 0.5}, kernel=kernels.RBF()
    )
    assert svm.predict(model, x[[0, 3, 5]]).tolist() == [1, 1, 2]


def test_weight_of_two_is_a_repeated_row_and_zero_a_deleted_one():
    x, y, new = blobs([12, 12, 12])
    weights = np.arange(36) % 3
    options = {"kernel": kernels.RBF(), "tol": 1e-4, "class_weight": "balanced"}
    weighted = svm.fit(x, y, sample_weight=weights, **options)
    repeated = svm.fit(x.repeat(weights, axis=0), y.repeat(weights), **options)
    np.testing.assert_allclose(
        *(svm.pairwise_decision(m, new) for m in (weighted, repeated)), atol=1e-3
    )


def test_tied_votes_do_not_depend_on_the_numbering():
    x, y, _ = blobs([3] * 14, spread=0.3)
    new = np.random.default_rng(1).standard_normal((200, 5))
    renumber = np.random.default_rng(2).permutation(14)
    model, other = svm.fit(x, y, tol=1e-5), svm.fit(x, renumber[y], tol=1e-5)
    scores = np.asarray(svm.scores(model, new))
    votes = np.sort(scores.round(), axis=1)
    assert (votes[:, -1] == votes[:, -2]).sum() > 10
    np.testing.assert_array_equal(svm.predict(model, new), scores.argmax(axis=1))
    np.testing.assert_array_equal(svm.predict(other, new), renumber[scores.argmax(axis=1)])
    np.testing.assert_allclose(svm.scores(model, new[:1]), scores[:1], atol=1e-5)
    np.testing.assert_allclose(svm.scores(model, new, memory_budget=10_000), scores, atol=1e-5)


@pytest.mark.parametrize("c", [1, 1000])
def test_unscaled_features_reach_the_optimum_from_float32(c):
    x, y = load_breast_cancer(return_X_y=True)
    model = svm.fit(x.astype(np.float32), y, c=c)
    margins = np.where(y == 0, 1, -1) * np.asarray(svm.pairwise_decision(model, x))[:, 0]
    primal = np.sum(np.square(model.weights)) / 2 + c * np.maximum(1 - margins, 0).sum()
    # Weak duality: only the optimum has no gap between these.
    np.testing.assert_allclose(model.info.dual_objective, primal, rtol=1e-3)


def test_huge_polynomial_values_end_with_a_true_status():
    x, kernel = np.float32([[1, 99999], [2, 99999]]), kernels.Polynomial(degree=2, gamma=1.0)
    np.testing.assert_allclose(
        svm.pairwise_decision(svm.fit(x, [0, 1], kernel=kernel), x), [[1], [-1]], atol=1e-3
    )
    with pytest.warns(ConvergenceWarning, match="precision"):
        model = svm.fit(x * [1, 1e4], [0, 1], kernel=kernel)
    assert model.info.status.tolist() == [Status.PRECISION_LIMIT]


def test_margins_that_float32_cannot_hold_are_kept_in_float64():
    x, y, _ = blobs([12, 12, 12], features=1, spread=0.3)
    options = {"kernel": kernels.Polynomial(2, 1.0, 1.0), "c": 1e6}
    model = svm.fit(x, y, **options)
    with jax.enable_x64(True):
        expected = svm.pairwise_decision(svm.fit(x.astype(float), y, **options), x)
    assert model.needs_float64
    np.testing.assert_allclose(svm.pairwise_decision(model, x), np.asarray(expected), atol=1e-2)
    with pytest.raises(ValueError, match="wrong in float32"):
        jax.jit(svm.scores)(model, x)


def test_rbf_ignores_scale_and_shift():
    x, y, new = blobs([12, 12, 12])
    for kernel, change in [
        (kernels.RBF(), lambda v: 255 * v),
        (kernels.RBF(0.2), lambda v: v + 1e4),
    ]:
        expected = svm.predict(svm.fit(x, y, kernel=kernel), new)
        np.testing.assert_array_equal(
            svm.predict(svm.fit(change(x), y, kernel=kernel), change(new)), expected
        )


@pytest.mark.parametrize("labels", [(-1, 1), (100, 7), (2**40, 3), (True, False), (2.0, 5.0)])
@pytest.mark.parametrize("container", [list, np.uint8, pd.DataFrame, jax.numpy.array])
def test_labels_and_containers(labels, container):
    x, y = container([[0], [1], [200], [255]]), [labels[0]] * 2 + [labels[1]] * 2
    assert svm.predict(svm.fit(x, y), x).tolist() == y


def test_wide_labels_are_never_cut_short(tmp_path):
    x, y = np.float32([[0], [1], [4], [5]]), [2**40, 2**40, 3, 3]
    io.save(tmp_path / "model", svm.fit(x, y))
    fit = jax.jit(lambda layout: svm.fit(x, layout, class_weight={2**40: 2.0}))
    for model in (io.load(tmp_path / "model"), fit(svm.class_layout(y))):
        assert svm.predict(model, x).tolist() == y
        with pytest.raises(ValueError, match="beyond 32 bits"):
            jax.jit(svm.predict)(model, x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [[0.0], [np.nan]]}, "NaN"),
        ({"x": [[0.0], [1e300]]}, "too large"),
        ({"x": [0.0, 1.0]}, "shape"),
        ({"x": [["a"], ["b"]]}, "real numbers"),
        ({"x": np.zeros((0, 1)), "y": []}, "no rows"),
        ({"y": [1, 1]}, "two classes"),
        ({"y": [0, 1, 1]}, "3 labels"),
        ({"y": [0.5, 1]}, "integer"),
        ({"c": 0}, "c must be positive"),
        ({"c": np.inf}, "finite"),
        ({"tol": -1}, "tol"),
        ({"sample_weight": [1, -1]}, "negative"),
        ({"sample_weight": [1, 0]}, "two classes"),
        ({"class_weight": {5: 1}}, "not in y"),
        ({"strategy": "all"}, "strategy"),
        ({"kernel": "rbf"}, "kernel must"),
        ({"kernel": kernels.RBF(-1.0)}, "gamma"),
        ({"kernel": kernels.Precomputed()}, "square"),
        ({"x": np.zeros((40_000, 1)), "y": range(40_000)}, "limit"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        svm.fit(**{"x": [[0.0], [1.0]], "y": [0, 1]} | change)


def test_bad_rows_at_prediction():
    model = svm.fit([[0.0], [1.0]], [0, 1])
    assert svm.predict(model, np.zeros((0, 1))).shape == (0,)
    for rows, message in [([[np.nan]], "NaN"), ([[1.0, 2.0]], "2 features")]:
        with pytest.raises(ValueError, match=message):
            svm.predict(model, rows)
    with pytest.raises(ValueError, match="probability=True"):
        svm.predict_proba(model, [[0.0]])


def orl_fit(orl, components, scale):
    train, test = orl.split(5)
    basis = pca.fit(train.rows / np.float32(scale), 96)
    z, z_test = (
        np.asarray(pca.transform(basis, d.rows / np.float32(scale))) for d in (train, test)
    )
    model = svm.fit(z[:, :components], train.y, tol=1e-3 if scale == 1 else 1e-5)
    accuracy = np.mean(np.asarray(svm.predict(model, z_test[:, :components])) == test.y)
    return float(model.info.dual_objective.sum()), 100 * accuracy


@pytest.mark.parametrize(
    ("components", "objective", "accuracy"),
    [(1, 1618.333, 12.5), (2, 508.084, 32), (4, 65.969, 61.5), (8, 15.630, 82.5), (16, 9.908, 88),
     (32, 7.647, 89), (48, 6.968, 89.5), (64, 6.658, 89), (80, 6.495, 88), (96, 6.380, 88)],
)  # fmt: skip
def test_orl_reference_values(orl, components, objective, accuracy):
    assert orl_fit(orl, components, 255) == (
        pytest.approx(objective, rel=1e-4),
        pytest.approx(accuracy),
    )


@pytest.mark.parametrize(("components", "objective"), [(1, 1314.606), (2, 317.097), (4, 8.339)])
def test_orl_optimum_where_libsvm_stalls(orl, components, objective):
    assert orl_fit(orl, components, 1)[0] == pytest.approx(objective, rel=1e-4)


def test_progress_and_ctrl_c(capsys):
    svm.fit(*blobs([12, 12, 12])[:2], progress=True)
    assert "100%" in capsys.readouterr().err
    script = """
import os, signal, threading
from jaxface import io, kernels, svm
from tests.helpers import blobs, run_python
x, y, _ = blobs([200_000] * 3, features=30, spread=0.1)  # Hours of work.
threading.Timer(4, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    svm.fit(x, y, c=100, kernel=kernels.RBF(), memory_budget=2**26)
except KeyboardInterrupt:
    print("stopped")
"""
    assert run_python("-c", script) == "stopped\n"
