"""Say who is in each photo."""

import argparse
from typing import Any

from jaxface.cli import common, output

_COLUMNS = ("input", "label", "best_match", "confidence", "box", "note")
_UNKNOWN = "unknown"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="photos, folders or array files")
    common.add_model_flag(parser, "the model that knows the people")
    parser.add_argument("--format", default="table", choices=["table", "csv", "json"])
    parser.add_argument(
        "--output_dir", type=common.path, metavar="DIR", help="draws each photo's names there"
    )
    common.add_rate_flag(parser)
    common.add_reading_flags(parser, labelled=False)


def _cells(record: dict[str, Any]) -> dict[str, str]:
    numbers = {
        "confidence": "" if record["confidence"] is None else f"{record['confidence']:.3f}",
        "box": " ".join(map(str, record["box"] or ())),
    }
    return {column: record[column] or "" for column in _COLUMNS} | numbers


def _table_label(record: dict[str, Any]) -> str:
    """A person whose name could pass for the answer "unknown" gets quotation marks."""
    if (label := record["label"]) is None:
        return "" if record["best_match"] is None else _UNKNOWN
    return f'"{label}"' if label.strip('" ').casefold() == _UNKNOWN else label


def run(arguments: argparse.Namespace) -> None:
    from jaxface import recognizer
    from jaxface.recognizer import drawing

    model = recognizer.load(arguments.model)
    data = common.listed(arguments.inputs, arguments, model, labelled=False)
    if arguments.output_dir:
        data = drawing.without_drawings(data, arguments.output_dir)
    matches = recognizer.predict(
        model, data, false_accept_rate=arguments.false_accept_rate, **common.reading(arguments)
    )
    if model.validation.caveat:
        output.note(f"note: {model.validation.caveat}")
    if arguments.output_dir:
        drawn = recognizer.save_drawings(matches, arguments.output_dir, progress=True)
        output.note(f"Drew {output.count(len(drawn), 'photo')} in {arguments.output_dir}")
    records = matches.records()
    if arguments.format == "json":
        output.json_text(records)
    elif arguments.format == "csv":
        output.spreadsheet([_COLUMNS, *(list(_cells(record).values()) for record in records)])
    else:
        rows = (_cells(record) | {"label": _table_label(record)} for record in records)
        output.table([_COLUMNS, *(list(row.values()) for row in rows)])
