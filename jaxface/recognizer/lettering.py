"""Draws a line of text in any script, with whichever installed fonts have its letters."""

import functools
import itertools
import unicodedata
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont


@functools.cache
def _fonts() -> list[str]:
    """Returns the fonts' files: matplotlib's own first, then the system's plainest."""
    import matplotlib
    from matplotlib import font_manager

    def fanciness(path: str) -> tuple[bool, bool, int, str]:
        name = Path(path).stem.casefold()
        return "bold" in name or "italic" in name, "sans" not in name, len(name), name

    # Fonts of last resort have every letter, but only as a box.
    system = (
        path for path in font_manager.findSystemFonts() if "lastresort" not in path.casefold()
    )
    own = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return [str(own), *sorted(system, key=fanciness)]


@functools.cache
def _font_with(letters: str) -> str | None:
    from matplotlib import ft2font

    needed = [ord(letter) for letter in letters if unicodedata.category(letter) != "Cf"]
    for path in _fonts():
        try:
            font = ft2font.FT2Font(path)
        except OSError, RuntimeError:
            continue
        if font.scalable and all(font.get_char_index(code) for code in needed):
            return path
    return None


def can_draw(text: str) -> bool:
    return all(_font_with(letter) for letter in text)


def strip(text: str, size: int, colour: str) -> Image.Image:
    """Returns white text of a size in pixels, on a strip of colour."""
    # One font for the whole text keeps joined scripts joined.
    whole = _font_with(text)
    groups = itertools.groupby(text, lambda letter: whole or _font_with(letter) or _fonts()[0])
    runs = [(ImageFont.truetype(path, size), "".join(letters)) for path, letters in groups]
    starts = list(
        itertools.accumulate((font.getlength(run) for font, run in runs), initial=size / 4)
    )
    image = Image.new("RGB", (round(starts[-1] + size / 4), round(1.45 * size)), colour)
    for (font, run), start in zip(runs, starts, strict=False):
        ImageDraw.Draw(image).text((start, 1.08 * size), run, "white", font, anchor="ls")
    return image
