"""Strangers among the network's embeddings.

The classifier says who a face is most like. Whether it is like them enough is judged by its cosine
to their mean, which means the same for a person with one photo as for one with a hundred.
"""

from collections.abc import Sequence

import numpy as np

from jaxface.faces import strangers
from jaxface.faces.strangers import SURELY_ONE_PERSON
from jaxface.recognizer import guard, similarity
from jaxface.recognizer.guard import Calibration, HoldOut, Verdict

_OUTSIDERS = 256
_DRAWS = 40_000
_COPY = 0.9  # the cosine of a photo and its edited copy
_SURELY_TWO_PEOPLE = 0.25
_STRANGERS_SPREAD = 0.09  # the standard deviation of two strangers' cosine
_LARGEST_KINSHIP = 0.12


class EmbeddingGuard(guard.Guard):
    fewest_people = 1

    def __init__(self, embeddings: np.ndarray, y: np.ndarray) -> None:
        self.values, self.y = embeddings, y
        self._sums = similarity.class_sums(embeddings, y)
        self._means = similarity.unit(self._sums)

    def of_part(self, kept: np.ndarray, rows: np.ndarray) -> EmbeddingGuard:
        return EmbeddingGuard(self.values[kept], self.y[kept])

    def outsiders(self, rows: np.ndarray) -> np.ndarray:
        return strangers.draw(_OUTSIDERS, seed=0)

    def first_copies(self, own: np.ndarray) -> np.ndarray:
        return similarity.first_alike(self.values[own], self.values[own], _COPY)

    def judge(
        self,
        values: np.ndarray,
        rows: np.ndarray,
        best: np.ndarray,
        margins: np.ndarray,
        radii: Sequence[float | None],
    ) -> Verdict:
        never = np.zeros(len(values), bool)
        return Verdict(np.sum(values * self._means[best], axis=1), never, never)

    def inspect(
        self, rows: np.ndarray, names: Sequence[str], rate: float
    ) -> tuple[float | None, ...]:
        twin, likeness = similarity.nearest(self._means, self._means, np.arange(len(names)))
        for one in np.flatnonzero(likeness > SURELY_ONE_PERSON).tolist():
            if one < twin[one]:
                guard.warn_of_twins(names[one], names[twin[one]])
        return ()

    def calibrate(self, hold_out: HoldOut, rate: float, seed: int) -> Calibration:
        drawn = strangers.draw(_DRAWS, seed=1)
        scores = similarity.nearest(drawn, self._means)[1] + self._kinship(drawn)
        rates = strangers.real_rate(guard.ranks_as_rates(_DRAWS))
        return Calibration(np.sort(scores)[::-1], rates, self._scores_of_new_photos())

    def _kinship(self, drawn: np.ndarray) -> float:
        """Returns how much more alike the enrolled people are than strangers usually are to them.

        An album of one family, age or part of the world meets strangers of the same kind. Each
        person is held out in turn to stand in for those.
        """
        people = len(self._means)
        if people < 2:
            return 0.0
        total = self._means.sum(axis=0)
        typical_photos = self._sums / np.bincount(self.y)[:, None]
        held_out = np.mean(np.sum(typical_photos * (total - self._means), axis=1)) / (people - 1)
        excess = held_out - drawn.mean(axis=0) @ total / people
        noise = _STRANGERS_SPREAD / np.sqrt(people * (people - 1) / 2)
        return float(np.clip(excess - noise, 0, _LARGEST_KINSHIP))

    def _scores_of_new_photos(self) -> np.ndarray:
        """Simulates them. The mean of several photos is nearer to a new one than each photo is."""
        pairs = strangers.population().same_person
        counts = np.quantile(np.bincount(self.y), np.linspace(0.1, 0.9, 5))[:, None]
        return np.minimum(pairs * np.sqrt(counts / (1 + (counts - 1) * pairs.mean())), 1).ravel()

    def doubts(self, names: Sequence[str]) -> dict[int, str]:
        x, y = self.values, self.y
        own = np.sum(x * similarity.unit(self._sums[y] - x), axis=1)
        rival, likeness = similarity.nearest(x, self._means, y)
        has_others = np.bincount(y)[y] > 1
        is_another = (
            has_others & (likeness > SURELY_ONE_PERSON) & (likeness > own + _SURELY_TWO_PEOPLE)
        )
        return {
            i: f"it is more like {names[rival[i]]!r}"
            if is_another[i]
            else f"it is unlike the other photos of {names[y[i]]!r}"
            for i in np.flatnonzero(is_another | has_others & (own < _SURELY_TWO_PEOPLE)).tolist()
        }
