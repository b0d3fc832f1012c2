"""List who a model knows, its method and its rates."""

import argparse

from jaxface.cli import common, models, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_flag(parser, "the model to describe")
    parser.add_argument("--format", default="table", choices=["table", "json"])


def run(arguments: argparse.Namespace) -> None:
    from jaxface import recognizer

    model = recognizer.load(arguments.model)
    if arguments.format == "json":
        output.json_text(model.summary())
        return
    output.table([("name", "photos"), *(list(p.values()) for p in model.summary()["people"])])
    output.say()
    models.describe(model, arguments.model)
