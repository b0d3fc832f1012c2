import bz2
import contextlib
import functools
import gzip
import hashlib
import http.server
import lzma
import struct
import threading
import tracemalloc
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxface import io
from jaxface.io import named
from tests.helpers import idx_bytes

IMAGES = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
ROWS, LABELS = IMAGES.reshape(4, 6), np.uint8([10, 2, 10, 3])


def assert_data(data, x=ROWS):
    np.testing.assert_array_equal(data.x, x)
    assert data.names == ("2", "3", "10") and data.y.tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx(tmp_path, pack):
    (tmp_path / "a-images-idx3-ubyte").write_bytes(pack(idx_bytes(IMAGES)))
    (tmp_path / "a-labels-idx1-ubyte.gz").write_bytes(pack(idx_bytes(LABELS)))
    assert_data(io.read(tmp_path / "a-images-idx3-ubyte"), IMAGES)
    middle = io.read_idx(tmp_path / "a-images-idx3-ubyte", part=lambda count: slice(1, count - 1))
    assert middle.x.tolist() == IMAGES[1:3].tolist() and middle.labels.tolist() == ["2", "10"]


def test_numpy_and_matlab(tmp_path):
    np.savez(tmp_path / "a.npz", X=IMAGES, y=LABELS.astype(float))
    assert_data(io.read(tmp_path / "a.npz"), IMAGES)
    scipy.io.savemat(tmp_path / "a.mat", {"fea": IMAGES.mT.reshape(4, 6), "gnd": LABELS[:, None]})
    assert_data(io.read(tmp_path / "a.mat", image_shape=(2, 3)), IMAGES)
    scipy.io.savemat(
        tmp_path / "b.mat", {"X": scipy.sparse.csc_array(ROWS * 1.0), "Y": ["10", "2", "10", "3"]}
    )
    assert_data(io.read(tmp_path / "b.mat"))


