"""Very tall eager fits, which begin on a sample of their rows."""

import numpy as np
import pytest

from jaxface import softmax
from jaxface.status import ConvergenceWarning, Status
from tests.helpers import blobs
from tests.softmax.test_fit import exact
from tests.softmax.test_gram import objective_of


def tall(counts=(8000,) * 5):
    return blobs(counts, 30, spread=0.4)[:2]


def assert_is_optimal(model, x, y, **options):
    peer = exact(x, y, **options)
    assert model.info.converged
    np.testing.assert_allclose(softmax.predict_proba(model, x), peer.predict_proba(x), atol=2e-3)


@pytest.mark.parametrize("order", ["shuffled", "by class"])
def test_it_begins_near_the_optimum_and_ends_on_it(order):
    x, y = tall()
    if order == "by class":
        x, y = x[np.argsort(y)], np.sort(y)
    model = softmax.fit(x, y)
    assert_is_optimal(model, x, y)
    assert model.info.loss_history[0] < 1.1 * model.info.objective < np.log(5) / 2


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_sample_respects_weights_and_the_form(fit_intercept):
    x, y = tall()
    weights = np.random.default_rng(0).uniform(0, 2, len(y)) * np.where(y == 0, 10, 1)
    options = {"sample_weight": weights, "fit_intercept": fit_intercept}
    model = softmax.fit(x, y, **options)
    assert_is_optimal(model, x, y, **options)
    assert model.info.loss_history[0] < 1.1 * model.info.objective


def test_soft_labels_are_sampled_with_their_rows():
    x, y = tall()
    model = softmax.fit(x, np.eye(5)[y])
    assert_is_optimal(model, x, y)
    assert model.info.loss_history[0] < 1.1 * model.info.objective


def test_a_class_that_the_sample_misses_is_still_fitted():
    x, y = tall((1, 10_000, 10_000, 10_000, 10_000))
    x, y = x[np.argsort(y)], np.sort(y)
    x[0] = x.mean(axis=0)
    assert_is_optimal(softmax.fit(x, y), x, y)


def test_an_outlier_is_drawn_so_the_start_is_no_worse_than_none():
    x, y = tall()
    x[0] *= -1e5
    model = softmax.fit(x, y)
    assert model.info.converged and model.info.loss_history[0] <= np.log(5) + 1e-5
    peer = exact(x, y)
    best = objective_of(x, y, 1, peer.coef_.T, peer.intercept_)
    assert objective_of(x, y, 1, model.weights, model.bias) <= best * (1 + 1e-5)


def test_a_nan_is_still_refused_and_separable_classes_are_still_reported():
    x, y = tall()
    with pytest.warns(ConvergenceWarning):
        assert softmax.fit(x + 20 * np.eye(30)[y], y, c=np.inf).info.status == Status.SEPARABLE
    x[12_345, 3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        softmax.fit(x, y)
