"""Asking a recogniser who is in some photos."""

import dataclasses
from typing import Any

import numpy as np
import tqdm

from jaxface._host import threads
from jaxface.io import streaming
from jaxface.recognizer import options
from jaxface.recognizer.extractors import Samples
from jaxface.recognizer.recognizer import Recognizer

NO_FACE, FOREIGN = "no face", "unlike the training photos"
_SAMPLES_AT_ONCE = 512


@dataclasses.dataclass(frozen=True)
class Matches:
    """An answer for each of F faces. A crop, a row, and a photo with no face each get one too."""

    label: list[str | None]  # None for "unknown"
    best_match: list[str | None]  # None where there is no face
    confidence: np.ndarray  # [F] the chance that the best match is right; NaN where not known
    box: list[list[int] | None]  # left, top, right, bottom, in the upright photo's pixels
    note: list[str | None]  # NO_FACE or FOREIGN
    input: list[str]  # where each came from
    score: np.ndarray  # [F] what the threshold applies to; -inf where nothing would pass

    def records(self) -> list[dict[str, Any]]:
        """Returns the answers, ready for JSON."""
        confidence = [None if np.isnan(p) else round(p, 4) for p in self.confidence.tolist()]
        keys = ("input", "label", "best_match", "confidence", "box", "note")
        columns = (confidence if key == "confidence" else getattr(self, key) for key in keys)
        return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def threshold_for(recognizer: Recognizer, rate: float | None) -> float | None:
    """Returns the score that a match must pass for a false-accept rate, or None if all pass."""
    options.require_rate(rate, recognizer.extractor.lowest_rate)
    known = recognizer.validation
    if rate is None or rate == recognizer.options.false_accept_rate:
        # With too few people for a threshold, the guard's other checks still apply.
        lacks_one = known.threshold is None and recognizer.options.false_accept_rate != 1
        return -np.inf if lacks_one else known.threshold
    if rate < 1 and recognizer.enrolled is None:
        raise ValueError(
            "this model is of format version 1, which keeps only one threshold; train it again, "
            "or bring it up to date with enroll or rename"
        )
    if rate < 1 and not (known.rates and rate >= known.rates[0]):
        lowest = f"rates from {known.rates[0]:.2g} to 1" if known.rates else "its own rate, and 1"
        raise ValueError(
            f"this model knows the thresholds only for {lowest}; "
            f"train it with --false_accept_rate={rate:g}"
        )
    return known.threshold_at(rate)


def _judged(recognizer: Recognizer, values: np.ndarray) -> tuple[np.ndarray, ...]:
    rows = recognizer.extractor.rows(values, recognizer.filters, recognizer.options)
    with threads.serial_blas():  # Its idle threads would slow the next samples' descriptors.
        best, margins = recognizer.pipeline.match(rows, len(recognizer.names))
        return best, *recognizer.guard.judge(values, rows, best, margins, recognizer.radii)


def match(
    recognizer: Recognizer, samples: Samples, threshold: float | None, progress: bool
) -> Matches:
    """Returns the answers for samples, and for the inputs that had none."""
    count = len(samples.values)
    parts: list[Any] = [(np.zeros(0, int), np.zeros(0), *np.zeros((2, 0), bool))]
    with tqdm.tqdm(total=count, desc="Matching", unit="face", delay=1, disable=not progress) as bar:
        for start in range(0, count, _SAMPLES_AT_ONCE):
            parts.append(_judged(recognizer, samples.values[start : start + _SAMPLES_AT_ONCE]))
            bar.update(len(parts[-1][0]))
    best, scores, is_foreign, is_far = map(np.concatenate, zip(*parts, strict=True))
    confidence = recognizer.validation.confidence(scores)
    if threshold is None:
        is_foreign, is_named = np.zeros(count, bool), np.ones(count, bool)
    else:
        scores = np.where(is_foreign | is_far, -np.inf, scores)
        is_named = scores > threshold
        # The confidence was fitted on faces like the gallery's, and says nothing of these.
        confidence = np.where(is_foreign, 0, np.where(is_far, np.nan, confidence))
    faceless = np.setdiff1d(np.arange(len(samples.inputs.x)), samples.owner)
    owner = np.concatenate([samples.owner, faceless])
    order = np.argsort(owner, kind="stable")

    def column(of_faces: Any, without_a_face: Any = None) -> Any:
        both = [*of_faces, *[without_a_face] * len(faceless)]
        return [both[i] for i in order]

    names = [recognizer.names[k] for k in best]
    return Matches(
        column(name if named else None for name, named in zip(names, is_named, strict=True)),
        column(names),
        np.array(column(confidence, np.nan)),
        column(
            [None] * count if samples.boxes is None else samples.boxes.round().astype(int).tolist()
        ),
        column((FOREIGN if foreign else None for foreign in is_foreign), NO_FACE),
        [samples.inputs.sources[i] for i in owner[order]],
        np.array(column(scores, -np.inf)),
    )


def predict(
    recognizer: Recognizer,
    x: Any,
    *,
    false_accept_rate: float | None = None,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Matches:
    """Names every face in some photos, or each crop or row of features.

    Args:
        recognizer: Who to look for.
        x: A path, a data set, a stack of images, rows [N, D], or a list of paths and images.
        false_accept_rate: Replaces the rate that the recogniser was trained for.
        skip_unreadable: Whether damaged photos give a warning, and not an error.
        progress: Whether slow work draws a progress bar on stderr.
    """
    threshold, data = (
        threshold_for(recognizer, false_accept_rate),
        recognizer.gather(x, labelled=False),
    )
    samples = recognizer.samples(data, streaming.Reader(skip_unreadable, progress))
    return match(recognizer, samples, threshold, progress)
