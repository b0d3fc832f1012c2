"""A recogniser's results on labelled data."""

import dataclasses
from typing import Any

import numpy as np

from jaxface import metrics
from jaxface.io import Dataset, streaming
from jaxface.recognizer import collection, prediction
from jaxface.recognizer.extractors import Samples
from jaxface.recognizer.prediction import Matches
from jaxface.recognizer.recognizer import Recognizer

RATES = {
    "named_rightly": "Known people named rightly",
    "named_wrongly": "Known people taken for someone else",
    "false_reject_rate": "Known people answered unknown",
    "false_accept_rate": "Strangers given a name",
    "accuracy": "Best match is right, on known people",
}


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def _share(hits: Any) -> float | None:
    return float(np.mean(hits)) if len(hits) else None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """An answer for each photo beside the truth. People are matched by name."""

    recognizer: Recognizer
    data: Dataset
    matches: Matches
    truth: np.ndarray  # [N] indices into the recogniser's names; -1 for a stranger
    best: np.ndarray  # [N] likewise, of the best match; -1 where there is no face
    named: np.ndarray  # [N] whether the answer was a name
    trained_on: int  # how many of the photos are in the recogniser's gallery

    @property
    def caveat(self) -> str | None:
        if not self.trained_on:
            return None
        return (
            f"The model was trained on {self.trained_on} of these {len(self.truth)} photos, "
            "so it will do worse on new ones than these figures say."
        )

    @property
    def confusion(self) -> np.ndarray:
        """Counts [K, K] of true person against best match, without strangers."""
        known, people = (self.truth >= 0) & (self.best >= 0), len(self.recognizer.names)
        return metrics.confusion_matrix(self.truth[known], self.best[known], people)

    @property
    def answers(self) -> np.ndarray:
        """Counts [K + 1, K + 1] of true person against answer. Strangers and "unknown" are last."""
        size = len(self.recognizer.names) + 1
        answer = np.where(self.named, self.best, -1)
        return metrics.confusion_matrix(self.truth % size, answer % size, size)

    def _most_confident_first(self, chosen: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(chosen)
        return rows[np.argsort(-self.matches.score[rows], kind="stable")]

    @property
    def mistakes(self) -> np.ndarray:
        """The rows that were given somebody else's name, the most confident first."""
        return self._most_confident_first(self.named & (self.best != self.truth))

    @property
    def misses(self) -> np.ndarray:
        """The rows of known people that were answered "unknown", the closest first."""
        return self._most_confident_first(~self.named & (self.truth >= 0))

    def naming_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the shares of strangers named and of known people named rightly, by threshold.

        Both are empty unless the data has both known people and strangers.
        """
        known, scores = self.truth >= 0, self.matches.score
        if known.all() or not known.any():
            return np.zeros(0), np.zeros(0)
        thresholds = np.sort(scores[~known])[::-1]
        passed = [
            len(group) - np.searchsorted(np.sort(group), thresholds, side="right")
            for group in (thresholds, scores[known & (self.best == self.truth)])
        ]
        return passed[0] / np.sum(~known), passed[1] / np.sum(known)

    def summary(self) -> dict[str, Any]:
        """Returns the figures, ready for JSON. A rate of no photos is None."""
        known, right, names = self.truth >= 0, self.best == self.truth, self.recognizer.names
        photos = np.bincount(self.truth[known], minlength=len(names))
        precision, recall = metrics.precision_and_recall(confusion := self.confusion)
        recall = np.where(photos, np.diag(confusion) / np.maximum(photos, 1), recall)
        rates = ([None if np.isnan(r) else float(r) for r in rs] for rs in (precision, recall))
        people = sorted(zip(names, photos.tolist(), *rates, strict=True))
        return {
            "accuracy": _share(right[known]),
            "known_photos": int(known.sum()),
            "stranger_photos": int((~known).sum()),
            "training_photos": self.trained_on,
            "photos_with_no_face": int(np.sum(self.best < 0)),
            "named_rightly": _share((right & self.named)[known]),
            "named_wrongly": _share((~right & self.named)[known]),
            "false_reject_rate": _share(~self.named[known]),
            "false_accept_rate": _share(self.named[~known]),
            "people": [
                dict(zip(("name", "photos", "precision", "recall"), p, strict=True)) for p in people
            ],
        }


def evaluate(
    recognizer: Recognizer,
    data: Any,
    *,
    false_accept_rate: float | None = None,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Evaluation:
    """Predicts labelled data: paths, data sets or a `Collection`. See `predict`.

    Of a photo's several faces, the one that `enroll` would take is judged.
    """
    threshold = prediction.threshold_for(recognizer, false_accept_rate)
    if isinstance(data, collection.Collection):
        samples = Samples(data.data, np.arange(len(data.data.x)), data.data.x, None)
    else:
        data = recognizer.gather(data, labelled=True)
        samples = recognizer.samples(data, streaming.Reader(skip_unreadable, progress))
    if not len(samples.inputs.x):
        raise ValueError("there is no readable photo to evaluate")
    samples = samples.take(collection.chosen_samples(samples, recognizer))
    matches = prediction.match(recognizer, samples, threshold, progress)
    index: dict[Any, int] = {name: i for i, name in enumerate(recognizer.names)}
    truth, best = (
        np.array([index.get(name, -1) for name in names], int)
        for names in (samples.inputs.labels, matches.best_match)
    )
    named = np.array([label is not None for label in matches.label], bool)
    trained_on = int(collection.repeats(recognizer, samples.values).sum())
    return Evaluation(recognizer, samples.inputs, matches, truth, best, named, trained_on)
