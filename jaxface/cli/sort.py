"""Copy a pile of photos into a folder for each person."""

import argparse

from jaxface.cli import common, output

_MOST_LISTED = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="photos, or folders of them")
    parser.add_argument(
        "--output_dir", required=True, type=common.path, metavar="DIR", help="where the folders go"
    )
    common.add_model_flag(parser, "names the people whom it knows", required=False)
    common.add_rate_flag(parser)
    common.add_reading_flags(parser, labelled=False, arrays=False)


def run(arguments: argparse.Namespace) -> None:
    from jaxface import recognizer

    result = recognizer.sort(
        arguments.inputs,
        arguments.output_dir,
        recognizer.load(arguments.model) if arguments.model else None,
        false_accept_rate=arguments.false_accept_rate,
        **common.reading(arguments),
    )
    for photo in result.no_face:
        output.note(f"note: there is no face in {photo}, so it is not copied")
    for folder, name in result.superseded.items():
        output.note(
            f"note: {folder} is {name}, who now has a folder; merge the two before training"
        )
    sizes = sorted((-len(photos), name) for name, photos in result.folders.items())
    output.table([("folder", "photos"), *((name, -size) for size, name in sizes[:_MOST_LISTED])])
    if len(sizes) > _MOST_LISTED:
        output.say(f"and {output.count(len(sizes) - _MOST_LISTED, 'more folder')}")
    copies = output.count(result.copied, "new copy", "new copies")
    output.say(f"Made {copies} in {arguments.output_dir}.")
    if any(name.startswith("person_") for name in result.folders):
        output.say(
            "To train on them, rename the numbered folders of people you know, "
            "and delete the others."
        )
