"""Remove people, with their photos and names, from a model."""

import argparse

from jaxface.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument("--model", required=True, metavar="FILE", help="the model to update")


def run(arguments: argparse.Namespace) -> None:
    from jaxface import io, recognizer

    with io.locked(arguments.model):
        model = recognizer.load(arguments.model)
        common.save(recognizer.forget(model, *arguments.names, progress=True), arguments.model)
