"""Measure a recogniser on labelled photos that it was not trained on."""

import argparse

from jaxface.cli import common, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=common.DATA_HELP)
    common.add_model_flag(parser, "the model to measure")
    common.add_rate_flag(parser)
    parser.add_argument("--format", default="table", choices=["table", "json"])
    parser.add_argument(
        "--output_dir", type=common.path, metavar="DIR", help="where to write report.html"
    )
    common.add_reading_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from jaxface import recognizer
    from jaxface.recognizer.evaluation import RATES, percent

    model = recognizer.load(arguments.model)
    evaluation = recognizer.evaluate(
        model,
        common.listed(arguments.data, arguments, model),
        false_accept_rate=arguments.false_accept_rate,
        **common.reading(arguments),
    )
    summary = evaluation.summary()
    if evaluation.caveat:
        output.note(f"note: {evaluation.caveat}")
    if arguments.output_dir:
        from jaxface.recognizer import report

        page = report.save(evaluation, arguments.output_dir)
        output.note(f"Wrote {page}")
    if arguments.format == "json":
        output.json_text(summary)
        return
    people = [
        (p["name"], p["photos"], percent(p["precision"]), percent(p["recall"]))
        for p in summary["people"]
    ]
    output.table([("name", "photos", "precision", "recall"), *people])
    output.say()
    output.say(
        f"{output.count(summary['known_photos'], 'photo')} of known people, "
        f"{summary['stranger_photos']} of strangers"
        + f"; {summary['photos_with_no_face']} with no face"
        * bool(summary["photos_with_no_face"])
    )
    output.table([(text, percent(summary[key])) for key, text in RATES.items()])