@pytest.mark.parametrize(
    ("start", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("# rows\n\n", "\r")]
)
def test_libsvm(tmp_path, start, newline):
    lines = [
        f"+{y} " + " ".join(f"{i}:{v}" for i, v in enumerate(x, 1) if v)
        for x, y in zip(ROWS, LABELS, strict=True)
    ]
    (tmp_path / "a").write_bytes((start + newline.join(lines)).encode())
    assert_data(io.read(tmp_path / "a"))
    assert_data(io.read(tmp_path / "a", features=8), np.pad(ROWS, ((0, 0), (0, 2))))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx_bytes(IMAGES)[:-1], "truncated"),
        (idx_bytes(IMAGES) + b"\0", "too long"),
        (gzip.compress(idx_bytes(IMAGES), mtime=0)[:-9], "ended before"),
        (idx_bytes(IMAGES), "no labels"),
        (b"\0\0\x08\x02" + struct.pack(">2I", 10**6, 10**6), "limit"),
        (b"MATLAB 7.3 MAT-file".ljust(600), "-v7"),
        (b"MATLAB 5.0 MAT-file", "MATLAB"),
        (b"PK\x03\x04 cut short", "NumPy"),
        (b"1 1:nan\n", "NaN"),
        (b"1.5 1:1\n", "whole numbers"),
        (b"a,b\n1,2\n", "not a folder of people"),
    ],
)
def test_bad_files_are_named_with_their_cause(tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad .*{message}"):
        io.read(tmp_path / "bad")


def test_missing_file_and_wrong_contents(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        io.read(tmp_path / "absent")
    for arrays, message in [
        ({"a": ROWS}, "rows named x"),
        ({"x": ROWS, "y": [1]}, "4 rows"),
        ({"x": [None]}, "pickle"),
    ]:
        np.savez(tmp_path / "a.npz", **arrays)
        with pytest.raises(ValueError, match=message):
            io.read(tmp_path / "a.npz")


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.dictionaries(st.integers(0, 19), st.integers(0, 255), max_size=4), st.integers(0, 40))
def test_damaged_idx_is_read_or_refused_in_little_memory(tmp_path_factory, changes, length):
    content = bytes(changes.get(i, byte) for i, byte in enumerate(idx_bytes(IMAGES)))[
        : 40 - length % 20 * (length > 20)
    ]
    (path := tmp_path_factory.getbasetemp() / "fuzzed").write_bytes(content)
    tracemalloc.start()
    with contextlib.suppress(ValueError):
        assert io.read_idx(path).x.nbytes < len(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


def test_mnist_is_downloaded_once_and_checked(tmp_path, monkeypatch):
    files = {
        name: gzip.compress(idx_bytes(IMAGES if "images" in name else LABELS))
        for name in named.MNIST_CHECKSUMS
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(named, "MNIST_URL", f"http://127.0.0.1:{server.server_port}/")
        with pytest.raises(FileNotFoundError, match="checksum"):
            io.load_mnist(tmp_path / "wrong")
        assert not list((tmp_path / "wrong").iterdir())
        sums = {name: "md5:" + hashlib.md5(content).hexdigest() for name, content in files.items()}
        monkeypatch.setattr(named, "MNIST_CHECKSUMS", sums)
        io.load_mnist(tmp_path / "kept")
        server.shutdown()
    assert_data(io.load_mnist(tmp_path / "kept")[1], IMAGES)
    with pytest.raises(FileNotFoundError, match=r"put train-images.* in .*offline"):
        io.load_mnist(tmp_path / "offline")


def test_axes_of_length_one_do_not_make_images(tmp_path):
    for x in (ROWS[:, None], ROWS[..., None], ROWS[:, None, None]):
        np.savez(tmp_path / "a.npz", x=x, y=LABELS)
        assert_data(io.read(tmp_path / "a.npz"))


def test_no_array_is_silently_ignored(tmp_path):
    np.savez(tmp_path / "a.npz", ROWS, LABELS, ROWS, LABELS)
    with pytest.raises(ValueError, match=r"arr_3.*one set to a file"):
        io.read(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", x=ROWS, y=LABELS, x_test=ROWS)
    with pytest.warns(UserWarning, match="not x_test"):
        assert_data(io.read(tmp_path / "a.npz"))


def test_matlab_examples_along_the_last_axis(tmp_path):
    path, images = tmp_path / "a.mat", np.arange(210).reshape(5, 6, 7)
    scipy.io.savemat(path, {"X": ROWS.T, "Y": LABELS})
    assert_data(io.read(path))
    for arrays, options in [
        ({"X": np.moveaxis(images, 0, -1), "Y": range(5)}, {}),
        ({"X": np.moveaxis(images, 0, -1)}, {"image_shape": (6, 7)}),
        ({"faces": images.mT.reshape(5, -1).T}, {"image_shape": (6, 7)}),
    ]:
        scipy.io.savemat(path, arrays)
        np.testing.assert_array_equal(io.read(path, labelled=False, **options).x, images)
    scipy.io.savemat(path, {"X": images})
    with pytest.raises(ValueError, match=r"could be \[N, height, width\] or"):
        io.read(path, labelled=False)


@pytest.mark.parametrize("pack", [bytes, bz2.compress, lzma.compress])
def test_libsvm_test_files_follow_their_training_file(tmp_path, pack):
    (tmp_path / "train").write_bytes(pack(b"1 0:5 2:7\n2 1:6\n"))
    (tmp_path / "test").write_bytes(pack(b"1 1:8 9:1\n"))
    train = io.read(tmp_path / "train")
    assert train.x.tolist() == [[5, 0, 7], [0, 6, 0]]
    with pytest.warns(UserWarning, match="1 values outside"):
        test = io.read(tmp_path / "test", features=3, first_index=train.first_index)
    assert test.x.tolist() == [[0, 8, 0]]


def test_a_huge_array_is_refused_from_its_header(tmp_path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (2_200_000, 1000)}
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match="past the limit"):
        io.read(tmp_path / "a.npz")
