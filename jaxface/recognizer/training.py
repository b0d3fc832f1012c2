"""Training a recogniser, and changing who it knows."""

import dataclasses
import difflib
import re
import warnings
from collections.abc import Container
from typing import Any

import numpy as np

from jaxface import features
from jaxface.io import Dataset, dataset
from jaxface.recognizer import defaults, pipeline, similarity, validation
from jaxface.recognizer.collection import DEFAULTS, Collection, collect, repeats
from jaxface.recognizer.extractors import EXTRACTORS
from jaxface.recognizer.options import Options
from jaxface.recognizer.recognizer import Recognizer


def as_gallery(data: Dataset, options: Options) -> Dataset:
    """Orders samples by name and content, so that the order of enrolment cannot matter.

    A photo given twice counts once; it would otherwise vouch for itself in cross-validation.
    """
    data = Dataset.of(data.x, data.labels, data.sources)
    first = EXTRACTORS[options.features].first_repeats(data.x)
    for i in np.flatnonzero(data.y != data.y[first])[:1].tolist():
        raise ValueError(
            f"the same photo is given for {data.names[data.y[first[i]]]!r} and "
            f"{data.names[data.y[i]]!r}{data.sources[i] and ': '}{data.sources[i]}"
        )
    keys = list(zip(data.y.tolist(), similarity.digests(data.x), strict=True))
    return data.take(sorted(np.flatnonzero(first == np.arange(len(first))), key=keys.__getitem__))


def _fit(
    data: Dataset, options: Options, filters: Any, enrolled: Container[str], progress: bool
) -> Recognizer:
    extractor, gallery = EXTRACTORS[options.features], as_gallery(data, options)
    x, y, names = gallery.x, gallery.y, gallery.names
    filters = extractor.fit_filters(x, filters)
    guard = extractor.guard(x, y, filters, options)
    if len(names) < guard.fewest_people:
        raise ValueError(
            f"{options.features} features need at least two people, not {list(names)}; "
            "--features=network can learn one"
        )
    for i, doubt in guard.doubts(names).items():
        if gallery.sources[i]:
            warnings.warn(f"{gallery.sources[i]} may be mislabelled: {doubt}", stacklevel=3)
    rows = extractor.rows(x, filters, options)
    fitted, match_held_out = pipeline.fit(rows, y, guard.outsiders(rows), options)
    fitted = fitted.for_prediction()
    estimates = validation.validate(match_held_out, guard, rows, names, options, progress)
    enrolled = tuple(name for name in names if name in enrolled)
    return Recognizer(options, names, x, y, filters, fitted, estimates, enrolled, data.first_index)


def _maybe_enrolled(recognizer: Recognizer) -> tuple[str, ...]:
    """A model of format version 1 may have had anybody enrolled."""
    return recognizer.names if recognizer.enrolled is None else recognizer.enrolled


def _refit(
    recognizer: Recognizer, data: Dataset, enrolled: Container[str], progress: bool
) -> Recognizer:
    data = dataclasses.replace(data, first_index=recognizer.first_index)
    return _fit(data, recognizer.options, recognizer.filters, enrolled, progress)


def train(
    data: Any,
    options: Options = DEFAULTS,
    *,
    filters: features.PatchFilters | None = None,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Recognizer:
    """Fits a recogniser to labelled photos or features, and cross-validates it.

    Args:
        data: The path of a folder of people or of an array file, or an `io.Dataset`.
        options: The features and the classifier.
        filters: Patch filters to use, in place of learning them from `data`.
        skip_unreadable: Whether damaged photos give a warning, and not an error.
        progress: Whether slow work draws a progress bar on stderr.
    """
    found = collect(data, options, skip_unreadable=skip_unreadable, progress=progress)
    return _fit(found.data, defaults.completed(found.options), filters, (), progress)


def enroll(
    recognizer: Recognizer,
    *data: Any,
    name: str | None = None,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Recognizer:
    """Adds photos of new or known people. Only these are read; the classifier is fitted afresh.

    Args:
        recognizer: What to add them to.
        *data: As for `train`; with `name`, any photos.
        name: The one person who is in all these photos.
        skip_unreadable: As for `train`.
        progress: As for `train`.

    Raises:
        ValueError: If crops are so unlike the model's that it could not tell strangers from them.
    """
    inputs: Any = data[0] if len(data) == 1 else list(data)
    if name is not None and not isinstance(inputs, Collection):
        inputs = recognizer.gather(inputs, labelled=False).named(name)
    new = collect(inputs, recognizer, skip_unreadable=skip_unreadable, progress=progress).data
    new = Dataset.of(new.x, new.labels, new.sources) if name is None else new.named(name)
    foreign = recognizer.guard.foreign_people(new.x, new.y)
    if foreign and recognizer.options.false_accept_rate != 1:
        raise ValueError(
            f"the photos of {', '.join(repr(new.names[k]) for k in foreign)} are cropped or lit "
            "unlike this model's, so strangers photographed like them would get their names; crop "
            "them alike, or train a model of everybody with --features=network"
        )
    everybody = Dataset.of(
        np.concatenate([recognizer.gallery, new.x]),
        np.concatenate([recognizer.gallery_names, new.labels]),
        [*[""] * len(recognizer.gallery), *new.sources],
    )
    added = new.labels[~repeats(recognizer, new.x)].tolist()
    return _refit(recognizer, everybody, {*_maybe_enrolled(recognizer), *added}, progress)


def _known_name(recognizer: Recognizer, name: str) -> str:
    """Returns a name as the model has it, or raises an error that suggests the nearest."""
    if (name := dataset.canonical_name(name)) in recognizer.names:
        return name

    def plain(text: str) -> str:
        return re.sub(r"[\W_]+", " ", text.casefold())

    spellings = {plain(known): known for known in recognizer.names}
    close = difflib.get_close_matches(plain(name), spellings, 1)
    close = close or [spelling for spelling in spellings if plain(name) in spelling.split()][:1]
    advice = f"did you mean {spellings[close[0]]!r}?" if close else "jaxface info lists who it does"
    raise ValueError(f"the model does not know {name!r}; {advice}")


def forget(recognizer: Recognizer, *names: str, progress: bool = False) -> Recognizer:
    """Removes people. All but the patch filters is fitted again without them."""
    labels = recognizer.gallery_names
    kept = ~np.isin(labels, [_known_name(recognizer, name) for name in names])
    if not kept.any():
        raise ValueError("nobody would be left; delete the model's file instead")
    left = Dataset.of(recognizer.gallery[kept], labels[kept], [""] * int(kept.sum()))
    return _refit(recognizer, left, _maybe_enrolled(recognizer), progress)


def rename(recognizer: Recognizer, old: str, new: str, *, progress: bool = False) -> Recognizer:
    """Renames a person. If the new name is somebody's already, the two are merged and refitted."""
    old, new = _known_name(recognizer, old), dataset.person_name(new)
    enrolled = tuple(new if name == old else name for name in _maybe_enrolled(recognizer))
    if new not in recognizer.names and recognizer.enrolled is not None:
        names = tuple(new if name == old else name for name in recognizer.names)
        return dataclasses.replace(recognizer, names=names, enrolled=enrolled)
    labels = np.where(recognizer.gallery_names == old, new, recognizer.gallery_names)
    renamed = Dataset.of(recognizer.gallery, labels, [""] * len(labels))
    return _refit(recognizer, renamed, enrolled, progress)
