"""One photo, from a file or an array, as an upright Pillow image in 8-bit grey or RGB."""

import contextlib
import functools
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

Shape = tuple[int, int]  # height, width
Picture = Path | np.ndarray  # a file, or pixels [H, W] or [H, W, 3 or 4]

MAX_PIXELS = 120_000_000
_WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)
_COMMON_FORMATS = ("JPEG", "PNG", "PPM", "GIF", "BMP")
_OTHER_FORMATS = ("TIFF", "WEBP", "AVIF", "JPEG2000", "HEIF")
_JPEGS = ("JPEG", "MPO")
_JPEG_END = b"\xff\xd9"
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow's decoders report damage with any of these.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)


class UnreadableError(ValueError):
    """A file is damaged, too large, or not a photo."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} is not a readable image: {cause}")
        self.cause = cause


@functools.cache
def _other_formats() -> list[str]:
    """Loads the rarer decoders, which takes as long as recognising several photos."""
    with contextlib.suppress(ImportError):  # Images for accelerators often come without it.
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return [name for name in _OTHER_FORMATS if name in Image.OPEN]


@contextlib.contextmanager
def quiet_pillow() -> Iterator[None]:
    """Silences warnings about metadata and size. Enter it once, outside any threads."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


def _identified(file: IO[bytes]) -> Image.Image:
    try:
        image = Image.open(file, formats=_COMMON_FORMATS)
    except UnidentifiedImageError:
        image = Image.open(file, formats=_other_formats())
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(
            f"{image.width} x {image.height} is past the limit of {MAX_PIXELS:,} pixels"
        )
    return image


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    # Given a path, Pillow maps the file into memory, and then scrambles a sideways TIFF.
    try:
        with open(path, "rb") as file:
            yield file
    except UnidentifiedImageError:
        raise UnreadableError(path, "empty, or in no known format") from None
    except _DAMAGE as error:
        raise UnreadableError(path, str(error)) from None


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    # The base class reads only the metadata already parsed; PNG's would decode the pixels.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return orientation if orientation in _TO_UPRIGHT else 1


def _has_late_metadata(file: IO[bytes]) -> bool:
    """Returns whether a PNG may give its orientation after its pixels."""
    file.seek(max(file.seek(0, io.SEEK_END) - 2**17, 0))
    return b"exif" in file.read().lower()


def upright_shape(picture: Picture) -> Shape:
    """Returns a photo's shape, from its header alone."""
    if isinstance(picture, np.ndarray):
        return picture.shape[0], picture.shape[1]
    with _opened(picture) as file:
        image = _identified(file)
        if image.format == "PNG" and _has_late_metadata(file):
            image.load()
        return image.size if _orientation(image) >= 5 else (image.height, image.width)


def as_bytes(levels: np.ndarray) -> np.ndarray:
    """Returns uint8 levels, from ones that span 0..1, 0..255, or as many bits as they need.

    The overshoot that resampling leaves in floats and signed integers is clipped.
    """
    if levels.dtype == np.uint8:
        return levels
    lowest, highest = (float(levels.min()), float(levels.max())) if levels.size else (0, 0)
    overshoot = 1 if levels.dtype.kind == "u" else 1.5
    white = next((white for white in _WHITE_LEVELS if highest <= overshoot * white), None)
    if white is None or not lowest >= -white / 4:
        raise ValueError(
            f"grey levels must be in 0..1, 0..255 or 0..65535, not {lowest:g}..{highest:g}"
        )
    return np.rint(np.clip(levels * np.float32(255 / white), 0, 255)).astype(np.uint8)


def _plain(image: Image.Image) -> Image.Image:
    """Converts to 8 bits, on white where transparent. Pillow's own conversion clips deep images."""
    if image.mode == "F" or image.mode.startswith("I"):
        deep = np.asarray(image)
        clear = deep == image.info.get("transparency", np.nan)
        if image.format == "PPM" and image.mode != "F":  # Its header gives the level of white.
            deep = np.rint(deep / 257).astype(np.uint8)
        return Image.fromarray(np.where(clear, np.uint8(255), as_bytes(deep * ~clear)))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _with_low_bytes(high: Image.Image, unloaded: Any) -> Image.Image:
    """Rescales 16-bit colour that uses fewer bits, of which Pillow keeps only the high byte."""
    if np.asarray(high).max() > _WHITE_LEVELS[-2] >> 8:
        return high

    def swapped(mode: str) -> str:
        return mode[:-1] + ("L" if mode.endswith("B") else "B")

    unloaded.tile = [
        tile._replace(
            args=swapped(a) if isinstance(a := tile.args, str) else (swapped(a[0]), *a[1:])
        )
        for tile in unloaded.tile
    ]
    high.frombytes(as_bytes(np.asarray(high, np.uint16) << 8 | np.asarray(unloaded)).tobytes())
    return high


def _loaded(file: IO[bytes], least_side: int | None) -> tuple[Image.Image, float]:
    image: Any = _identified(file)
    width = image.width
    draft = image.draft(None, (least_side, least_side)) if least_side else None
    tiles = list(image.tile)
    image.load()
    if image.mode == "RGB" and any(";16" in str(tile.args) for tile in tiles):
        image = _with_low_bytes(image, _identified(file))
    return image, draft[1][2] / width if draft else 1


def _loaded_if_whole(content: bytes, least_side: int | None) -> tuple[Image.Image, float]:
    """Loads a JPEG, with or without its end marker, if no pixel depends on what follows."""
    body = content.removesuffix(_JPEG_END).removesuffix(b"\xff")
    one, other = (
        _loaded(io.BytesIO(body + 64 * filler + _JPEG_END), least_side)
        for filler in (b"\0", b"\xaa")
    )
    if one[0].tobytes() != other[0].tobytes():
        raise ValueError("the file is cut short")
    return one


def decode(picture: Picture, least_side: int | None = None) -> tuple[Image.Image, float]:
    """Returns an image, and its size over the whole photo's.

    A large JPEG is decoded faster at a fraction of its size, with sides of at least `least_side`.
    """
    if isinstance(picture, np.ndarray):
        return _plain(Image.fromarray(as_bytes(picture))), 1
    with _opened(picture) as file:
        try:
            image, scale = _loaded(file, least_side)
            # Where a JPEG's pixels stop short of its end marker, the decoder paints mid-grey.
            may_be_cut = image.format in _JPEGS and image.getpixel((-1, -1)) in (128, (128,) * 3)
        except OSError:
            if not (may_be_cut := _identified(file).format in _JPEGS):
                raise
        if may_be_cut:
            file.seek(0)
            image, scale = _loaded_if_whole(file.read(), least_side)
        turn = _TO_UPRIGHT.get(_orientation(image))
        return _plain(image) if turn is None else _plain(image).transpose(turn), scale
