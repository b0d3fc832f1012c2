"""Add people, or more photos of known people, to a model."""

import argparse

from jaxface.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="DATA", help=f"{common.DATA_HELP}; with --name, any photos"
    )
    parser.add_argument("--model", required=True, metavar="FILE", help="the model to update")
    parser.add_argument("--name", help="the one person who is in all these photos")
    common.add_reading_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from jaxface import io, recognizer

    name = arguments.name
    if name is not None and not name.strip():
        raise ValueError("--name is empty")
    with io.locked(arguments.model):
        model = recognizer.load(arguments.model)
        parts = [
            common.read_for(model, path, arguments, labelled=name is None)
            for path in arguments.inputs
        ]
        if name is not None:
            parts = [io.Dataset.of(part.x, [name] * len(part.x), part.sources) for part in parts]
        common.save(recognizer.enroll(model, *parts, progress=True), arguments.model)
