"""Say who is in each photo."""

import argparse
import json

from jaxface.cli import common, output

_COLUMNS = ("input", "label", "best_match", "confidence")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="photos, folders or array files")
    parser.add_argument("--model", required=True, metavar="FILE")
    parser.add_argument("--format", default="table", choices=["table", "csv", "json"])
    common.add_reading_flags(parser, labelled=False)


def run(arguments: argparse.Namespace) -> None:
    from jaxface import recognizer

    model = recognizer.load(arguments.model)
    if model.validation.caveat:
        output.note(f"note: this model had {model.validation.caveat}")
    parts, faults = [], []
    for path in arguments.inputs:
        try:
            parts.append(common.read_for(model, path, arguments, labelled=False))
        except (ValueError, OSError) as error:
            faults.append(str(error))
    if faults:
        raise ValueError("; ".join(faults))
    matches = recognizer.predict(model, parts, progress=True)
    sources = [source for part in parts for source in part.sources]
    rows = list(zip(sources, *matches[:2], matches.confidence.round(4).tolist(), strict=True))
    if arguments.format == "json":
        print(json.dumps([dict(zip(_COLUMNS, row, strict=True)) for row in rows], indent=1))
        return
    show, unknown = (
        (output.spreadsheet, "") if arguments.format == "csv" else (output.table, "unknown")
    )
    show(
        [
            _COLUMNS,
            *(
                (source, unknown if label is None else label, best, f"{p:.3f}")
                for source, label, best, p in rows
            ),
        ]
    )
