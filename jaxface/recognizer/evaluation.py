"""A recogniser's results on labelled data."""

import dataclasses
from typing import Any

import numpy as np

from jaxface import metrics
from jaxface.io import Dataset
from jaxface.recognizer.recognizer import Matches, Recognizer, predict


def _share(hits: Any) -> float | None:
    return float(np.mean(hits)) if len(hits) else None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The answers beside the truth. People are matched by name; the rest are strangers."""

    recognizer: Recognizer
    data: Dataset
    matches: Matches
    truth: np.ndarray  # [N] indices into the recogniser's names; -1 for a stranger
    best: np.ndarray  # [N] likewise, of the best match
    named: np.ndarray  # [N] whether the answer was a name

    @property
    def confusion(self) -> np.ndarray:
        """Counts [K, K] of true person against best match, without strangers."""
        known = self.truth >= 0
        return metrics.confusion_matrix(
            self.truth[known], self.best[known], len(self.recognizer.names)
        )

    @property
    def mistakes(self) -> np.ndarray:
        """The rows with a wrong best match or a named stranger, the most confident first."""
        wrong = np.flatnonzero(np.where(self.truth >= 0, self.best != self.truth, self.named))
        return wrong[np.argsort(-self.matches.confidence[wrong], kind="stable")]

    def summary(self) -> dict[str, Any]:
        """Returns the figures, ready for JSON. A rate of no photos is None."""
        known, right, confusion = self.truth >= 0, self.best == self.truth, self.confusion
        rates = (
            [None if np.isnan(r) else float(r) for r in rs]
            for rs in metrics.precision_and_recall(confusion)
        )
        people = zip(self.recognizer.names, confusion.sum(axis=1).tolist(), *rates, strict=True)
        return {
            "accuracy": _share(right[known]),
            "known_photos": int(known.sum()),
            "stranger_photos": int((~known).sum()),
            "named_rightly": _share((right & self.named)[known]),
            "named_wrongly": _share((~right & self.named)[known]),
            "false_reject_rate": _share(~self.named[known]),
            "false_accept_rate": _share(self.named[~known]),
            "people": [
                dict(zip(("name", "photos", "precision", "recall"), p, strict=True)) for p in people
            ],
        }


def evaluate(recognizer: Recognizer, data: Dataset, *, progress: bool = False) -> Evaluation:
    """Predicts labelled data."""
    index = {name: i for i, name in enumerate(recognizer.names)}
    truth = np.array([index.get(name, -1) for name in data.labels])
    matches = predict(recognizer, data, progress=progress)
    best = np.array([index[name] for name in matches.best_match])
    return Evaluation(
        recognizer, data, matches, truth, best, np.array([n is not None for n in matches.label])
    )
