"""Array files: IDX, NumPy, MATLAB and LIBSVM text."""

import bz2
import contextlib
import dataclasses
import gzip
import io
import lzma
import math
import os
import re
import struct
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np

from jaxface.io.dataset import Dataset, PathLike, as_path

Part = Callable[[int], slice]

MAX_VALUES = 2**31
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_ROW_KEYS = ("x", "fea", "images", "features", "embeddings", "data", "faces", "arr_0")
_LABEL_KEYS = ("y", "gnd", "labels", "target", "names", "arr_1")
_DESCRIPTIVE_KEYS = ("sources", "boxes")
_EMBEDDING_KEYS = ("x", "y", "names", *_DESCRIPTIVE_KEYS)  # as `jaxface embed` writes them
_DAMAGE = (OSError, EOFError, ValueError, struct.error, zlib.error, lzma.LZMAError, zipfile.error)
_CONFUSION = (
    TypeError,
    LookupError,
    ArithmeticError,
    AttributeError,
    RuntimeError,
    SyntaxError,
    MemoryError,
)


@contextlib.contextmanager
def opened(path: PathLike, kind: str) -> Iterator[IO[bytes]]:
    """Opens a file, and turns whatever its damage makes a parser raise into a ValueError."""
    if not as_path(path).is_file():
        cause = "not a regular file" if os.path.lexists(as_path(path)) else "no such file"
        raise FileNotFoundError(f"{path}: {cause}")
    try:
        with open(as_path(path), "rb") as file:
            yield file
    except (*_DAMAGE, *_CONFUSION) as error:
        raise ValueError(f"{path} is not a readable {kind} file: {error}") from None


@contextlib.contextmanager
def _decompressed(path: PathLike, kind: str) -> Iterator[IO[bytes]]:
    with opened(path, kind) as file:
        start = file.read(6)
        file.seek(0)
        readers = [read for magic, read in _DECOMPRESSORS.items() if start.startswith(magic)]
        with readers[0](file) if readers else file as contents:
            yield contents


def _require_within_limit(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(f"its shape {list(shape)} is past the limit of {MAX_VALUES:,} values")


def without_unit_axes(x: np.ndarray) -> np.ndarray:
    """Drops the axes of length one that networks and image libraries leave, as in [N, 1, D]."""
    if x.ndim < 3:
        return x
    return x.reshape(len(x), *([size for size in x.shape[1:] if size != 1] or [1]))


def _dataset(path: PathLike, x: Any, labels: Any) -> Dataset:
    x = without_unit_axes(np.asarray(x))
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


def first_bytes(path: PathLike) -> bytes:
    """Returns the start of a file's contents, once decompressed."""
    with _decompressed(path, "data") as file:
        return file.read(128)


def _idx_array(path: PathLike, part: Part | None) -> np.ndarray:
    with _decompressed(path, "IDX") as file:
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
        rows = range(shape[0])[part(shape[0]) if part else slice(None)]
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        file.seek(rows.start * row_bytes, io.SEEK_CUR)
        # Reading in pieces takes memory only for the data that is really there.
        expected, data = len(rows) * row_bytes, bytearray()
        while piece := file.read(min(expected - len(data), 2**22)):
            data += piece
        if len(data) < expected or (rows.stop == shape[0] and file.read(1)):
            fault = "is truncated" if len(data) < expected else "is too long"
            raise ValueError(f"it {fault} for its header's shape {list(shape)}")
        values = np.frombuffer(data, dtype).reshape(len(rows), *shape[1:])
        return values.astype(dtype.newbyteorder("="), copy=False)


def read_idx(
    images: PathLike, labels: PathLike | None = None, *, part: Part | None = None
) -> Dataset:
    """Reads IDX files, plain or gzipped. By default, labels are looked for by MNIST's naming.

    `part` takes the number of rows, and returns the slice of them to read.
    """
    if labels is None:
        stem = re.sub(r"images([-.])idx\d", r"labels\1idx1", as_path(images).name).removesuffix(
            ".gz"
        )
        beside = [as_path(images).with_name(stem + suffix) for suffix in ("", ".gz")]
        labels = next((path for path in beside if "labels" in stem and path.is_file()), None)
    x, y = _idx_array(images, part), None if labels is None else _idx_array(labels, part)
    with opened(images, "IDX image"):
        return _dataset(images, x, y)


def _keys(shapes: dict[str, tuple[int, ...]]) -> tuple[str, str | None]:
    """Returns the names of the rows and of the labels, and says which arrays are left unread."""

    def first_of(usual: Iterable[str]) -> str | None:
        return next((key for name in usual for key in shapes if key.lower() == name), None)

    rows, labels = first_of(_ROW_KEYS), first_of(_LABEL_KEYS)
    others = sorted(set(shapes) - {rows, labels, *_DESCRIPTIVE_KEYS})
    if rows is None or (others and rows == "arr_0"):
        raise ValueError(
            f"it holds {sorted(shapes)}; save one set to a file, with its rows named x "
            "and its labels y"
        )
    _require_within_limit(shapes[rows])
    if labels is not None:
        _require_within_limit(shapes[labels])
    if others := [key for key in others if math.prod(shapes[key]) > 1]:
        used = " and ".join(key for key in (rows, labels) if key)
        warnings.warn(f"read only {used}, and not {', '.join(others)}", stacklevel=3)
    return rows, labels


def _npy_shape(file: IO[bytes]) -> tuple[int, ...]:
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)[0]


