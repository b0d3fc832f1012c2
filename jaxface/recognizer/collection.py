"""Labelled inputs, read into one sample each. It is the slow part of training on photos."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from jaxface.faces.strangers import SURELY_ONE_PERSON
from jaxface.io import Dataset, gathering, streaming
from jaxface.recognizer import defaults, selection, similarity, sorted_faces
from jaxface.recognizer.extractors import EXTRACTORS, Samples
from jaxface.recognizer.options import Options
from jaxface.recognizer.recognizer import Recognizer

DEFAULTS = Options()


@dataclasses.dataclass(frozen=True)
class Collection:
    """One face or row of each labelled input. Whatever takes labelled data takes this too."""

    options: Options  # with the features and the false-accept rate decided
    data: Dataset  # whose `x` is in the gallery's form
    boxes: np.ndarray | None = None  # [N, 4]

    def repeats_in(self, recognizer: Recognizer) -> np.ndarray:
        """Returns whether the recogniser has each of these photos [N] already."""
        return repeats(recognizer, self.data.x)


def repeats(recognizer: Recognizer, values: np.ndarray) -> np.ndarray:
    """Returns whether each sample is of a photo in a recogniser's gallery."""
    count = len(recognizer.gallery)
    return (
        recognizer.extractor.first_repeats(np.vstack([recognizer.gallery, values]))[count:] < count
    )


def chosen_samples(samples: Samples, recognizer: Recognizer | None) -> np.ndarray:
    """Returns one sample of each labelled input, by all that is known of the people."""
    if len(np.unique(samples.owner)) == len(samples.owner):
        return np.arange(len(samples.owner))
    known = sorted_faces.known_in(samples.inputs)
    if recognizer is not None:
        for k, name in enumerate(recognizer.names):
            own = recognizer.gallery[recognizer.gallery_labels == k]
            known[name] = np.vstack([own, known.get(name, own[:0])])
    return selection.choose(samples, known)


def _without_clashes(samples: Samples, chosen: np.ndarray) -> np.ndarray:
    """Leaves out the group photos in which one face was chosen for two people."""
    in_group = np.bincount(samples.owner)[samples.owner[chosen]] > 1
    if not in_group.any():
        return chosen
    photos, first = (
        samples.inputs.take(samples.owner[chosen]),
        EXTRACTORS["network"].first_repeats(samples.values[chosen]),
    )
    clashes = in_group & np.isin(first, first[photos.y != photos.y[first]])
    for i in np.flatnonzero(clashes).tolist():
        warnings.warn(
            f"{photos.sources[i]} is left out: it is given for several people, "
            "and nothing tells which face is whose",
            stacklevel=3,
        )
    return chosen[~clashes]


def _require_different_people(photos: Dataset, embeddings: np.ndarray) -> None:
    """Refuses names that were taken from files if they seem to be captions, such as beach.jpg."""
    other, likeness = similarity.nearest(embeddings, embeddings, np.arange(len(embeddings)))
    has_two_names = (likeness > SURELY_ONE_PERSON) & (photos.y != photos.y[other])
    for i in np.flatnonzero(has_two_names)[:1].tolist():
        raise ValueError(
            f"{photos.sources[i]} and {photos.sources[other[i]]} show one person, so these files "
            "do not seem to be named after people; put each person's photos in a folder, or pass "
            "--label_pattern, or --name to enroll"
        )


def _with_options(found: Collection, options: Options | Recognizer) -> Collection:
    """Applies new options to what has been read already. Its features cannot change."""
    if options is DEFAULTS:
        return found
    wanted, own = options.options if isinstance(options, Recognizer) else options, found.options
    fits = (
        not isinstance(options, Recognizer) or options.gallery.shape[1:] == found.data.x.shape[1:]
    )
    if wanted.features not in ("auto", own.features) or not fits:
        raise ValueError("this collection was read for other features; collect the photos again")
    rate = wanted.false_accept_rate or own.false_accept_rate
    return dataclasses.replace(
        found, options=dataclasses.replace(wanted, features=own.features, false_accept_rate=rate)
    )


def collect(
    data: Any,
    options: Options | Recognizer = DEFAULTS,
    *,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Collection:
    """Reads labelled inputs for a new recogniser with some options, or for an existing one.

    A photo with several faces gives the one that matches the person's other photos, or else the
    most prominent. Photos with no face are left out, each with a warning.

    Raises:
        ValueError: If somebody is left with no photo.
    """
    if isinstance(data, Collection):
        return _with_options(data, options)
    if isinstance(options, Recognizer):
        recognizer, options = options, options.options
        data, shape = recognizer.gather(data, labelled=True), recognizer.gallery.shape[1:]
    else:
        recognizer, data = None, gathering.gather(data, labelled=True)
    if not len(data.x):
        raise ValueError("there are no photos or rows to learn from")
    if recognizer is None:
        options = defaults.for_data(options, data)
        shape = EXTRACTORS[options.features].sample_shape(data)
    reader = streaming.Reader(skip_unreadable, progress)
    samples = EXTRACTORS[options.features].samples(data, shape, reader)
    for i in np.setdiff1d(np.arange(len(samples.inputs.x)), samples.owner):
        warnings.warn(f"there is no face in {samples.inputs.sources[i]}", stacklevel=2)
    samples = samples.take(_without_clashes(samples, chosen_samples(samples, recognizer)))
    kept = samples.inputs.take(samples.owner)
    if data.is_named_by_files and options.features == "network":
        _require_different_people(kept, samples.values)
    usable = {*kept.labels.tolist(), *(recognizer.names if recognizer else ())}
    if lacking := sorted(set(data.labels.tolist()) - (usable if len(kept.x) else set())):
        raise ValueError(f"there is no usable photo with a face of {', '.join(map(repr, lacking))}")
    return Collection(options, dataclasses.replace(kept, x=samples.values), samples.boxes)
