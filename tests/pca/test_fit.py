import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA

from jaxface import pca
from jaxface.pca import subspace
from jaxface.status import ConvergenceWarning, Status
from tests.helpers import assert_derivatives, compilations, finite_difference
from tests.linear_helpers import exported, memory_map, peak_memory

METHODS = pca.METHODS[1:]


def decaying(rows, features, seed=0):
    rng = np.random.default_rng(seed)
    mixing = np.linalg.qr(rng.standard_normal((features, features)))[0]
    x = (rng.standard_normal((rows, features)) * 0.8 ** np.arange(features)) @ mixing
    return (x + 5).astype(np.float32)


def assert_same(basis, mean, components, variances, atol=2e-4):
    np.testing.assert_allclose(basis.mean, mean, atol=1e-5, rtol=1e-6)
    np.testing.assert_allclose(basis.components, components, atol=atol)
    np.testing.assert_allclose(basis.explained_variance, variances, rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(80, 30), (30, 80)])
def test_matches_scikit_learn_in_any_row_order(method, shape):
    x = decaying(*shape)
    peer = PCA(5, whiten=True, svd_solver="full").fit(x.astype(float))
    for rows in (x, x[::-1]):
        basis = pca.fit(rows, 5, method=method, whiten=True)
        assert_same(basis, peer.mean_, peer.components_, peer.explained_variance_)
    z = pca.transform(basis, x)
    np.testing.assert_allclose(z, peer.transform(x), atol=1e-3)
    np.testing.assert_allclose(
        pca.inverse_transform(basis, z), peer.inverse_transform(z), atol=1e-3
    )
    np.testing.assert_allclose(
        basis.explained_variance_ratio, peer.explained_variance_ratio_, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("method", "shape"), [*((m, (80, 30)) for m in METHODS), ("auto", (9000, 400))]
)
def test_weights_count_rows(method, shape):
    x, weights = decaying(*shape), np.arange(shape[0]) % 3
    peer = PCA(5, svd_solver="full").fit(x.repeat(weights, axis=0).astype(float))
    x[weights == 0] = 1e3
    basis = pca.fit(x, 5, method=method, sample_weight=weights)
    assert_same(basis, peer.mean_, peer.components_, peer.explained_variance_)


@pytest.mark.parametrize("spectrum", ["falling", "flat", "a wide cluster", "low rank"])
@pytest.mark.parametrize("method", ["covariance", "randomized"])
def test_iterating_gives_the_exact_variances(method, spectrum):
    rng, rank = np.random.default_rng(0), np.arange(1.0, 601)
    singular = {
        "falling": 1 / rank,
        "flat": 1 - rank / 2000,
        "a wide cluster": np.where(rank < 100, 1, 0.5),
        "low rank": np.where(rank < 4, rank, 0),
    }[spectrum]
    left, right = (np.linalg.qr(rng.standard_normal((n, 600)))[0] for n in (700, 600))
    x = (left * singular @ right).astype(np.float32)
    basis, peer = pca.fit(x, 5, method=method), PCA(5, svd_solver="full").fit(x.astype(float))
    for variances in (basis.explained_variance, np.var(pca.transform(basis, x), axis=0, ddof=1)):
        np.testing.assert_allclose(variances, peer.explained_variance_, rtol=2e-5, atol=1e-12)


@pytest.mark.parametrize("method", ["covariance", "randomized"])
def test_iterating_beside_a_dominant_feature_and_near_overflow(method):
    x = np.random.default_rng(0).standard_normal((700, 600), np.float32)
    for rows in (x * np.float32([100, *[1] * 599]), x * np.float32(1e14)):
        expected = PCA(5, svd_solver="full").fit(rows.astype(float)).explained_variance_
        basis = pca.fit(rows, 5, method=method)
        np.testing.assert_allclose(basis.explained_variance, expected, rtol=1e-3)


