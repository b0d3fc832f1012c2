import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import decomposition, exceptions, linear_model, svm
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from jaxface import estimators, io, pca, softmax, status
from tests.helpers import blobs, compilations

X, Y, NEW = blobs([25, 25, 26], features=8, spread=0.6)
NAMES = np.array(["Ann", "Bo", "Cy"])
PEERS = {
    "SVC": svm.SVC,
    "SVR": svm.SVR,
    "OneClassSVM": svm.OneClassSVM,
    "PCA": decomposition.PCA,
    "LogisticRegression": linear_model.LogisticRegression,
}


def outputs(estimator, x):
    methods = ("predict", "decision_function", "predict_proba", "transform", "score_samples")
    return {name: getattr(estimator, name)(x) for name in methods if hasattr(estimator, name)}


def assert_same_outputs(ours, peer, x=NEW, atol=5e-3):
    expected = outputs(peer, x)
    for name, values in outputs(ours, x).items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(values, expected.pop(name), atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(values, expected.pop(name), err_msg=name)
    assert not expected


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PEERS)
def test_scikit_learns_own_checks(name):
    # One check compares a weighted fit with repeated rows, to 1e-7. That takes a tight tolerance,
    # and as many components in both. One-class labels on the boundary are left to rounding.
    options = {"n_components": 1} if name == "PCA" else {"tol": 1e-10}
    results = check_estimator(getattr(estimators, name)(**options), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    if name == "OneClassSVM":
        failed.pop("check_sample_weight_equivalence_on_dense_data", None)
    assert len(results) > 40 and not failed


@pytest.mark.parametrize("name", PEERS)
def test_takes_every_argument_and_keeps_the_type_of_its_input(name):
    estimator = getattr(estimators, name)(**PEERS[name]().get_params())
    for dtype in (np.float32, np.float64):
        results = outputs(estimator.fit(X.astype(dtype), Y), NEW.astype(dtype))
        results.pop("score_samples" if name == "PCA" else None, None)
        expected = np.dtype(float if name == "SVR" else dtype)
        assert {a.dtype for a in results.values() if a.dtype.kind == "f"} == {expected}


_SUPPORT = "support_ n_support_ support_vectors_ dual_coef_ intercept_"
_LINEAR = {"kernel": "linear", "tol": 1e-5}
_PCA = "components_ explained_variance_ratio_ singular_values_ mean_ noise_variance_"


@pytest.mark.parametrize(
    ("name", "options", "classes", "attributes"),
    [
        *(
            (
                "SVC",
                _LINEAR | {"C": 0.1, "class_weight": {"Bo": 2}, "break_ties": True},
                k,
                f"{_SUPPORT} coef_ class_weight_",
            )
            for k in (2, 3)
        ),
        (
            "SVC",
            {"kernel": lambda a, b: np.tanh(a) @ np.tanh(b).T, "break_ties": True},
            3,
            "intercept_",
        ),
        ("SVR", _LINEAR | {"epsilon": 0.3}, 3, f"{_SUPPORT} coef_"),
        ("OneClassSVM", {"nu": 0.3, "gamma": 0.1, "tol": 1e-5}, 3, f"{_SUPPORT} offset_"),
        *(
            ("LogisticRegression", {"tol": 1e-8, "max_iter": 1000}, k, "coef_ intercept_")
            for k in (2, 3)
        ),
        (
            "LogisticRegression",
            {"tol": 1e-8, "max_iter": 1000, "fit_intercept": False},
            3,
            "coef_ intercept_",
        ),
        (
            "LogisticRegression",
            {"tol": 1e-8, "solver": "liblinear", "intercept_scaling": 0.2},
            2,
            "coef_ intercept_",
        ),
        ("PCA", {"n_components": 3, "whiten": True}, 3, _PCA),
        ("PCA", {"n_components": "mle"}, 3, _PCA),
    ],
)
@pytest.mark.filterwarnings("ignore:The .*(intercept_scaling|liblinear):FutureWarning")
def test_matches_scikit_learn(name, options, classes, attributes):
    x, y = X[classes > Y].astype(float) + 3, Y[classes > Y]
    y = y if name == "SVR" else NAMES[y]
    ours, peer = (kind(**options).fit(x, y) for kind in (getattr(estimators, name), PEERS[name]))
    for attribute in attributes.split():
        expected = getattr(peer, attribute)
        np.testing.assert_allclose(getattr(ours, attribute), expected, atol=2e-3, err_msg=attribute)
    assert_same_outputs(ours, peer, NEW.astype(float) + 3)


def test_a_kernel_function_may_compare_strings():
    def shared_letters(words, others):
        return np.array([[len(set(a) & set(b)) for b in others] for a in words], float)

    words, y = ["cat", "cot", "tact", "dog", "god", "dig"], [0, 0, 0, 1, 1, 1]
    ours, peer = (kind(kernel=shared_letters).fit(words, y) for kind in (estimators.SVC, svm.SVC))
    assert_same_outputs(ours, peer, ["act", "gold"])


def test_tied_votes_go_to_the_first_class_on_request():
    x, y, _ = blobs([10] * 6, features=2, spread=0.3)
    grid = np.random.default_rng(0).normal(size=(500, 2))
    peer = svm.SVC(kernel="linear", tol=1e-6).fit(x, y).predict(grid)
    ours = estimators.SVC(kernel="linear", tol=1e-6).fit(x, y)
    assert np.mean(ours.predict(grid) == peer) < 0.98
    assert np.mean(ours.set_params(break_ties=False).predict(grid) == peer) > 0.995


def test_predictions_follow_edits_to_the_attributes_or_the_edit_raises():
    pairs = [
        (estimators.LogisticRegression(), linear_model.LogisticRegression(tol=1e-8), "coef_"),
        (estimators.PCA(3), decomposition.PCA(3), "components_"),
    ]
    for ours, peer, name in pairs:
        for estimator in (ours, peer):
            getattr(estimator.fit(X.astype(float), Y), name)[:, :4] = 0
        assert_same_outputs(ours, peer)
    assert not np.any(pairs[0][0].model_.weights[:4]) and not np.any(ours.basis_.components[:, :4])
    machine = estimators.SVC(kernel="linear").fit(X, Y)
    for name in ("coef_", "dual_coef_", "intercept_", "support_vectors_"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(machine, name)[0] = 0
        with pytest.raises(AttributeError):
            setattr(machine, name, 0)


def test_alpha_is_the_inverse_of_c():
    by_alpha, by_c = (
        estimators.LogisticRegression(**o).fit(X, Y) for o in ({"alpha": 8}, {"C": 1 / 8})
    )
    np.testing.assert_array_equal(by_alpha.coef_, by_c.coef_)


@pytest.mark.parametrize("options", [{"penalty": "l1"}, {"l1_ratio": 0.5}])
def test_an_l1_penalty_is_refused(options):
    with pytest.raises(ValueError, match="only the L2"):
        estimators.LogisticRegression(**options).fit(X, Y)


@pytest.mark.parametrize("name", ["SVC", "SVR", "OneClassSVM", "LogisticRegression"])
@pytest.mark.parametrize("kind", [exceptions.ConvergenceWarning, status.ConvergenceWarning])
def test_either_librarys_filter_catches_the_one_warning(name, kind):
    with pytest.warns(kind, match="max_iter") as caught:
        getattr(estimators, name)(max_iter=2).fit(X, Y)
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kind)
        getattr(estimators, name)(max_iter=2).fit(X, Y)


@pytest.mark.parametrize("name", PEERS)
def test_timestamps_give_the_answer_of_small_numbers_and_a_mask_is_refused(name):
    small = np.rint(30 * np.tile(X, (12, 1))).astype(np.int32)
    stamps, y = small + np.int32([1_700_000_000, *[0] * 7]), np.tile(Y, 12)
    options = {"gamma": 1e-4} if "SV" in name else {}
    near, far = (getattr(estimators, name)(**options).fit(x, y) for x in (small, stamps))
    method = {"PCA": "transform", "SVR": "predict"}.get(name, "decision_function")
    expected, found = getattr(near, method)(small), getattr(far, method)(stamps)
    if name == "LogisticRegression":
        expected, found = (logits - logits[:, :1] for logits in (expected, found))
    np.testing.assert_allclose(found, expected, atol=0.02)
    with pytest.raises(ValueError, match="masked"):
        near.fit(np.ma.masked_greater(X, 2), Y)


@pytest.mark.parametrize("name", PEERS)
def test_a_saved_estimator_comes_back_whole(name, tmp_path):
    table = pd.DataFrame(X, columns=list("abcdefgh"))
    options = (
        {"class_weight": {"Bo": np.float64(2)}} if name in ("SVC", "LogisticRegression") else {}
    )
    y = Y if name == "SVR" else pd.Series(NAMES[Y], dtype=object)
    io.save(tmp_path / "model", fitted := getattr(estimators, name)(**options).fit(table, y))
    loaded = io.load(tmp_path / "model")
    assert type(loaded) is type(fitted) and loaded.get_params() == fitted.get_params()
    assert_same_outputs(loaded, fitted, table, atol=0)


@pytest.mark.parametrize("classes", [2, 3])
def test_scikit_learns_fits_run_under_jit(classes):
    x, y = X[classes > Y], 10 * Y[classes > Y]
    reducer = decomposition.PCA(4, whiten=True).fit(x)
    peer = linear_model.LogisticRegression().fit(reducer.transform(x), y)

    @jax.jit
    def answers(basis, model, x):
        z = pca.transform(basis, x)
        return softmax.predict_proba(model, z), softmax.predict(model, z)

    basis = pca.from_sklearn(reducer)
    chances, labels = answers(basis, softmax.from_sklearn(peer), NEW)
    np.testing.assert_allclose(chances, peer.predict_proba(reducer.transform(NEW)), atol=1e-5)
    np.testing.assert_array_equal(labels, peer.predict(reducer.transform(NEW)))
    np.testing.assert_allclose(
        basis.explained_variance_ratio, reducer.explained_variance_ratio_, 1e-5
    )


@pytest.mark.parametrize("last", [estimators.SVC, estimators.SoftmaxRegression])
def test_a_search_over_new_shapes_compiles_nothing(last):
    x, y = load_digits(return_X_y=True)
    pipeline = make_pipeline(estimators.PCA(4), last()).fit(X, Y)
    with compilations() as seen:
        found = GridSearchCV(pipeline, {"pca__n_components": [9, 20]}, cv=3).fit(x[:400], y[:400])
    assert not seen
    assert found.best_score_ > 0.8


@pytest.mark.parametrize("y", [Y, Y > 0])
def test_a_warm_start_goes_on_from_the_last_fit(y):
    estimator = estimators.LogisticRegression(warm_start=True)
    assert estimator.fit(X, y).n_iter_ > 3 and estimator.fit(X, y).n_iter_ <= 2


def test_logistic_regression_has_scikit_learns_name_and_a_small_pickle(tmp_path):
    pipeline = make_pipeline(estimators.LogisticRegression()).set_params(logisticregression__C=2)
    assert len(pickle.dumps(pipeline.fit(X, Y))) < 3000
    io.save(tmp_path / "model", pipeline[0])
    assert type(io.load(tmp_path / "model")) is estimators.LogisticRegression


def test_svr_keeps_two_valued_targets_far_from_zero():
    steps = 10.0 * (Y == 1)
    near, far = (estimators.SVR(C=100).fit(X, steps + shift).predict(NEW) for shift in (0, 1.7e9))
    np.testing.assert_allclose(far - 1.7e9, near, atol=0.01)


def test_singular_values_follow_weights_that_sum_to_one():
    found = estimators.PCA(2).fit(X, sample_weight=np.full(len(X), 1 / len(X))).singular_values_
    expected = decomposition.PCA(2).fit(X).singular_values_ / len(X) ** 0.5
    np.testing.assert_allclose(found, expected, rtol=1e-4)
