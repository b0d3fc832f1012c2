import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC

from jaxface import kernels, model_selection
from tests.helpers import blobs

X, Y, NEW = blobs([25, 25, 25], features=8, spread=0.6)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.integers(2, 9), min_size=2, max_size=6), st.integers(2, 4), st.integers(0, 9))
def test_folds_are_even_and_keep_groups_whole(counts, folds, seed):
    y = np.repeat(np.arange(len(counts)), counts)
    held_out = 1 - model_selection.stratified_folds(y, folds, seed=seed)
    assert (held_out.sum(axis=0) == 1).all()
    assert (np.ptp(held_out @ np.eye(len(counts))[y], axis=0) <= 1).all()
    masks = model_selection.grouped_folds(
        np.tile(y, 2), np.tile(range(len(y)), 2), folds, seed=seed
    )
    np.testing.assert_array_equal(*np.split(masks, 2, axis=1))


@pytest.mark.parametrize("classifier", ["svm", "softmax"])
def test_search_gives_the_scores_of_grid_search_cv(classifier):
    masks = model_selection.stratified_folds(Y, 3)
    cs, gammas = [3.0, 0.3], [0.02, 0.3] if classifier == "svm" else [None]
    found = model_selection.search(
        X, Y, c=cs, gamma=gammas, components=[2, 6], classifier=classifier, folds=masks
    )
    last = SVC(break_ties=True) if classifier == "svm" else LogisticRegression(tol=1e-8)
    own = {"b__C": cs, "b__gamma": gammas} if gammas[0] else {"b__alpha": [1 / c for c in cs]}
    grid = {"a__n_components": [2, 6]} | own
    splits = [(np.flatnonzero(mask), np.flatnonzero(mask == 0)) for mask in masks]
    peer = GridSearchCV(Pipeline([("a", PCA()), ("b", last)]), grid, cv=splits).fit(X, Y)
    expected = np.stack([peer.cv_results_[f"split{fold}_test_score"] for fold in range(3)], axis=-1)
    np.testing.assert_allclose(found.scores, expected.reshape(2, 2, -1, 3).swapaxes(1, 2))
    assert found.best["components"] == peer.best_params_["a__n_components"]
    np.testing.assert_array_equal(found.predict(NEW), peer.predict(NEW))


def test_folds_that_share_a_gram_matrix_give_the_scores_of_grid_search_cv():
    masks, grid = model_selection.stratified_folds(Y, 3), {"C": [30.0, 0.3], "gamma": [0.02, 0.5]}
    found = model_selection.search(X, Y, c=grid["C"], gamma=grid["gamma"], folds=masks)
    splits = [(np.flatnonzero(mask), np.flatnonzero(mask == 0)) for mask in masks]
    peer = GridSearchCV(SVC(break_ties=True), grid, cv=splits).fit(X, Y)
    np.testing.assert_allclose(found.mean_scores[0].T.ravel(), peer.cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    "options",
    [
        {"components": [2, 6], "kernel": kernels.RBF(), "whiten": True},
        {"kernel": kernels.RBF(), "class_weight": "balanced"},
        {"kernel": kernels.Linear()},
        {"classifier": "softmax", "components": [6]},
    ],
    ids=["pca", "default gamma", "shared gram", "softmax"],
)
def test_nothing_leaks_from_held_out_rows(options):
    """Wild held-out rows, which are always scored as wrong, must not change the others' scores."""
    mask = model_selection.stratified_folds(Y, 3)[:1]
    alone = model_selection.search(X, Y, c=[3.0, 0.3], folds=mask, **options).scores
    # Each wild row comes once with each label, so exactly a third of them are right.
    x, y = np.vstack([X, np.repeat(50 * X[:20], 3, axis=0)]), np.append(Y, np.arange(60) % 3)
    wider = np.pad(mask, ((0, 0), (0, 60)))
    mixed = model_selection.search(x, y, c=[3.0, 0.3], folds=wider, **options).scores
    assert alone.min() > 0.45
    np.testing.assert_allclose(85 * mixed - 20, 25 * alone, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"c": []}, "at least one"), ({"folds": 1}, "folds"), ({"components": [0.5]}, "whole"),
     ({"classifier": "softmax", "gamma": [1.0]}, "gamma")],
)  # fmt: skip
def test_bad_grids(options, message):
    with pytest.raises(ValueError, match=message):
        model_selection.search(X, Y, **options)
