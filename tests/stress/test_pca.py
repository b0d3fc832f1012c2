"""PCA on awkward problems, against a Jacobi SVD in float64, which no column's scale can blur."""

import warnings

import jax
import numpy as np
import pytest
from scipy.linalg.lapack import dgejsv

from jaxface import pca
from tests.stress.linear_problems import problem
from tests.stress.problems import BATCH, FIRST_SEEDS


def eagerly(x, weights, method):
    return pca.fit(x, 3, method=method, sample_weight=weights)


under_jit = jax.jit(eagerly, static_argnums=2)


def under_grad(x, weights, method):
    def kept(scale):
        basis = eagerly(scale * x, weights, method)
        return basis.explained_variance.sum(), basis

    slope, basis = jax.grad(kept, has_aux=True)(1.0)
    if basis.info.converged:
        np.testing.assert_allclose(slope, 2 * basis.explained_variance.sum(), rtol=2e-2)
    return basis


def check(seed, fit):
    x, _, weights, _ = problem(seed, traced=fit is not eagerly)
    is_quick = seed < BATCH and fit is not eagerly
    method = "covariance" if is_quick else pca.METHODS[1 + seed // 8 % 4]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        basis = fit(x, weights, "auto" if method == "gram" and len(x) > 1000 else method)
    if not basis.info.converged:
        return False
    shifted = x - np.median(x.astype(float), axis=0)
    centred = np.sqrt(weights / (weights.sum() - 1))[:, None] * (
        shifted - np.average(shifted, 0, weights)
    )
    singular, _, _, scales, _, _ = dgejsv(centred if len(x) >= x.shape[1] else centred.T, joba=2)
    exact = (singular[:3] * scales[1] / scales[0]) ** 2
    # What the rows' own rounding leaves in a direction may be dropped.
    typical = np.median(np.abs(x.astype(float)), axis=0) * (x.dtype == np.float32)
    ignorable = 1e-26 * exact[0] + 1e-12 * np.sum(typical**2) * (basis.explained_variance == 0)
    assert np.all(abs(basis.explained_variance - exact) <= 2e-2 * exact + ignorable), seed
    kept = np.sum((centred @ np.asarray(basis.components, float).T) ** 2, axis=0)
    assert np.all(abs(kept - exact) <= 2e-2 * exact + ignorable + 1e-13 * exact[0]), seed
    return True


# A trace cannot tell a variance of zero from a blurred one, and many of these have a low rank.
@pytest.mark.parametrize(("fit", "least"), [(eagerly, 1), (under_jit, 0.15), (under_grad, 0.15)])
@pytest.mark.parametrize("first", FIRST_SEEDS)
def test_is_not_wrong_while_reporting_convergence(first, fit, least):
    assert np.mean([check(seed, fit) for seed in range(first, first + BATCH)]) >= least
