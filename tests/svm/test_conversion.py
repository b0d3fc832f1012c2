"""Models from scikit-learn, LIBSVM's text both ways, and exported programs."""

import shutil
import subprocess

import jax
import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_breast_cancer
from sklearn.svm import SVC, SVR, NuSVC, OneClassSVM

from jaxface import io, kernels, svm
from tests.helpers import blobs

X, CODES, NEW = blobs([15, 12, 14, 13], spread=1.5)
X, NEW, Y = X + 2, NEW + 2, np.array([7, -1, 30, 3])[CODES]
needs_libsvm = pytest.mark.skipif(not shutil.which("svm-train"), reason="it needs libsvm-tools")


@pytest.mark.filterwarnings("ignore::FutureWarning")  # scikit-learn is retiring `probability`.
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "sigmoid", "precomputed"])
def test_scikit_learns_models_keep_their_answers(kernel):
    x, new = (X @ X.T, NEW @ X.T) if kernel == "precomputed" else (X, NEW)
    for y in (Y, Y > 5):
        peer = SVC(kernel=kernel, probability=True, random_state=0, decision_function_shape="ovo")
        model = svm.from_sklearn(peer.fit(x, y))
        expected = peer.decision_function(new).reshape(30, -1) * (-1 if y.dtype == bool else 1)
        np.testing.assert_allclose(svm.pairwise_decision(model, new), expected, atol=1e-4)
        # LIBSVM stops its coupling at 0.005 / K.
        np.testing.assert_allclose(
            svm.predict_proba(model, new), peer.predict_proba(new), atol=6e-3
        )
    peer = SVR(kernel=kernel).fit(x, Y)
    np.testing.assert_allclose(
        svm.predict(svm.from_sklearn(peer), new), peer.predict(new), atol=1e-4
    )
    peer = OneClassSVM(kernel=kernel).fit(x)
    margins = svm.scores(svm.from_sklearn(peer), new)
    np.testing.assert_allclose(margins, peer.decision_function(new), atol=1e-3)


def test_a_converted_model_runs_under_grad():
    peer = NuSVC(nu=0.3).fit(X, np.where(Y > 5, "b", "a"))
    model = svm.from_sklearn(peer)
    slopes = jax.jit(jax.grad(lambda x: -svm.pairwise_decision(model, x).sum()))(NEW)
    step = 1e-4 * np.eye(5)[0]
    expected = (peer.decision_function(NEW + step) - peer.decision_function(NEW - step)) / 2e-4
    np.testing.assert_allclose(slopes[:, 0], expected, atol=1e-4)
    with pytest.raises(ValueError, match="fitted scikit-learn"):
        svm.from_sklearn(SVC())


def libsvm_answers(folder, rows, *flags):
    dump_svmlight_file(rows, np.zeros(len(rows)), str(folder / "new"), zero_based=False)
    subprocess.run(["svm-predict", "-q", *flags, "new", "model", "out"], cwd=folder, check=True)
    lines = (folder / "out").read_text().splitlines()
    if not flags:
        return np.loadtxt(lines)
    return np.loadtxt(lines[1:])[:, 1:][:, np.argsort([int(v) for v in lines[0].split()[1:]])]


def assert_same_winners(model, rows, expected):
    """LIBSVM gives a tied vote to the first class, so those rows are left out."""
    votes = np.sort(np.asarray(svm.scores(model, rows)).round(), axis=1)
    clear = votes[:, -1] > votes[:, -2]
    assert clear.mean() > 0.8
    np.testing.assert_array_equal(np.asarray(svm.predict(model, rows))[clear], expected[clear])


@needs_libsvm
@pytest.mark.parametrize("kernel", range(4))
@pytest.mark.parametrize("kind", [0, 2, 3], ids=["classifier", "one class", "regressor"])
def test_libsvm_text_both_ways(tmp_path, kind, kernel):
    dump_svmlight_file(X, Y, str(tmp_path / "rows"), zero_based=False)
    flags = f"-q -s {kind} -t {kernel} -g 0.05 -r 0.5 -b {int(kind == 0)} rows model".split()
    subprocess.run(["svm-train", *flags], cwd=tmp_path, check=True)
    theirs = io.read_libsvm_model(tmp_path / "model")
    ours = [svm.fit, None, svm.fit_one_class, svm.fit_regression][kind](
        *(X, Y)[: 1 if kind == 2 else 2],
        kernel=theirs.kernel,
        **({} if kind else {"probability": True}),
    )
    for model in (theirs, ours):
        if model is ours:
            io.write_libsvm_model(tmp_path / "model", ours)
        if kind:
            np.testing.assert_allclose(
                svm.predict(model, NEW), libsvm_answers(tmp_path, NEW), atol=1e-3
            )
            continue
        assert_same_winners(model, NEW, libsvm_answers(tmp_path, NEW))
        chances = svm.predict_proba(io.read_libsvm_model(tmp_path / "model"), NEW)
        np.testing.assert_allclose(chances, libsvm_answers(tmp_path, NEW, "-b", "1"), atol=6e-3)


@needs_libsvm
def test_an_unscaled_linear_model_keeps_its_margins_as_text(tmp_path):
    x, y = load_breast_cancer(return_X_y=True)
    io.write_libsvm_model(tmp_path / "model", model := svm.fit(x.astype(np.float32), y, c=100))
    np.testing.assert_array_equal(libsvm_answers(tmp_path, x), svm.predict(model, x))
    margins = svm.pairwise_decision(io.read_libsvm_model(tmp_path / "model"), x)
    np.testing.assert_allclose(margins, svm.pairwise_decision(model, x), atol=2e-3)


def test_precomputed_text_and_what_text_cannot_hold(tmp_path):
    path, model = tmp_path / "model", svm.fit(X @ X.T, Y, kernel=kernels.Precomputed())
    io.write_libsvm_model(path, model)
    read = io.read_libsvm_model(path, features=len(X))
    np.testing.assert_allclose(svm.scores(read, NEW @ X.T), svm.scores(model, NEW @ X.T), atol=1e-4)
    with pytest.raises(ValueError, match="one-vs-one"):
        io.write_libsvm_model(path, svm.fit(X, Y, strategy="ovr"))
    text = path.read_text()
    for damaged in (
        text[:-3],
        text[:40],
        text.replace("nr_sv", "nr_sv 1"),
        text.replace("rho", "r"),
    ):
        path.write_text(damaged)
        with pytest.raises(ValueError, match="not a readable LIBSVM model"):
            io.read_libsvm_model(path)


@pytest.mark.parametrize("counts", [[9] * 3, [3] * 14])
def test_predictions_export_with_a_symbolic_batch(counts):
    x, y, new = blobs(counts)
    model = svm.fit(x, y, kernel=kernels.RBF(), probability=True)
    others = svm.fit_regression(x, y), svm.fit_one_class(x)

    def everything(rows):
        calls = svm.predict, svm.scores, svm.pairwise_decision, svm.predict_proba
        outputs = [call(model, rows) for call in calls] + [svm.predict(m, rows) for m in others]
        return *outputs, *svm.predict_with_margin(model, rows)

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 5"), np.float32)
    exported = jax.export.export(jax.jit(everything))(rows)
    program = jax.export.deserialize(exported.serialize())
    for got, expected in zip(program.call(new), everything(new), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)
