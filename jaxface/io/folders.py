"""Folders of photos: which files count, whose they are, and what size to read them at."""

import mimetypes
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tqdm

from jaxface._host import threads
from jaxface.io import images
from jaxface.io.dataset import Dataset, PathLike, natural_key
from jaxface.io.images import Shape

LONGEST_SIDE = 256  # of photos read with no shape given
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
_DOCUMENTS = {"readme", "license", "licence", "copying", "notes"}
_OTHER_SUFFIXES = re.compile(r"\.(aae|bak|db|info|ini|ipynb|log|mat|md|np[yz]|pkl|toml|xmp|ya?ml)")


def files_under(folder: Path) -> list[Path]:
    """Returns the files in natural order, without hidden ones and those that systems leave."""
    found: list[Path] = []

    def visit(folder: Path, above: frozenset[Path]) -> None:
        if (real := folder.resolve()) in above:  # A link back to a folder above.
            return
        for name in sorted(
            os.listdir(folder), key=lambda n: natural_key(unicodedata.normalize("NFC", n))
        ):
            if name.startswith(".") or name.casefold() in _CLUTTER:
                continue
            if (path := folder / name).is_dir():
                visit(path, above | {real})
            elif path.is_file() or not path.exists():  # A broken link will be reported.
                found.append(path)

    visit(folder, frozenset())
    return found


def _is_other_file(path: Path) -> bool:
    """Returns whether a file that is no readable image was, by its name, never meant to be one."""
    kind, suffix = mimetypes.guess_type(path.name)[0], path.suffix.lower()
    if kind is not None:
        return not kind.startswith("image/")
    return bool(_OTHER_SUFFIXES.fullmatch(suffix)) or path.stem.casefold() in _DOCUMENTS


def _typical_shape(shapes: Sequence[Shape]) -> Shape:
    """Returns the shape of median proportions and height, reduced to `LONGEST_SIDE`."""
    height = sorted(height for height, _ in shapes)[len(shapes) // 2]
    width = height * sorted(width / height for height, width in shapes)[len(shapes) // 2]
    scale = min(1, LONGEST_SIDE / max(height, width))
    return max(round(height * scale), 1), max(round(width * scale), 1)


def _read_all(
    paths: Sequence[Path],
    shape: Shape | Callable[[Shape], Shape] | None,
    skip_unreadable: bool,
    progress: bool,
) -> tuple[list[Path], np.ndarray, list[str]]:
    """Returns the paths that are photos, their pixels, and what is wrong with the unreadable."""
    faults: dict[Path, str] = {}

    def each(function: Callable[[Path], Any], paths: Sequence[Path]) -> dict[Path, Any]:
        def attempt(path: Path) -> Any:
            try:
                return function(path)
            except images.DECODING_ERRORS as error:
                if not _is_other_file(path):
                    faults[path] = images.cause(error)
                return None

        results = zip(paths, threads.map_in_threads(attempt, paths), strict=True)
        return {path: result for path, result in results if result is not None}

    def decode(path: Path) -> np.ndarray:
        bar.update()
        return images.decode(path, target)

    with images.quiet_pillow():
        readable, target = paths, (1, 1)
        if isinstance(shape, tuple):
            target = shape
        elif shapes := each(images.upright_shape, paths):
            readable, target = list(shapes), _typical_shape(list(shapes.values()))
            target = shape(target) if shape else target
        with tqdm.tqdm(
            total=len(readable), desc="Reading", unit="photo", delay=1, disable=not progress
        ) as bar:
            photos = each(decode, readable)
    problems = [f"{path} ({faults[path]})" for path in paths if path in faults]
    if problems and not skip_unreadable:
        raise ValueError(
            f"{len(problems)} unreadable photos; mend them or pass --skip_unreadable: "
            + "; ".join(problems)
        )
    return list(photos), np.array(list(photos.values()), np.uint8).reshape(-1, *target), problems


def read_photos(
    path: PathLike,
    *,
    shape: Shape | Callable[[Shape], Shape] | None = None,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Dataset:
    """Reads one photo, or all those under a folder, with no labels. See `read_folder`."""
    path = Path(path)
    found, x, skipped = _read_all(
        files_under(path) if path.is_dir() else [path], shape, skip_unreadable, progress
    )
    if not found and not skipped:
        raise ValueError(f"{path} holds no photos")
    return Dataset.of(x, None, [str(photo) for photo in found], skipped)


def read_folder(
    path: PathLike,
    *,
    shape: Shape | Callable[[Shape], Shape] | None = None,
    label_pattern: str | None = None,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Dataset:
    """Reads photos from one folder a person, in natural order and in parallel.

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
    try:
        pattern = None if label_pattern is None else re.compile(label_pattern)
    except re.error as error:
        raise ValueError(f"--label_pattern is not a regular expression: {error}") from None
    photos = read_photos(path, shape=shape, skip_unreadable=skip_unreadable, progress=progress)
    if not photos.sources:
        raise ValueError(f"{path} holds no readable photos: " + "; ".join(photos.skipped))

    def name_of(photo: Path) -> str | None:
        if pattern is None:
            parts = photo.relative_to(path).parts
            return parts[0] if len(parts) > 1 else None
        match = pattern.search(unicodedata.normalize("NFC", photo.name))
        return match and match[min(pattern.groups, 1)]

    labels = [name_of(Path(source)) for source in photos.sources]
    if nameless := [
        source for source, label in zip(photos.sources, labels, strict=True) if not label
    ]:
        cause = (
            "do not match --label_pattern"
            if pattern
            else (
                "are not in a person's folder; move them, or take names from the file names with "
                r"--label_pattern, such as '^(.*)_\d+' (enroll also takes --name)"
            )
        )
        raise ValueError(f"{len(nameless)} photos, such as {nameless[0]}, {cause}")
    return Dataset.of(photos.x, labels, photos.sources, photos.skipped)
