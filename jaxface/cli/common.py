"""Flags and steps that several commands share."""

import argparse
import dataclasses
import os
import re
from typing import Any

from jaxface.cli import output

DATA_HELP = "a folder with a folder of photos for each person, or an .npz, .mat, IDX or LIBSVM file"


def _shape(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)[x,]([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"expected HEIGHTxWIDTH, not {text!r}")
    return int(match[1]), int(match[2])


def path(text: str) -> str:
    """Expands ~, which no shell does in --flag=~/name or in a flag file."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return os.path.expanduser(text)


def add_switch(parser: argparse.ArgumentParser, name: str, default: bool, text: str) -> None:
    """Adds a flag that can be written as absl's are: --name, --noname or --name=false."""
    parser.add_argument(f"--{name}", action="store_true", default=default, help=text)
    for action, spellings in {
        "store_true": [f"--{name}=true", f"--{name}=True"],
        "store_false": [f"--no{name}", f"--no_{name}", f"--{name}=false", f"--{name}=False"],
    }.items():
        parser.add_argument(*spellings, dest=name, action=action, help=argparse.SUPPRESS)


def add_reading_flags(
    parser: argparse.ArgumentParser, *, labelled: bool = True, arrays: bool = True
) -> None:
    if labelled:
        parser.add_argument(
            "--label_pattern",
            metavar="REGEX",
            help=r"finds the person in a file's name: '^(.*)_\d+' for Ann_Lee_01.jpg",
        )
    if arrays:
        parser.add_argument(
            "--image_shape", type=_shape, metavar="HxW", help="reads an array file's rows as images"
        )
    add_switch(parser, "skip_unreadable", False, "lists damaged photos and goes on")


def add_method_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--features",
        default="auto",
        choices=["auto", "network", "patches", "eigenfaces", "fisherfaces", "raw"],
        help="default: network for ordinary photos, patches for small grey crops, raw for rows",
    )
    add("--classifier", default="svm", choices=["svm", "softmax"], help="default: svm")
    add(
        "--strategy",
        default="ovr",
        choices=["ovr", "ovo"],
        help="one-vs-rest (default) or one-vs-one",
    )
    add(
        "--kernel",
        default="auto",
        choices=["auto", "linear", "rbf", "poly", "sigmoid"],
        help="default: linear for images, rbf for rows of features",
    )
    add_switch(parser, "mirror", True, "treats mirror images alike (default); --nomirror does not")
    add_rate_flag(parser, "0.01 with the network, 0.05 for crops")
    add("--seed", type=int, default=0, help="draws the cross-validation folds")


def add_model_flag(parser: argparse.ArgumentParser, text: str, *, required: bool = True) -> None:
    parser.add_argument("--model", required=required, type=path, metavar="FILE", help=text)


def add_rate_flag(parser: argparse.ArgumentParser, default: str = "the model's own") -> None:
    text = f"the share of strangers given a name; 1 names everybody (default: {default})"
    parser.add_argument("--false_accept_rate", type=float, metavar="RATE", help=text)


def options(arguments: argparse.Namespace, **replacements: Any) -> Any:
    from jaxface.recognizer import Options

    given = vars(arguments) | replacements
    return Options(**{field.name: given[field.name] for field in dataclasses.fields(Options)})


def listed(
    inputs: Any, arguments: argparse.Namespace, model: Any = None, *, labelled: bool = True
) -> Any:
    """Lists inputs as the flags say, for a new recogniser or for `model`."""
    from jaxface.io import gathering

    data = (gathering.gather if model is None else model.gather)(
        inputs,
        labelled=labelled,
        image_shape=getattr(arguments, "image_shape", None),
        label_pattern=getattr(arguments, "label_pattern", None),
    )
    for note in data.notes:
        output.note(f"note: {note}")
    return data


def reading(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the keywords of the library's functions that read photos."""
    return {"skip_unreadable": arguments.skip_unreadable, "progress": True}
