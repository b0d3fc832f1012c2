"""Reads any input by what it contains."""

import dataclasses
import math
import re
from collections.abc import Callable

from jaxface.io import arrays, folders, streaming
from jaxface.io.dataset import Dataset, PathLike, as_path
from jaxface.io.decoding import Shape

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
    decode: bool = True,
) -> Dataset:
    """Reads a folder of photos, one photo, or an IDX, NumPy, MATLAB or LIBSVM file.

    Args:
        path: What to read.
        labelled: Whether labels are needed.
        shape: See `read_folder`, as for `label_pattern`, `skip_unreadable` and `progress`.
        features: See `read_libsvm`.
        first_index: See `read_libsvm`.
        image_shape: The (height, width) of an array file's rows, if they are flattened images.
            MATLAB's are taken as column-major.
        decode: Whether to read photos now, in grey. Otherwise `x` holds their paths, and the
            recogniser reads them a few at a time, in colour and at full size.

    Raises:
        FileNotFoundError: If there is nothing at `path`.
        ValueError: If it is damaged, of no known kind, or lacks labels that are needed.
    """
    path = as_path(path)
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    start = b"" if path.is_dir() else arrays.first_bytes(path)
    if labelled and path.is_file() and not start:
        raise ValueError(f"{path} is empty")
    is_matlab = start.startswith((b"MATLAB", b"\x89HDF")) or path.suffix == ".mat"
    if start.startswith((b"PK", b"\x93NUMPY")) or path.suffix in (".npz", ".npy"):
        data = arrays.read_npz(path)
    elif is_matlab:
        data = arrays.read_mat(path, image_shape or (features and (features, 1)) or None)
    elif _IDX_START.match(start):
        data = arrays.read_idx(path)
    elif _LIBSVM_START.match(start):
        data = arrays.read_libsvm(path, features, first_index=first_index)
    elif labelled and not (path.is_dir() or label_pattern):
        raise ValueError(
            f"{path} is not a folder of people, or an IDX, NumPy, MATLAB or LIBSVM file; "
            "to enroll single photos, give --name"
        )
    else:
        photos = folders.list_people(path, label_pattern) if labelled else folders.list_photos(path)
        return streaming.in_grey(photos, shape, skip_unreadable, progress) if decode else photos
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


def read_photos(
    path: PathLike,
    *,
    shape: Shape | Callable[[Shape], Shape] | None = None,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Dataset:
    """Reads one photo, or all those under a folder, with no labels. See `read_folder`."""
    return streaming.in_grey(folders.list_photos(path), shape, skip_unreadable, progress)


def read_folder(
    path: PathLike,
    *,
    shape: Shape | Callable[[Shape], Shape] | None = None,
    label_pattern: str | None = None,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Dataset:
    """Reads photos in grey from one folder a person, in natural order and in parallel.

    Args:
        path: The folder that holds the people's folders.
        shape: The (height, width) to scale and crop to, or a function from the photos' typical
            shape to it. The default is that typical shape, at most 256 pixels a side.
        label_pattern: A regular expression whose first group finds the name in each file's name,
            for photos that are not in one folder a person.
        skip_unreadable: Whether to list damaged photos in `skipped`, and not raise.
        progress: Whether a slow read draws a progress bar on stderr.

    Raises:
        ValueError: If a photo is damaged or cannot be given a name. The message lists them all.
    """
    photos = folders.list_people(path, label_pattern)
    return streaming.in_grey(photos, shape, skip_unreadable, progress)
