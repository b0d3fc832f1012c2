"""Flags and steps that several commands share."""

import argparse
import dataclasses
import re
from pathlib import Path
from typing import Any

from jaxface.cli import output

DATA_HELP = "a folder with a folder of photos for each person, or an .npz, .mat, IDX or LIBSVM file"


def _shape(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)[x,]([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"expected HEIGHTxWIDTH, not {text!r}")
    return int(match[1]), int(match[2])


def add_switch(parser: argparse.ArgumentParser, name: str, default: bool, text: str) -> None:
    """Adds a flag that can be written as absl's are: --name, --noname or --name=false."""
    parser.add_argument(
        f"--{name}",
        f"--{name}=true",
        f"--{name}=True",
        action="store_true",
        default=default,
        help=text,
    )
    parser.add_argument(
        f"--no{name}",
        f"--{name}=false",
        f"--{name}=False",
        dest=name,
        action="store_false",
        help=argparse.SUPPRESS,
    )


def add_reading_flags(parser: argparse.ArgumentParser, *, labelled: bool = True) -> None:
    if labelled:
        parser.add_argument(
            "--label_pattern",
            metavar="REGEX",
            help=r"finds the person in a file's name: '^(.*)_\d+' for Ann_Lee_01.jpg",
        )
    parser.add_argument(
        "--image_shape", type=_shape, metavar="HxW", help="reads an array file's rows as images"
    )
    add_switch(parser, "skip_unreadable", False, "lists damaged photos and goes on")


def add_method_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--features",
        default="auto",
        choices=["auto", "patches", "eigenfaces", "fisherfaces", "raw"],
        help="default: patches for images, raw for rows of features",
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
    add(
        "--false_accept_rate",
        type=float,
        metavar="RATE",
        help="the share of strangers given a name (default: 0.05 for images); 1 names all",
    )
    add("--seed", type=int, default=0, help="draws the cross-validation folds")


def options(arguments: argparse.Namespace, **replacements: Any) -> Any:
    from jaxface.recognizer import Options

    given = vars(arguments) | replacements
    return Options(**{field.name: given[field.name] for field in dataclasses.fields(Options)})


def read(path: str, arguments: argparse.Namespace, **how: Any) -> Any:
    """Reads a data set as the flags say, and lists what was skipped."""
    from jaxface import io

    data = io.read(
        path,
        image_shape=arguments.image_shape,
        label_pattern=getattr(arguments, "label_pattern", None),
        skip_unreadable=arguments.skip_unreadable,
        progress=True,
        **how,
    )
    for problem in data.skipped:
        output.note(f"skipped {problem}")
    return data


def read_for(model: Any, path: str, arguments: argparse.Namespace, *, labelled: bool = True) -> Any:
    """Reads a data set in the shape that a recogniser takes."""
    features = None if model.photo_shape else model.gallery.shape[1]
    return read(path, arguments, labelled=labelled, shape=model.photo_shape, features=features)


def require_replaceable(path: str) -> None:
    """Refuses, before any work, to write a model over something that is not one."""
    from jaxface.io import model_file

    target = Path(path)
    if target.is_dir() or (
        target.exists() and target.stat().st_size and not model_file.is_model(path)
    ):
        raise ValueError(f"{path} exists and is not a jaxface model; choose another --model")


def save(model: Any, path: str) -> None:
    """Writes a recogniser, and says what it is and how well it did."""
    from jaxface import io

    io.save(path, model)
    chosen, checked = model.options, model.validation
    method = (
        "softmax" if chosen.classifier == "softmax" else f"{chosen.kernel} {chosen.strategy} SVM"
    )
    unit = "photos" if model.photo_shape else "rows"
    output.say(f"Saved {path}: {len(model.names)} people, {len(model.gallery)} {unit}")
    output.say(f"Method: {chosen.features}, {method}, C = {chosen.c:g}")
    if checked.accuracy is None:
        output.say("Cross-validated accuracy: unknown, as nobody has two photos")
    else:
        output.say(f"Cross-validated accuracy: {checked.accuracy:.1%}")
    if checked.caveat:
        output.say(f"Strangers: {checked.caveat}")
    elif checked.threshold is not None:
        named = (
            ""
            if checked.named_rate is None
            else f"; {checked.named_rate:.1%} of known people get the right one"
        )
        output.say(f"Strangers: about {100 * chosen.false_accept_rate:g}% get a name{named}")