def read_npz(path: PathLike) -> Dataset:
    """Reads a `.npz` with rows or images `x` and perhaps labels `y`, or a `.npy` of rows."""
    with opened(path, "NumPy") as file:
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        if not is_archive:
            _require_within_limit(_npy_shape(file))
            return _dataset(path, np.load(as_path(path), allow_pickle=False), None)
        arrays, shapes = np.load(file, allow_pickle=False), {}
        if sum(member.file_size for member in arrays.zip.infolist()) > 9 * MAX_VALUES:
            raise ValueError(f"it is past the limit of {MAX_VALUES:,} values")
        for name in arrays.zip.namelist():
            with arrays.zip.open(name) as member:
                shapes[name.removesuffix(".npy")] = _npy_shape(member)
        if set(shapes) == set(_EMBEDDING_KEYS):
            return _dataset(path, arrays["x"], arrays["names"][arrays["y"]])
        rows, labels = _keys(shapes)
        return _dataset(path, arrays[rows], labels and arrays[labels])


def _rows_first(x: np.ndarray, count: int | None, image_shape: tuple[int, int] | None) -> Any:
    """Undoes MATLAB's habit of [D, N] and [height, width, N], given the number of labels."""

    def fits(form: np.ndarray) -> bool:
        shape = form.shape[1:3] if image_shape is None else image_shape
        return count in (None, len(form)) and form.shape[1:3] in (shape, (math.prod(shape),))

    fits_as_is, fits_turned = fits(x), fits(np.moveaxis(x, -1, 0))
    is_colour = x.ndim == 4 and x.shape[3] in (3, 4) and x.shape[2] > 4
    if x.ndim > 2 and fits_as_is and fits_turned and len(x) > 4 and not is_colour:
        raise ValueError(
            f"its {list(x.shape)} could be [N, height, width] or [height, width, N]; "
            "save it with one image a row" + ", or give --image_shape" * (image_shape is None)
        )
    return np.moveaxis(x, -1, 0) if fits_turned and not fits_as_is else x


def read_mat(path: PathLike, image_shape: tuple[int, int] | None = None) -> Dataset:
    """Reads a MATLAB file with `fea` and `gnd`, or `X` and `Y`.

    The examples may lie along the last axis, where the labels or `image_shape` show that they do.
    """
    import scipy.io

    is_hdf5 = first_bytes(path).startswith((b"MATLAB 7.3", b"\x89HDF"))
    with opened(path, "MATLAB") as file:
        if is_hdf5:
            raise ValueError("it is v7.3 (HDF5); save it again with save(file, '-v7')")
        try:
            rows, named = _keys({name: shape for name, shape, _ in scipy.io.whosmat(file)})
            arrays = scipy.io.loadmat(file, variable_names=[rows, named], spmatrix=False)
        except scipy.io.matlab.MatReadError as error:
            raise ValueError(error) from None
        x, labels = arrays[rows], arrays.get(named)
        if labels is not None and labels.dtype.kind in "OU":  # Cells, or blank-padded characters.
            labels = [str(np.asarray(label).item()).rstrip() for label in labels.ravel()]
        x = x.toarray() if hasattr(x, "toarray") else x
        count = None if labels is None else np.size(labels)
        return _dataset(path, _rows_first(x, count, image_shape), labels)


def read_libsvm(
    path: PathLike, features: int | None = None, *, first_index: int | None = None
) -> Dataset:
    """Reads LIBSVM text, which may be compressed by gzip, bzip2 or xz.

    Args:
        path: The file.
        features: The width of the training rows. A file that omits the last features is padded.
            Later ones, which were zero in every training row, are left out with a warning.
        first_index: The training set's `first_index`, 0 or 1. By default it is 1, unless the file
            has an index 0.
    """
    try:
        from sklearn.datasets import load_svmlight_file
    except ImportError:
        raise ValueError(f"reading {path} as LIBSVM text needs: pip install scikit-learn") from None
    with _decompressed(path, "LIBSVM") as file:
        text = io.TextIOWrapper(file, "utf-8-sig")
        with text:
            x, labels = load_svmlight_file(io.BytesIO(text.read().encode()), zero_based=True)
        if not x.nnz:
            raise ValueError("it has no index:value pairs")
        if first_index is None:
            first_index = min(int(x.indices.min()), 1)
        end = x.shape[1] if features is None else first_index + features
        if unseen := np.count_nonzero((x.indices < first_index) | (x.indices >= end)):
            warnings.warn(
                f"{path} has {unseen} values outside the training set's features, "
                f"{first_index} to {end - 1}; they are left out",
                stacklevel=2,
            )
        _require_within_limit((x.shape[0], end))
        x.resize(x.shape[0], end)
        data = _dataset(path, x[:, first_index:].astype(np.float32).toarray(), labels)
        return dataclasses.replace(data, first_index=first_index)
