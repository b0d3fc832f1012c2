"""Recognise the ORL faces with eigenfaces and with the patch recogniser, and draw the results."""

import argparse
from pathlib import Path

from jaxface.cli import common, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output_dir",
        default="jaxface_demo",
        type=common.path,
        metavar="DIR",
        help="default: jaxface_demo",
    )


def run(arguments: argparse.Namespace) -> None:
    from jaxface.cli import demonstration

    folder = Path(arguments.output_dir)
    folder.mkdir(parents=True, exist_ok=True)
    results = demonstration.run(folder)
    output.say("ORL faces: 40 people, photos 1 to 5 to train and 6 to 10 to test")
    rows = [
        (r.method, f"{r.accuracy:.1%}", f"{r.first_seconds:.2f} s", f"{r.warm_seconds:.3f} s")
        for r in results
    ]
    output.table([("method", "accuracy", "first run", "warm run"), *rows])
    output.say("A run trains and predicts. The first also compiles, or loads compiled programs.")
    output.say(f"The figures are in {folder}")
