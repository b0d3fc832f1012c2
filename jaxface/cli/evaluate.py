"""Measure a recogniser on labelled photos that it was not trained on."""

import argparse
import json
from pathlib import Path

from jaxface.cli import common, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=common.DATA_HELP)
    parser.add_argument("--model", required=True, metavar="FILE")
    parser.add_argument("--format", default="table", choices=["table", "json"])
    parser.add_argument("--output_dir", metavar="DIR", help="where to write report.html")
    common.add_reading_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from jaxface import recognizer
    from jaxface.recognizer import report

    model = recognizer.load(arguments.model)
    data = common.read_for(model, arguments.data, arguments)
    evaluation = recognizer.evaluate(model, data, progress=True)
    summary = evaluation.summary()
    if arguments.output_dir:
        page = Path(arguments.output_dir, "report.html")
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(report.render(evaluation), encoding="utf-8", errors="backslashreplace")
        output.note(f"Wrote {page}")
    if arguments.format == "json":
        print(json.dumps(summary, indent=1))
        return
    people = [
        (p["name"], p["photos"], report.percent(p["precision"]), report.percent(p["recall"]))
        for p in summary["people"]
    ]
    output.table([("name", "photos", "precision", "recall"), *people])
    output.say()
    output.say(
        f"{summary['known_photos']} photos of known people, "
        f"{summary['stranger_photos']} of strangers"
    )
    output.table([(text, report.percent(summary[key])) for key, text in report.RATES.items()])
