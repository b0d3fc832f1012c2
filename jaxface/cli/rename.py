"""Rename a person in a model, or merge two people."""

import argparse

from jaxface.cli import common, models, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW", help="a new name, or the person to merge OLD into")
    common.add_model_flag(parser, "the model to update")


def run(arguments: argparse.Namespace) -> None:
    from jaxface import io, recognizer

    old, new = arguments.old, arguments.new
    with io.locked(arguments.model):
        before = recognizer.load(arguments.model)
        io.save(arguments.model, model := recognizer.rename(before, old, new, progress=True))
    merged = len(model.names) < len(before.names)
    output.say(f"Merged {old} into {new}" if merged else f"Renamed {old} to {new}")
    models.describe(model, f"Saved {arguments.model}")
