"""Remove people, with their photos and names, from a model."""

import argparse

from jaxface.cli import common, models, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME")
    common.add_model_flag(parser, "the model to update")


def run(arguments: argparse.Namespace) -> None:
    from jaxface import io, recognizer

    with io.locked(arguments.model):
        model = recognizer.forget(recognizer.load(arguments.model), *arguments.names, progress=True)
        io.save(arguments.model, model)
    output.say(f"Forgot {', '.join(arguments.names)}")
    models.describe(model, f"Saved {arguments.model}")
