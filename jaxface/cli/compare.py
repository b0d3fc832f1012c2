"""Say whether two photos show the same person. It needs no model."""

import argparse
import dataclasses

from jaxface.cli import common, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", type=common.path, metavar="A", help="a photo")
    parser.add_argument("b", type=common.path, metavar="B", help="another photo")
    parser.add_argument("--format", default="table", choices=["table", "json"])
    parser.add_argument(
        "--false_accept_rate",
        type=float,
        metavar="RATE",
        help="how often strangers may be called the same person (default: 0.001)",
    )


def run(arguments: argparse.Namespace) -> None:
    from jaxface import faces

    rate = (
        {}
        if arguments.false_accept_rate is None
        else {"false_accept_rate": arguments.false_accept_rate}
    )
    result = faces.compare(arguments.a, arguments.b, **rate)
    if arguments.format == "json":
        output.json_text(dataclasses.asdict(result))
        return
    output.say("The same person." if result.same else "Different people, probably.")
    odds = float(f"{1 / result.stranger_rate:.2g}")
    often = f"once in {odds:,.0f}" if odds >= 5 else f"{result.stranger_rate:.0%} of the time"
    roughly = "less than" if result.is_off_the_scale else "about"
    output.say(
        f"The similarity is {result.similarity:.2f}. "
        f"Two strangers are that alike {roughly} {often}."
    )
    for photo, count, box in zip(
        (arguments.a, arguments.b), result.faces, result.boxes, strict=True
    ):
        if count > 1:
            output.say(f"{photo} has {count} faces; the closest is in the box {box}.")
