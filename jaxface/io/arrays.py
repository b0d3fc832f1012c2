"""Array files: IDX, NumPy, MATLAB and LIBSVM text."""

import contextlib
import gzip
import io
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxface.io.dataset import Dataset, PathLike

MAX_VALUES = 2**31
_GZIP_MAGIC = b"\x1f\x8b"
_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_ROW_KEYS = ("x", "fea", "images", "features", "embeddings", "data", "faces", "arr_0")
_LABEL_KEYS = ("y", "gnd", "labels", "target", "names", "arr_1")


@contextlib.contextmanager
def naming_faults(path: PathLike, kind: str) -> Iterator[None]:
    """Turns whatever a damaged file makes its parser raise into a ValueError that names it."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such file")
    damage = (OSError, EOFError, ValueError, struct.error, zlib.error, zipfile.BadZipFile)
    confusion = (
        TypeError,
        LookupError,
        ArithmeticError,
        AttributeError,
        RuntimeError,
        SyntaxError,
        MemoryError,
    )
    try:
        yield
    except (*damage, *confusion) as error:
        raise ValueError(f"{path} is not a readable {kind} file: {error}") from None


def _require_within_limit(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(f"its shape {list(shape)} is past the limit of {MAX_VALUES:,} values")


def _dataset(path: PathLike, x: Any, labels: Any) -> Dataset:
    x = np.asarray(x)
    if x.ndim == 4 and x.shape[-1] == 1:
        x = x[..., 0]
    is_colour = x.ndim == 4 and x.shape[-1] in (3, 4)
    if not (x.ndim in (2, 3) or is_colour) or x.dtype.kind not in "biuf" or not x.size:
        raise ValueError(f"it holds {x.dtype} {list(x.shape)}, not rows of numbers or images")
    if x.dtype.kind == "f" and not (finite := np.isfinite(x).reshape(len(x), -1).all(axis=1)).all():
        raise ValueError(f"row {np.argmin(finite)} has NaN or infinity")
    if labels is not None:
        labels = np.asarray(labels)
        if labels.size != len(x) or max(labels.shape, default=1) != len(x):
            raise ValueError(f"it has {len(x)} rows, but labels of the shape {list(labels.shape)}")
        labels = labels.ravel()
        if (
            labels.dtype.kind == "f"
            and not (np.isfinite(labels) & (labels == np.round(labels))).all()
        ):
            raise ValueError("its labels are not all whole numbers or names")
    return Dataset.of(x, labels, [f"{path}#{row}" for row in range(len(x))])


def _open_maybe_gzipped(path: PathLike, mode: str = "rb", encoding: str | None = None) -> Any:
    with open(path, "rb") as file:
        is_gzip = file.read(2) == _GZIP_MAGIC
    return (gzip.open if is_gzip else open)(path, mode, encoding=encoding)  # type: ignore[operator]


def first_bytes(path: PathLike) -> bytes:
    """Returns the start of a file's contents, after any gzip."""
    with naming_faults(path, "data"), _open_maybe_gzipped(path) as file:
        return file.read(128)


def _idx_array(path: PathLike) -> np.ndarray:
    with naming_faults(path, "IDX"), _open_maybe_gzipped(path) as file:
        magic = file.read(4)
        if (
            len(magic) < 4
            or magic[:2] != b"\0\0"
            or magic[2] not in _IDX_TYPES
            or not 0 < magic[3] <= 4
        ):
            raise ValueError("it does not start with an IDX header")
        if len(sizes := file.read(4 * magic[3])) < 4 * magic[3]:
            raise ValueError("its header is truncated")
        shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_IDX_TYPES[magic[2]])
        _require_within_limit(shape)
        # Reading in pieces takes memory only for the data that is really there.
        expected, data = math.prod(shape) * dtype.itemsize, bytearray()
        while len(data) <= expected and (piece := file.read(2**22)):
            data += piece
        if len(data) != expected:
            fault = "is truncated" if len(data) < expected else "is too long"
            raise ValueError(f"it {fault} for its header's shape {list(shape)}")
        return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def read_idx(images: PathLike, labels: PathLike | None = None) -> Dataset:
    """Reads IDX files, plain or gzipped. By default, labels are looked for by MNIST's naming."""
    if labels is None:
        stem = re.sub(r"images([-.])idx\d", r"labels\1idx1", Path(images).name).removesuffix(".gz")
        beside = [Path(images).with_name(stem + suffix) for suffix in ("", ".gz")]
        labels = next((path for path in beside if "labels" in stem and path.is_file()), None)
    x, y = _idx_array(images), None if labels is None else _idx_array(labels)
    with naming_faults(images, "IDX image"):
        return _dataset(images, x, y)


def _rows_and_labels(arrays: Mapping[str, Any]) -> tuple[Any, Any]:
    keys = {key.lower(): key for key in arrays if not key.startswith("__")}
    rows = next((keys[key] for key in _ROW_KEYS if key in keys), None)
    labels = next((keys[key] for key in _LABEL_KEYS if key in keys), None)
    if rows is None:
        raise ValueError(f"it holds {sorted(keys.values())}; name the rows x and the labels y")
    return arrays[rows], None if labels is None else arrays[labels]


def read_npz(path: PathLike) -> Dataset:
    """Reads a `.npz` with rows or images `x` and perhaps labels `y`, or a `.npy` of rows."""
    with naming_faults(path, "NumPy"), open(path, "rb") as file:
        arrays = np.load(file, allow_pickle=False)
        if isinstance(arrays, np.ndarray):
            return _dataset(path, arrays, None)
        if sum(member.file_size for member in arrays.zip.infolist()) > 8 * MAX_VALUES:
            raise ValueError(f"it is past the limit of {MAX_VALUES:,} values")
        return _dataset(path, *_rows_and_labels(arrays))


def read_mat(path: PathLike) -> Dataset:
    """Reads a MATLAB file with `fea` and `gnd`, or `X` and `Y`."""
    import scipy.io

    with naming_faults(path, "MATLAB"):
        try:
            if first_bytes(path).startswith((b"MATLAB 7.3", b"\x89HDF")):
                raise ValueError("it is v7.3 (HDF5); save it again with save(file, '-v7')")
            x, labels = _rows_and_labels(scipy.io.loadmat(path, appendmat=False, spmatrix=False))
        except scipy.io.matlab.MatReadError as error:
            raise ValueError(error) from None
        _require_within_limit(x.shape)
        if labels is not None and labels.dtype.kind in "OU":  # Cells, or blank-padded characters.
            labels = [str(np.asarray(label).item()).rstrip() for label in labels.ravel()]
        return _dataset(path, x.toarray() if hasattr(x, "toarray") else x, labels)


def read_libsvm(path: PathLike, features: int | None = None) -> Dataset:
    """Reads LIBSVM text, indexed from 1. `features` pads a file that omits the last ones."""
    try:
        from sklearn.datasets import load_svmlight_file
    except ImportError:
        raise ValueError(f"reading {path} as LIBSVM text needs: pip install scikit-learn") from None
    with naming_faults(path, "LIBSVM"), _open_maybe_gzipped(path, "rt", "utf-8-sig") as file:
        text = file.read()
        x, labels = load_svmlight_file(
            io.BytesIO(text.encode()), n_features=features, dtype=np.float32, zero_based=False
        )
        _require_within_limit(x.shape)
        if not x.nnz:
            raise ValueError("it has no index:value pairs")
        return _dataset(path, x.toarray(), labels)
