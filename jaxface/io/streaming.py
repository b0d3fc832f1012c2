"""Runs a function over many photos on all cores, and names the damaged."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tqdm

from jaxface._host import chunks
from jaxface.io import decoding, images
from jaxface.io.dataset import Dataset
from jaxface.io.decoding import Picture, Shape

LONGEST_SIDE = 256  # of photos read with no shape given
_MOST_HEADERS = 500


def _warn(problem: str) -> None:
    warnings.warn(f"skipped {problem}", stacklevel=2)


@dataclasses.dataclass(frozen=True)
class Reader:
    """What to do about damaged photos, and whether to show progress.

    Attributes:
        skip_unreadable: Whether to leave out damaged photos, and not raise.
        progress: Whether slow work draws a progress bar on stderr.
        on_skip: Is told of each file that is left out, with the cause. By default it warns.
    """

    skip_unreadable: bool = False
    progress: bool = False
    on_skip: Callable[[str], None] = _warn

    def each(
        self, function: Callable[[Picture], Any], data: Dataset, title: str = "Reading"
    ) -> dict[int, Any]:
        """Returns the result for each photo, by its place in `data`.

        Raises:
            ValueError: At the end, if photos were damaged. The message names them all.
        """
        faults: dict[int, str] = {}
        results: dict[int, Any] = {}

        def attempt(i: int) -> None:
            try:
                if faults and not self.skip_unreadable:  # All that is left is to find the others.
                    decoding.decode(data.x[i], least_side=1)
                else:
                    results[i] = function(data.x[i])
            except decoding.UnreadableError as error:
                faults[i] = f"{data.sources[i]} ({error.cause})"
            bar.update()

        count, hidden = len(data.x), not self.progress
        bar = tqdm.tqdm(
            total=count, desc=title, unit="photo", delay=1, smoothing=0.05, disable=hidden
        )
        with bar, decoding.quiet_pillow():
            chunks.in_threads(attempt, range(count))
        problems = [faults[i] for i in sorted(faults)]
        if problems and not self.skip_unreadable and count == 1:
            raise ValueError(f"cannot read {problems[0]}")
        if problems and not self.skip_unreadable:
            raise ValueError(
                f"{len(problems)} of the photos cannot be read; mend them or pass "
                f"--skip_unreadable: {'; '.join(problems)}"
            )
        for problem in problems:
            self.on_skip(problem)
        return dict(sorted(results.items()))


def sample(function: Callable[[Picture], Any], pictures: np.ndarray, most: int) -> list[Any]:
    """Returns the results for the readable ones of an even sample of pictures."""
    results = []
    with decoding.quiet_pillow():
        for picture in pictures[:: -(-len(pictures) // most)]:
            with contextlib.suppress(decoding.UnreadableError):
                results.append(function(picture))
    return results


def typical_shape(pictures: np.ndarray) -> Shape:
    """Returns the median proportions and height of photos."""
    return images.typical_shape(sample(decoding.upright_shape, pictures, _MOST_HEADERS) or [(1, 1)])


def in_grey(
    photos: Dataset,
    shape: Shape | Callable[[Shape], Shape] | None,
    skip_unreadable: bool,
    progress: bool,
) -> Dataset:
    """Reads listed photos into one array. `read_folder` explains the arguments."""
    if not isinstance(shape, tuple):
        typical = images.reduced_shape(typical_shape(photos.x), LONGEST_SIDE)
        shape = shape(typical) if shape else typical
    skipped: list[str] = []
    reader = Reader(skip_unreadable, progress, skipped.append)
    pixels = reader.each(functools.partial(images.cropped, shape=shape), photos)
    x, kept = (
        np.array(list(pixels.values()), np.uint8).reshape(-1, *shape),
        photos.take(list(pixels)),
    )
    if photos.y is not None and not len(x):
        raise ValueError("there are no readable photos: " + "; ".join(skipped))
    data = Dataset.of(x, None if photos.y is None else kept.labels, kept.sources, skipped)
    return dataclasses.replace(data, notes=photos.notes)
