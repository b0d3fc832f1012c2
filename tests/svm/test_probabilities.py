"""Held-out log loss against LIBSVM's, and probabilities where rows are few."""

import json

import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics import log_loss
from sklearn.svm import SVC

from jaxface import io, kernels, svm
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning"
)  # about scikit-learn's `probability`


def chances_and_libsvms(x, y, new, kernel="rbf", sample_weight=None, strategy="ovo", **options):
    model = svm.fit(
        x,
        y,
        kernel=kernels.by_name(kernel),
        sample_weight=sample_weight,
        probability=True,
        strategy=strategy,
        **options,
    )
    peer = SVC(kernel=kernel, probability=True, random_state=0, **options).fit(x, y, sample_weight)
    return np.asarray(svm.predict_proba(model, new)), peer.predict_proba(new)


@pytest.mark.parametrize("strategy", ["ovo", "ovr"])
@pytest.mark.parametrize("rows", [10, 20, 50, 600], ids=lambda rows: f"{rows // 10} a class")
def test_digits_beat_libsvm_from_one_row_a_class(rows, strategy):
    x, y = load_digits(return_X_y=True)
    weights = np.random.default_rng(0).exponential(size=rows) if rows > 100 else None
    train = np.concatenate([np.flatnonzero(y == k)[: rows // 10] for k in range(10)])
    ours, theirs = chances_and_libsvms(x[train], y[train], x[900:], "rbf", weights, strategy)
    assert log_loss(y[900:], ours) < 0.9 * log_loss(y[900:], theirs)
    assert ours.max(axis=1).mean() < np.mean(ours.argmax(axis=1) == y[900:]) + 0.1


@pytest.mark.parametrize("strategy", ["ovo", "ovr"])
@pytest.mark.parametrize(
    ("share", "options"), [(0.03, {"class_weight": "balanced"}), (0.1, {"kernel": "linear"})]
)
def test_rare_classes_keep_their_share(share, options, strategy):
    x, y = make_classification(4000, weights=[1 - share], class_sep=0.8, random_state=1)
    ours, theirs = chances_and_libsvms(x[:1200], y[:1200], x[1200:], strategy=strategy, **options)
    assert log_loss(y[1200:], ours) < 1.01 * log_loss(
        y[1200:], theirs
    )  # LIBSVM's folds are random.
    assert ours[:, 1].mean() == pytest.approx(y[:1200].mean(), rel=0.2)


def test_sample_weights_set_the_classes_shares():
    x, y, new = blobs([200, 200], spread=0.01)
    model = svm.fit(x, y, sample_weight=1 + 3 * y, class_weight="balanced", probability=True)
    assert np.mean(svm.predict_proba(model, new)[:, 1]) == pytest.approx(0.8, abs=0.05)


def test_long_rows_and_a_traced_fit_are_calibrated_alike():
    x, y, new = blobs([12, 12, 11])

    def chances(x, new):
        model = svm.fit(x, y, kernel=kernels.RBF(0.2), probability=True, tol=1e-5)
        return svm.predict_proba(model, new)

    long = (np.pad(rows, ((0, 0), (0, 1024))) for rows in (x, new))
    np.testing.assert_allclose(chances(*long), chances(x, new), atol=1e-4)
    np.testing.assert_allclose(jax.jit(chances)(x, new), chances(x, new), atol=1e-4)


@pytest.mark.parametrize("strategy", ["ovo", "ovr"])
def test_a_file_of_version_1_keeps_its_probabilities(tmp_path, strategy):
    x, y, new = blobs([12, 12, 12], spread=0.4)
    io.save(path := tmp_path / "model.npz", model := svm.fit(x, y, strategy=strategy))
    with np.load(path) as archive:
        members = dict(archive)
    header = json.loads(members["header"].tobytes()) | {"version": 1}
    fields = header["model"]["fields"]
    fields |= {"support_vectors": fields.pop("centred_vectors"), "bias": fields.pop("centred_bias")}
    fields["slope"], members["slope"] = {"array": "slope"}, np.float32(1.7)
    del fields["intercept"], fields["coupling"]
    np.savez(path, **members | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    chances = np.asarray(svm.predict_proba(io.load(path), new))
    logits = 1.7 * np.asarray(svm.pairwise_decision(model, new))
    if strategy == "ovo":
        duels = np.zeros((30, 3, 3))
        duels[:, *np.triu_indices(3, 1)] = logits
        logits = -logsumexp(duels.mT - duels, axis=2)
    winners = np.asarray(svm.predict(model, new))
    agree = logits.argmax(axis=1) == winners
    np.testing.assert_allclose(chances[agree], softmax(logits, axis=1)[agree], atol=1e-5)
    np.testing.assert_array_equal(chances.argmax(axis=1), winners)
