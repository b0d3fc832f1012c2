"""Replacing a model's file safely, and saying what is in it."""

import argparse
import collections
from typing import Any

from jaxface.cli import common, output

_MOST_NAMES = 5


def add_overwrite_flag(parser: argparse.ArgumentParser) -> None:
    common.add_switch(parser, "overwrite", False, "replaces a model that has had people enrolled")


def require_replaceable(arguments: argparse.Namespace, new: Any = None) -> None:
    """Refuses to write over anything but a model, or over the only copy of enrolled photos."""
    from jaxface import io
    from jaxface.io import model_file, writing

    path, target = arguments.model, writing.target_of(arguments.model)
    if not target.exists() or not target.stat().st_size:
        return
    if not model_file.is_model(path):
        raise ValueError(f"{path} exists and is not a jaxface model; choose another --model")
    if arguments.overwrite:
        return
    advice = "choose another --model, or pass --overwrite"
    try:
        old = io.load(path)
    except ValueError as error:
        raise ValueError(f"{error}; {advice}") from None
    at_risk = getattr(old, "enrolled", ())
    if (
        at_risk is None
    ):  # Format 1 did not record enrolments, but any photo that would go may be one.
        before, after = (collections.Counter(m.gallery_names.tolist()) for m in (old, new or old))
        at_risk = list(before - after)
    if at_risk:
        some = ", ".join(map(repr, at_risk[:3])) + " and others" * (len(at_risk) > 3)
        raise ValueError(f"{path} may hold the only copy of enrolled photos of {some}; {advice}")


def replace(model: Any, arguments: argparse.Namespace) -> None:
    """Saves a new recogniser, after any update of the old one that is under way."""
    from jaxface import io

    with io.locked(arguments.model, may_be_new=True):
        require_replaceable(arguments, model)
        io.save(arguments.model, model)
    describe(model, f"Saved {arguments.model}")


def describe(model: Any, title: str) -> None:
    """Says how well a recogniser does, and what it is."""
    chosen, checked = model.options, model.validation
    unit = "photo" if model.takes_photos else "row"
    if checked.named_rate is None:
        output.say(f"How often known people are named rightly is unknown: nobody has two {unit}s.")
    else:
        output.say(
            f"Known people are named rightly in {checked.named_rate:.1%} of held-out {unit}s. "
            f"The best match is right in {checked.accuracy:.1%}."
        )
    if checked.caveat:
        output.say(checked.caveat)
    elif checked.threshold is not None:
        output.say(f"About {100 * chosen.false_accept_rate:g}% of strangers will be given a name.")
    is_svm = chosen.classifier == "svm"
    output.say(f"Features: {model.extractor.description}")
    classifier = f"{chosen.kernel} {chosen.strategy} SVM" if is_svm else "softmax"
    output.say(f"Classifier: {classifier}, C = {chosen.c:g}")
    people = output.count(len(model.names), "person", "people")
    names = f" ({', '.join(sorted(model.names))})" * (len(model.names) <= _MOST_NAMES)
    output.say(f"{title}: {people}, {output.count(len(model.gallery), unit)}{names}")
