"""Reads any input by what it contains."""

import dataclasses
import math
import re
from collections.abc import Callable
from pathlib import Path

from jaxface.io import arrays, folders
from jaxface.io.dataset import Dataset, PathLike
from jaxface.io.images import Shape

_IDX_START = re.compile(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]")
_LIBSVM_START = re.compile(rb"(\xef\xbb\xbf)?\s*(#|[-+.\d][-+.\deE]*\s)")


def read(
    path: PathLike,
    *,
    labelled: bool = True,
    shape: Shape | Callable[[Shape], Shape] | None = None,
    features: int | None = None,
    first_index: int | None = None,
    image_shape: Shape | None = None,
    label_pattern: str | None = None,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Dataset:
    """Reads a folder of photos, one photo, or an IDX, NumPy, MATLAB or LIBSVM file.

    Args:
        path: What to read.
        labelled: Whether labels are needed.
        shape: See `read_folder`, as for the last three.
        features: See `read_libsvm`.
        first_index: See `read_libsvm`.
        image_shape: The (height, width) of an array file's rows, if they are flattened images.
            MATLAB's are taken as column-major.

    Raises:
        FileNotFoundError: If there is nothing at `path`.
        ValueError: If it is damaged, of no known kind, or lacks labels that are needed.
    """
    if not Path(path).exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    start = b"" if Path(path).is_dir() else arrays.first_bytes(path)
    if labelled and Path(path).is_file() and not start:
        raise ValueError(f"{path} is empty")
    is_matlab = start.startswith((b"MATLAB", b"\x89HDF")) or Path(path).suffix == ".mat"
    if start.startswith((b"PK", b"\x93NUMPY")) or Path(path).suffix in (".npz", ".npy"):
        data = arrays.read_npz(path)
    elif is_matlab:
        data = arrays.read_mat(path, image_shape)
    elif _IDX_START.match(start):
        data = arrays.read_idx(path)
    elif _LIBSVM_START.match(start):
        data = arrays.read_libsvm(path, features, first_index=first_index)
    elif labelled and (Path(path).is_dir() or label_pattern):
        return folders.read_folder(
            path,
            shape=shape,
            label_pattern=label_pattern,
            skip_unreadable=skip_unreadable,
            progress=progress,
        )
    elif labelled:
        raise ValueError(
            f"{path} is not a folder of people, or an IDX, NumPy, MATLAB or LIBSVM file"
        )
    else:
        return folders.read_photos(
            path, shape=shape, skip_unreadable=skip_unreadable, progress=progress
        )
    if labelled and data.y is None:
        raise ValueError(f"{path} has no labels: they go in y or gnd, or in an IDX file beside it")
    if image_shape is None or data.x.ndim > 2:
        return data
    if math.prod(image_shape) != data.x.shape[1]:
        raise ValueError(
            f"{path} has rows of {data.x.shape[1]} values, not images of {image_shape}"
        )
    x = data.x.reshape(-1, *image_shape[::-1]).mT if is_matlab else data.x.reshape(-1, *image_shape)
    return dataclasses.replace(data, x=x)