@pytest.mark.parametrize("method", ["gram", "randomized"])
def test_derivatives_of_an_iteration(float64, method):
    def outcome(p):
        basis = pca.fit(p["x"], 2, method=method, sample_weight=p["w"], whiten=True)
        return jnp.sum(jnp.sin(pca.transform(basis, p["x"][:9])))

    assert_derivatives(outcome, {"x": decaying(520, 40).astype(float), "w": np.linspace(1, 2, 520)})


def test_orl_reference_values(orl):
    basis = pca.fit(orl.split(5)[0].rows / np.float32(255), 0.9)
    assert basis.components.shape == (71, 10304)
    # The installed copy differs from the original in 342 pixels, which moves the fifth digit.
    np.testing.assert_allclose(basis.explained_variance[:3], [47.2736, 31.5280, 17.9962], rtol=2e-5)


@pytest.mark.parametrize("method", METHODS)
def test_large_offset(method):
    basis = pca.fit(np.float32([[10001, 10000], [10000, 10001]]), 1, method=method)
    assert_same(basis, [10000.5] * 2, [[0.5**0.5, -(0.5**0.5)]], [1], atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_whitening_beyond_the_rank_gives_zero(method):
    x, new = decaying(5, 100), decaying(5, 100, seed=1)
    z = np.asarray(pca.transform(pca.fit(x, 5, method=method, whiten=True), np.vstack([x, new])))
    np.testing.assert_allclose(z[:5].std(axis=0, ddof=1), [1, 1, 1, 1, 0], atol=1e-3)
    assert not z[:, 4].any()
    constant = pca.fit(np.full_like(x, 0.1), 5, method=method, whiten=True)
    assert not np.any(pca.transform(constant, new))


def test_features_of_very_different_scales():
    x = load_breast_cancer().data.astype(np.float32)
    peer = PCA(svd_solver="full").fit(x.astype(float))
    assert_same(pca.fit(x), peer.mean_, peer.components_, peer.explained_variance_)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("span", [1e9, 1e16])
def test_one_huge_column_does_not_hide_the_others(method, span):
    x = np.random.default_rng(0).standard_normal((600, 8))
    x[:, 3] *= span
    unit = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    rest = np.delete(x - np.outer(unit[:, 3], unit[:, 3] @ x / 599), 3, axis=1)
    expected = [x[:, 3].var(ddof=1), *PCA(2).fit(rest).explained_variance_]
    basis = pca.fit(x.astype(np.float32), 3, method=method)
    np.testing.assert_allclose(basis.explained_variance, expected, rtol=1e-5)


def test_a_blurred_variance_is_reported_under_a_trace():
    x = decaying(80, 30) * np.float32([1e9, *[1] * 29])
    assert jax.jit(lambda x: pca.fit(x, 5))(x).info.status == Status.PRECISION_LIMIT
    with pytest.warns(ConvergenceWarning, match="precision"):
        jax.grad(lambda x: pca.fit(x, 5).total_variance)(x)


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_timestamps_are_centred_before_they_are_rounded(dtype):
    rng = np.random.default_rng(0)
    small = np.c_[rng.integers(300, size=500), rng.integers(100_000, size=500)]
    x, peer = (small + np.array([1_700_000_000, 0])).astype(dtype), PCA(2).fit(small)
    basis = pca.fit(x, 2)
    np.testing.assert_allclose(basis.explained_variance, peer.explained_variance_, rtol=1e-5)
    np.testing.assert_allclose(z := pca.transform(basis, x), peer.transform(small), atol=0.02)
    np.testing.assert_allclose(pca.inverse_transform(basis, z), x, rtol=0, atol=0.05)


@pytest.mark.parametrize("shape", [(90, 70), (70, 90)])
def test_an_iteration_that_runs_out_says_so_or_is_replaced(shape, monkeypatch):
    monkeypatch.setattr(subspace, "_MOST_ROUNDS", 1)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    peer, basis = PCA(2, svd_solver="full").fit(x), pca.fit(x, 2, method="randomized")
    assert_same(basis, peer.mean_, peer.components_, peer.explained_variance_)
    if shape[0] > shape[1]:
        traced = jax.jit(lambda x: pca.fit(x, 2, method="randomized"))(x)
        assert traced.info.status == Status.STEP_LIMIT


def test_an_eager_fit_and_its_maps_compile_nothing():
    with compilations() as seen:
        basis = pca.fit(x := decaying(41, 23), 0.9, whiten=True)
        pca.inverse_transform(basis, pca.transform(basis, x))
    assert not seen


@pytest.mark.parametrize("method", ["covariance", "randomized"])
def test_a_memory_map_is_fitted_within_the_budget(tmp_path, method):
    mapped = memory_map(tmp_path, x := decaying(40_000, 100) - 5)
    peer = PCA(3).fit(np.float64(mapped))
    with peak_memory() as peak:
        basis = pca.fit(mapped, 3, method=method, memory_budget=2**21)
    z = pca.transform(basis, mapped)
    assert peak[0] < 0.5 * x.nbytes
    assert_same(basis, peer.mean_, peer.components_, peer.explained_variance_)
    np.testing.assert_allclose(z, peer.transform(mapped), atol=0.02)


def test_maps_export_with_a_symbolic_batch():
    basis = pca.fit(x := decaying(80, 30), 5, whiten=True)
    z = exported(lambda x: pca.transform(basis, x), 30)(x)
    np.testing.assert_allclose(z, pca.transform(basis, x), atol=1e-4)
    rebuilt = exported(lambda z: pca.inverse_transform(basis, z), 5)(z)
    np.testing.assert_allclose(rebuilt, pca.inverse_transform(basis, z), atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_derivatives_with_repeated_rows(float64, method):
    x = decaying(4, 20).astype(float)[[0, 1, 2, 3, 0, 1]]

    def outcome(p):
        basis = pca.fit(p["x"], 2, method=method, sample_weight=p["w"], whiten=True)
        z = pca.transform(basis, p["x"])
        return jnp.sum((pca.inverse_transform(basis, z) - p["x"]) ** 2) + jnp.sum(jnp.sin(z))

    point = {"x": x, "w": np.linspace(1, 2, 6)}
    assert_derivatives(outcome, point)
    assert np.isfinite(jax.jit(jax.grad(outcome))(point | {"x": 0 * x})["x"]).all()


def test_second_derivative(float64):
    x, change = decaying(8, 4).astype(float), decaying(8, 4, seed=1).astype(float) - 5

    def outcome(t):
        return jnp.sum(pca.fit(x + t * change, 2).components ** 3)

    expected = finite_difference(jax.jit(jax.grad(outcome)), 0.0, 1.0)
    np.testing.assert_allclose(jax.jit(jax.hessian(outcome))(0.0), expected, rtol=1e-5)


def test_vmap_equals_a_loop():
    batch = np.stack([decaying(30, 80, seed) for seed in range(3)])
    components = jax.vmap(lambda x: pca.fit(x, 5, whiten=True))(batch).components
    for lane, x in enumerate(batch):
        np.testing.assert_allclose(
            components[lane], pca.fit(x, 5, whiten=True).components, atol=1e-4
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pca.fit(x, 31), "from 1 to"),
        (lambda x: pca.fit(x, 1.5), "share"),
        (lambda x: pca.fit(x, 5, method="eig"), "method"),
        (lambda x: pca.fit(np.where(x > 6, np.nan, x), 5), "NaN"),
        (lambda x: pca.fit(1e30 * x, 5), "overflows"),
        (lambda x: pca.fit(x, 5, sample_weight=-np.ones(80)), "negative"),
        (lambda x: jax.jit(lambda x: pca.fit(x, 0.9))(x), "under jit"),
        (lambda x: pca.transform(pca.fit(x, 5), x.T), "80 features"),
        (lambda x: pca.transform(pca.fit(x, 5), np.where(x > 6, np.inf, x)), "infinity"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(decaying(80, 30))
