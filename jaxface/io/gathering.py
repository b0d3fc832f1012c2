"""Turns whatever a user passes for photos or rows into one data set, without decoding any photo."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxface.io import arrays, decoding, reading
from jaxface.io.dataset import Dataset, as_objects


def _checked(data: Dataset) -> Dataset:
    if data.x.dtype == object and data.x.ndim == 1:
        return data
    x = arrays.without_unit_axes(np.asarray(data.x))
    if x.ndim == 3 and x.shape[2] in (3, 4):
        raise ValueError(f"{list(x.shape)} looks like one colour image; give it a leading axis")
    if not (x.ndim in (2, 3) or (x.ndim == 4 and x.shape[3] in (3, 4))):
        raise ValueError(f"expected images or rows of features, not the shape {list(x.shape)}")
    return dataclasses.replace(data, x=x if x.ndim == 2 else decoding.as_bytes(x))


def _joined(parts: Sequence[Dataset], labelled: bool) -> Dataset:
    if len(parts) == 1:
        return parts[0]
    forms = {part.x.shape[1:] for part in parts}
    if len(forms) == 1:
        x = np.concatenate([part.x for part in parts])
    elif any(len(form) == 1 for form in forms):
        raise ValueError(
            "rows of features cannot be mixed with photos, or with rows of other widths"
        )
    else:
        x = as_objects([picture for part in parts for picture in part.x])
    labels = np.concatenate([part.labels for part in parts]) if labelled else None
    data = Dataset.of(x, labels, [source for part in parts for source in part.sources])
    return dataclasses.replace(
        data,
        notes=sum((part.notes for part in parts), ()),
        is_named_by_files=any(part.is_named_by_files for part in parts),
    )


def gather(inputs: Any, *, labelled: bool, **how: Any) -> Dataset:
    """Returns a path, a data set, a stack of images or rows, or a list of such, as one data set.

    An array in a list is one image or row. `how` goes to `io.read`.
    """

    def one(part: Any, number: int | None) -> Dataset:
        if isinstance(part, str | os.PathLike):
            part = reading.read(part, labelled=labelled, decode=False, **how)
        elif not isinstance(part, Dataset):
            x = np.asarray(part) if number is None else np.asarray(part)[None]
            numbers = range(len(x) if x.ndim else 0) if number is None else [number]
            part = Dataset.of(x, None, [f"#{i}" for i in numbers])
        if labelled and part.y is None:
            raise ValueError("there are no labels; pass a folder of people, or use io.Dataset.of")
        return _checked(part)

    if isinstance(inputs, Iterator) or (isinstance(inputs, np.ndarray) and inputs.dtype == object):
        inputs = list(inputs)
    if not isinstance(inputs, list | tuple):
        return one(inputs, None)
    if not inputs:
        raise ValueError("there are no inputs")
    parts, faults = [], []
    for number, part in enumerate(inputs):
        try:
            parts.append(one(part, number))
        except (ValueError, OSError) as error:
            faults.append(error)
    if faults:
        raise faults[0] if len(faults) == 1 else ValueError("; ".join(map(str, faults)))
    return _joined(parts, labelled)
