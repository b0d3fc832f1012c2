"""Add people, or more photos of known people, to a model."""

import argparse
import collections
import itertools

from jaxface.cli import common, models, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="DATA", help=f"{common.DATA_HELP}; with --name, any photos"
    )
    common.add_model_flag(parser, "the model to update")
    parser.add_argument("--name", help="the one person who is in all these photos")
    common.add_reading_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from jaxface import io, recognizer

    with io.locked(arguments.model):
        model, name = recognizer.load(arguments.model), arguments.name
        data = common.listed(arguments.inputs, arguments, model, labelled=name is None)
        data = data if name is None else data.named(name)
        found = recognizer.collect(data, model, **common.reading(arguments))
        updated = recognizer.enroll(model, found, progress=True)
        io.save(arguments.model, updated)
    before, after = (collections.Counter(m.gallery_names.tolist()) for m in (model, updated))
    for person, added in (after - before).items():
        photos = output.count(added, "photo" if model.takes_photos else "row")
        output.say(f"Added {photos} of {person}" + ", who is new" * (person not in before))
    for source in itertools.compress(found.data.sources, found.repeats_in(model)):
        output.say(f"Already had {source}")
    models.describe(updated, f"Saved {arguments.model}")
