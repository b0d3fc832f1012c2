"""Results on stdout and notes on stderr, with users' text kept as text."""

import csv
import json
import re
import sys
import unicodedata
from collections.abc import Sequence
from typing import Any, TextIO


def _printable(text: str, stream: TextIO) -> str:
    """Escapes what a terminal would obey, or cannot encode."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    print(_printable(text, sys.stdout))


def count(number: int, one: str, several: str | None = None) -> str:
    """Returns "1 photo" or "2 photos"."""
    return f"{number:,} {one if number == 1 else several or one + 's'}"


def json_text(value: Any) -> None:
    print(json.dumps(value, indent=1))


def note(text: str) -> None:
    print(_printable(text, sys.stderr), file=sys.stderr)


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def table(rows: Sequence[Sequence[Any]]) -> None:
    cells = [[_printable(str(cell), sys.stdout) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(c + " " * (w - _width(c)) for c, w in zip(row, widths, strict=True)).rstrip()
        )


def spreadsheet(rows: Sequence[Sequence[str]]) -> None:
    """Prints CSV. A cell that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: str) -> str:
        is_formula = re.match(r"\s*[=+\-@]", cell) and not re.fullmatch(r"-\d+", cell)
        return _printable("'" + cell if is_formula else cell, sys.stdout)

    csv.writer(sys.stdout, lineterminator="\n").writerows(map(as_text, row) for row in rows)
