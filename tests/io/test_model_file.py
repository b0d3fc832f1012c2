import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxface import io, kernels, pca, recognizer, softmax, svm
from tests.helpers import blobs, drawn_people

X, Y, NEW = blobs([12, 12, 12])
FIXTURES = Path(__file__).parents[1] / "fixtures"


def rewrite_header(source, target, change):
    with np.load(source) as file:
        arrays = dict(file)
    arrays["header"] = np.frombuffer(change(arrays["header"].tobytes()), np.uint8)
    np.savez(target, **arrays)


@pytest.mark.parametrize(
    ("fit", "use"),
    [
        (lambda: pca.fit(X, 2, whiten=True), pca.transform),
        (lambda: svm.fit(X, Y, kernel=kernels.RBF(), probability=True), svm.predict_proba),
        (lambda: softmax.fit(X, Y), softmax.predict_proba),
    ],
)
def test_round_trip(tmp_path, fit, use):
    io.save(tmp_path / "model", model := fit())
    chex.assert_trees_all_equal(loaded := io.load(tmp_path / "model"), model)
    np.testing.assert_array_equal(use(loaded, NEW), use(model, NEW))


@pytest.mark.parametrize("name", ["patches", "eigenfaces_rbf", "softmax"])
def test_version_1_files_still_give_their_answers(name):
    """The files were trained on `drawn_people()`. They must never be made again."""
    expected = json.loads((FIXTURES / "version_1.json").read_text())[name]
    images, _ = drawn_people(people=7, photos=1, seed=1)
    matches = recognizer.predict(recognizer.load(FIXTURES / f"version_1_{name}.npz"), images)
    assert matches.label == expected["label"] and matches.best_match == expected["best_match"]
    np.testing.assert_allclose(matches.confidence, expected["confidence"], atol=0.01)


@pytest.mark.parametrize("name", ["patches", "eigenfaces_rbf", "softmax"])
def test_version_1_files_can_be_enrolled_into(name, tmp_path):
    images, names = drawn_people(people=7, photos=2, seed=2)
    old = recognizer.load(FIXTURES / f"version_1_{name}.npz")
    io.save(tmp_path / "new", recognizer.enroll(old, images[:2], name="person 0"))
    assert recognizer.predict(recognizer.load(tmp_path / "new"), images[:12]).best_match == list(
        names[:12]
    )


def test_damaged_foreign_and_newer_files_are_refused_by_name(tmp_path):
    whole = (FIXTURES / "version_1_softmax.npz").read_bytes()
    middle = len(whole) // 3
    (tmp_path / "cut").write_bytes(whole[:middle])
    (tmp_path / "flipped").write_bytes(
        whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    )
    (tmp_path / "text").write_text("hello")
    np.savez(tmp_path / "foreign.npz", x=X)
    for name, change in {
        "newer": (b'"version": 1', b'"version": 3'),
        "hostile": (b"pca.Basis", b"cli.main"),
    }.items():
        rewrite_header(
            FIXTURES / "version_1_softmax.npz",
            tmp_path / f"{name}.npz",
            lambda h, c=change: h.replace(*c),
        )
    causes = {
        "cut": "zip",
        "flipped": "CRC",
        "text": "not an .npz",
        "foreign.npz": "no jaxface header",
    }
    for name, cause in (causes | {"newer.npz": "version 3", "hostile.npz": "unknown type"}).items():
        with pytest.raises(ValueError, match=f"{name} is not .*{cause}"):
            io.load(tmp_path / name)


def places(node):
    for key in (
        range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    ):
        yield node, key
        yield from places(node[key])


JSON = st.recursive(
    st.none()
    | st.integers()
    | st.text(max_size=3)
    | st.sampled_from(["svm.Model", "model.gallery"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "array", "fields"]), inner)
    ),
    max_leaves=4,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.integers(0, 1000), JSON)
def test_any_header_is_read_or_refused(tmp_path_factory, where, value):
    def change(text):
        spots = list(places(header := json.loads(text)))
        node, key = spots[where % len(spots)]
        node[key] = value
        return json.dumps(header).encode()

    rewrite_header(
        FIXTURES / "version_1_softmax.npz", path := tmp_path_factory.getbasetemp() / "f.npz", change
    )
    with contextlib.suppress(ValueError):
        assert len(recognizer.load(path).names) == 6


def test_function_kernels_cannot_be_saved(tmp_path):
    model = svm.fit(X, Y, kernel=lambda a, b: a @ b)
    with pytest.raises(ValueError, match=r"model\.kernel.* cannot be saved"):
        io.save(tmp_path / "model", model)
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_old_model_whole(tmp_path):
    (path := tmp_path / "model").write_bytes(
        old := (FIXTURES / "version_1_softmax.npz").read_bytes()
    )
    script = f"""
import resource
from jaxface import io
model = io.load({str(path)!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
io.save({str(path)!r}, model)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert b"File too large" in result.stderr
    assert path.read_bytes() == old and os.listdir(tmp_path) == ["model"]


def test_a_new_file_is_private_and_a_replaced_one_keeps_its_permissions(tmp_path):
    io.save(path := tmp_path / "model", kernels.Linear())
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o640)
    io.save(path, kernels.Linear())
    assert path.stat().st_mode & 0o777 == 0o640


def test_bfloat16_is_saved_as_float32(tmp_path):
    basis = pca.fit(X, 2)
    narrow = jax.tree.map(lambda a: a.astype("bfloat16") if a.dtype.kind == "f" else a, basis)
    io.save(tmp_path / "model", narrow)
    found = pca.transform(io.load(tmp_path / "model"), NEW)
    np.testing.assert_allclose(found, pca.transform(narrow, NEW), atol=1e-5)
    np.testing.assert_allclose(found, pca.transform(basis, NEW), atol=0.05)
