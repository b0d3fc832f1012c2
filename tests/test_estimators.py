import numpy as np
import pytest
from sklearn import decomposition, linear_model, svm
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from jaxface import estimators
from tests.helpers import blobs, compilations

X, Y, NEW = blobs([25, 25, 26], features=8, spread=0.6)
NAMES = np.array(["Ann", "Bo", "Cy"])

# docs/scikit-learn.md lists these.
_TO_SEVEN_DIGITS = "it compares to 1e-7, which is below float32 and the solver's tolerance"
EXPECTED_FAILURES = {"check_sample_weight_equivalence_on_dense_data": _TO_SEVEN_DIGITS}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["SVC", "PCA", "SoftmaxRegression"])
def test_scikit_learns_own_checks(name):
    results = check_estimator(getattr(estimators, name)(), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert set(failed) == set(EXPECTED_FAILURES), failed


@pytest.mark.parametrize("classes", [2, 3])
def test_attributes_match_scikit_learn(classes):
    x, y = X[classes > Y], NAMES[Y[classes > Y]]
    options = {"kernel": "linear", "C": 0.1, "tol": 1e-5, "class_weight": {"Bo": 2}}
    pairs = [
        (
            estimators.SVC(**options),
            svm.SVC(break_ties=True, **options),
            "support_ n_support_ support_vectors_ dual_coef_",
        ),
        (estimators.SoftmaxRegression(), linear_model.LogisticRegression(tol=1e-8), ""),
    ]
    for ours, peer, more in pairs:
        ours.fit(x, y), peer.fit(x, y)
        for name in ["coef_", "intercept_", *more.split()]:
            np.testing.assert_allclose(
                getattr(ours, name), getattr(peer, name), atol=2e-3, err_msg=name
            )
        np.testing.assert_allclose(
            ours.decision_function(NEW), peer.decision_function(NEW), atol=5e-3
        )
        np.testing.assert_array_equal(ours.predict(NEW), peer.predict(NEW))
    ours, peer = estimators.PCA(3).fit(x), decomposition.PCA(3).fit(x)
    for name in ("components_", "explained_variance_ratio_", "singular_values_", "mean_"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(peer, name), atol=1e-4, err_msg=name
        )


@pytest.mark.parametrize("last", [estimators.SVC, estimators.SoftmaxRegression])
def test_folds_of_slightly_different_sizes_share_programs(last):
    pipeline = make_pipeline(estimators.PCA(4), last())
    grid = {f"{last.__name__.lower()}__C": [0.1, 1.0]}
    pipeline.fit(X[:60], NAMES[Y[:60]]).predict(X[:16]), pipeline.fit(X[:58], NAMES[Y[:58]])
    with compilations() as seen:
        found = GridSearchCV(pipeline, grid, cv=5, refit=False).fit(X, NAMES[Y])
    assert len(seen) <= 2, seen  # The ten fits have pairs on both sides of one rounded size.
    assert found.best_score_ > 0.5
