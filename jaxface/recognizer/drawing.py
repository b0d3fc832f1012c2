"""Photos with their faces' boxes and names drawn on them."""

import collections
import itertools
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from jaxface.io import Dataset, decoding, streaming
from jaxface.io.dataset import PathLike, as_objects, as_path
from jaxface.recognizer import lettering
from jaxface.recognizer.prediction import Matches

_NAMED, _UNKNOWN = "#0b7a3e", "#59636e"
_SMALLEST_SIDE, _LARGEST_SIDE = 400, 2400  # of a drawing, so that its names can be read
_MARK = "Drawn by jaxface"  # Only files with this comment are ever replaced.


def _caption(label: str | None) -> str:
    if label is None:
        return "?"
    return (
        label if lettering.can_draw(label) else label.encode("ascii", "backslashreplace").decode()
    )


def draw(photo: Any, boxes: Sequence[Any], labels: Sequence[str | None]) -> Image.Image:
    """Returns a photo, from its path or pixels, with each box and name. None is drawn as "?"."""
    picture = photo if isinstance(photo, np.ndarray) else as_path(photo)
    shape = decoding.upright_shape(picture)
    scale = np.clip(max(shape), _SMALLEST_SIDE, _LARGEST_SIDE) / max(shape)
    height, width = (max(round(side * scale), 1) for side in shape)
    image = decoding.decode(picture, min(height, width))[0].convert("RGB").resize((width, height))
    captions = []
    for box, label in zip(boxes, labels, strict=True):
        if box is None:
            continue
        left, top, right, bottom = (round(edge * scale) for edge in box)
        size, colour = max((right - left) // 7, 15), _UNKNOWN if label is None else _NAMED
        ImageDraw.Draw(image).rectangle((left, top, right, bottom), None, colour, max(size // 7, 2))
        strip = lettering.strip(_caption(label), size, colour)
        strip.thumbnail((width, height))
        corner = min(left, width - strip.width), min(bottom, height - strip.height)
        captions.append((strip, corner))
    for strip, corner in captions:  # Last, so that no box crosses a name.
        image.paste(strip, corner)
    return image


def _is_replaceable(path: Path) -> bool:
    if not os.path.lexists(path):
        return True
    try:
        with Image.open(path) as image:
            return image.info.get("comment") in (_MARK, _MARK.encode())
    except OSError:
        return False


def without_drawings(photos: Dataset, output_dir: PathLike) -> Dataset:
    """Leaves out what an earlier call drew, where its folder is among the photos."""
    folder = as_path(output_dir).resolve()
    is_drawing = [
        isinstance(photo, Path) and photo.parent.resolve() == folder and _is_replaceable(photo)
        for photo in photos.x
    ]
    return photos.take(~np.array(is_drawing)) if any(is_drawing) else photos


def _targets(photos: list[Path], folder: Path) -> dict[Path, Path]:
    taken, targets = {str(photo.resolve()).casefold() for photo in photos}, {}
    for photo in photos:
        keeps_format = photo.suffix.lower() in (".jpg", ".jpeg", ".png")
        stem, suffix = (photo.stem, photo.suffix) if keeps_format else (photo.name, ".jpg")
        for number in itertools.count(1):
            target = folder / (stem + f" ({number})" * (number > 1) + suffix)
            if (key := str(target.resolve()).casefold()) not in taken and _is_replaceable(target):
                break
        taken.add(key)
        targets[photo] = target
    return targets


def save_drawings(matches: Matches, output_dir: PathLike, *, progress: bool = False) -> list[Path]:
    """Draws each photo that was predicted from a file. It replaces only earlier drawings."""
    faces = collections.defaultdict(list)
    for source, box, label in zip(matches.input, matches.box, matches.label, strict=True):
        if os.path.isfile(source):
            faces[Path(source)].append((box, label))
    for label in sorted({label for label in matches.label if label and _caption(label) != label}):
        warnings.warn(
            f"no installed font has the letters of {label!r}, so their codes are drawn; "
            "install one that does, such as Noto Sans",
            stacklevel=2,
        )
    (folder := as_path(output_dir)).mkdir(parents=True, exist_ok=True)
    targets, text = _targets(list(faces), folder), PngImagePlugin.PngInfo()
    text.add_text("comment", _MARK)

    def save(photo: Any) -> None:
        boxes, labels = zip(*faces[photo], strict=True)
        draw(photo, boxes, labels).save(targets[photo], quality=90, comment=_MARK, pnginfo=text)

    listed = Dataset.of(as_objects(list(faces)), None, list(map(str, faces)))
    streaming.Reader(progress=progress).each(save, listed, "Drawing")
    return list(targets.values())
