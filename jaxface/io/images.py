"""One photo, as upright 8-bit grey levels of a given size."""

import contextlib
import functools
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from jaxface.io.dataset import PathLike

Shape = tuple[int, int]  # height, width

MAX_PIXELS = 120_000_000
_WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)
_FORMATS = ("JPEG", "PNG", "PPM", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "JPEG2000", "HEIF")
# Pillow's decoders report damage with any of these.
DECODING_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    Image.DecompressionBombError,
)


@functools.cache
def _formats() -> list[str]:
    with contextlib.suppress(ImportError):  # Images for accelerators often come without it.
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


@contextlib.contextmanager
def quiet_pillow() -> Iterator[None]:
    """Silences warnings about metadata and size. Enter it once, outside any threads."""
    _formats()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    # Given a path, Pillow maps the file into memory, and then scrambles a sideways TIFF.
    with open(path, "rb") as file, Image.open(file, formats=_formats()) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(
                f"{image.width} x {image.height} is past the limit of {MAX_PIXELS:,} pixels"
            )
        yield image


def upright_shape(path: PathLike) -> Shape:
    """Returns a photo's shape from its header."""
    with _opened(path) as image:
        # The base class reads only the metadata already parsed; PNG's would decode the pixels.
        is_sideways = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        is_sideways &= image.format != "TIFF"  # Its size is already the upright one.
        return (image.width, image.height) if is_sideways else (image.height, image.width)


def _grey(image: Image.Image) -> Image.Image:
    """Converts to 8 bits, on white where transparent. Pillow's own conversion clips deep images."""
    if image.mode == "F" or image.mode.startswith("I"):
        levels = np.asarray(image, np.float32)
        top = 65535 if image.mode != "F" else 1 if levels.max() <= 1 else max(levels.max(), 255)
        levels = np.where(levels == image.info.get("transparency", -1), top, levels)
        return Image.fromarray(np.clip(np.rint(levels * (255 / top)), 0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L")


def _fitted(image: Image.Image, shape: Shape | None) -> np.ndarray:
    if shape is not None and image.size != shape[::-1]:
        image = ImageOps.fit(image, shape[::-1], Image.Resampling.BICUBIC)
    return np.asarray(image)


def decode(path: PathLike, shape: Shape | None) -> np.ndarray:
    """Does what `read_image` does, but lets Pillow's errors and warnings through."""
    with _opened(path) as image:
        if shape is not None:
            image.draft(None, (2 * max(shape),) * 2)  # JPEG can decode at an eighth of the size.
        ImageOps.exif_transpose(image, in_place=True)
        return _fitted(_grey(image), shape)


def cause(error: Exception) -> str:
    return (
        "empty, or in no known format" if isinstance(error, UnidentifiedImageError) else str(error)
    )


def read_image(path: PathLike, shape: Shape | None = None) -> np.ndarray:
    """Returns a photo as uint8 [height, width], scaled and centre-cropped to `shape` if given."""
    try:
        with quiet_pillow():
            return decode(path, shape)
    except DECODING_ERRORS as error:
        raise ValueError(f"{path} is not a readable image: {cause(error)}") from None


def as_images(x: np.ndarray, shape: Shape) -> np.ndarray:
    """Returns images [N, H, W] or [N, H, W, 3 or 4] as uint8 grey [N, *shape].

    Levels that are not uint8 are taken to span 0..1, 0..255, or as many bits as they need. The
    overshoot that resampling leaves is clipped.
    """
    if x.ndim == 3 and x.shape[2] <= 4:
        raise ValueError(f"{list(x.shape)} looks like one colour image; give it a leading axis")
    if x.dtype != np.uint8:
        lowest, highest = (float(x.min()), float(x.max())) if x.size else (0, 0)
        top = next((top for top in _WHITE_LEVELS if highest <= 1.5 * top), None)
        if top is None or not lowest >= -top / 4:
            raise ValueError(
                f"grey levels must be in 0..1, 0..255 or 0..65535, not {lowest:g}..{highest:g}"
            )
        x = np.rint(np.clip(x * np.float32(255 / top), 0, 255)).astype(np.uint8)
    if x.shape[1:] == shape:
        return x
    fitted = [_fitted(_grey(Image.fromarray(image)), shape) for image in x]
    return np.array(fitted, np.uint8).reshape(len(x), *shape)
