"""Strangers among grey crops and rows of features, of which no model of strangers exists.

The enrolled people, held out in turn, stand in for strangers. That says nothing of pictures of
another kind, which are told by their outlines. Where too few people can stand in, or a person is
like none of them, a face must also lie within a cautious radius of that person's mean.
"""

import collections
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxface import model_selection
from jaxface.recognizer import guard, similarity
from jaxface.recognizer.guard import Calibration, HeldOut, HoldOut, Verdict
from jaxface.recognizer.outlines import outlines

_FEWEST_PEOPLE = 5
_PEOPLE_FOLDS = 10
_COPY = 0.98  # the likeness of the outlines of a photo and of its edited copy
# A person's likeness to the nearest other person, as a share of what is usual in the gallery.
_STANDS_APART, _OF_ANOTHER_KIND = 0.75, 0.6
_OWN_REACH = 1.2  # times the squared distance of a person's own photos from the mean of the rest
_LEAST_ACCURACY_FOR_TWINS, _FEWEST_PHOTOS_FOR_TWINS = 0.9, 3


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i", rows, rows)


class CropGuard(guard.Guard):
    def __init__(
        self,
        values: np.ndarray,
        y: np.ndarray,
        describe: Callable[[np.ndarray], np.ndarray],
        cautious_reach: float,
        tells_twins: bool,
    ) -> None:
        self.values, self.y, self._describe, self._reach = values, y, describe, cautious_reach
        self._tells_twins = tells_twins
        self._members, self._has_images = similarity.members(y), values.ndim == 3

    def of_part(self, kept: np.ndarray) -> "CropGuard":
        part = CropGuard(self.values[kept], self.y[kept], self._describe, self._reach, False)
        if self._has_images:
            part._outlines = self._outlines[kept]
        return part

    @functools.cached_property
    def _outlines(self) -> np.ndarray:
        return outlines(self.values)

    @functools.cached_property
    def _mean_outlines(self) -> np.ndarray:
        return similarity.unit(similarity.class_sums(self._outlines, self.y))

    @functools.cached_property
    def _usual_likeness(self) -> float:
        """The mean likeness of a photo to some other person."""
        others = self._mean_outlines.sum(axis=0) - self._mean_outlines[self.y]
        return float(np.sum(self._outlines * others)) / len(self.y) / (len(self._members) - 1)

    @functools.cached_property
    def _nearest_likeness(self) -> np.ndarray:
        """Each photo's likeness [N] to the nearest other person."""
        return similarity.nearest(self._outlines, self._mean_outlines, self.y)[1]

    def _people_below(self, share: float, likeness: np.ndarray, y: np.ndarray) -> list[int]:
        least = share * np.median(self._nearest_likeness)
        return [
            k for k, own in enumerate(similarity.members(y)) if np.median(likeness[own]) < least
        ]

    def _can_estimate(self, rate: float) -> bool:
        return len(self._members) >= _FEWEST_PEOPLE and len(self.y) >= math.ceil(1 / rate)

    def first_copies(self, own: np.ndarray) -> np.ndarray:
        if not self._has_images:
            return similarity.first_equal(self.values[own])
        plain, mirrored = self._outlines[own], outlines(self.values[own, :, ::-1])
        return np.minimum(*(similarity.first_alike(plain, b, _COPY) for b in (plain, mirrored)))

    def radii(self, rows: np.ndarray, rate: float) -> tuple[float | None, ...]:
        people, counts = len(self._members), np.bincount(self.y)
        apart = []
        if self._has_images and people > 2:
            apart = self._people_below(_STANDS_APART, self._nearest_likeness, self.y)
        if rate == 1 or (self._can_estimate(rate) and not apart):
            return ()
        means = np.array([rows[own].mean(axis=0) for own in self._members])
        within = [
            _squares(rows[own] - mean) for own, mean in zip(self._members, means, strict=True)
        ]
        usual = np.setdiff1d(np.arange(people), apart)
        usual = usual if len(usual) > 1 else np.arange(people)
        # The mean squared distance from one person's photo to another person's mean.
        between = 2 * _squares(means[usual] - means[usual].mean(axis=0)).sum() / (len(usual) - 1)
        radius = self._reach * float(between + np.mean([within[k].mean() for k in usual]))
        radii = [None if self._can_estimate(rate) else radius] * people
        for k in apart:
            own = np.median(within[k]) * (counts[k] / max(counts[k] - 1, 1)) ** 2
            radii[k] = min(radius, _OWN_REACH * float(own) or radius)
        return tuple(radii)

    def judge(
        self,
        values: np.ndarray,
        best: np.ndarray,
        margins: np.ndarray,
        radii: Sequence[float | None],
    ) -> Verdict:
        is_foreign, is_far = np.zeros((2, len(values)), bool)
        if self._has_images:
            likeness = similarity.nearest(outlines(values), self._mean_outlines)[1]
            is_foreign = likeness <= max(self._usual_likeness, 0)
        for k in np.unique(best).tolist() if radii else ():
            if (radius := radii[k]) is not None:
                mean = self._describe(self.values[self._members[k]]).mean(axis=0)
                is_far[best == k] = _squares(self._describe(values[best == k]) - mean) > radius
        return Verdict(margins, is_foreign, is_far)

    def calibrate(
        self, hold_out: HoldOut, known: HeldOut, names: Sequence[str], rate: float, seed: int
    ) -> Calibration:
        scores, caveat = np.zeros(0), None
        if rate < 1 and len(names) >= _FEWEST_PEOPLE:
            folds = min(_PEOPLE_FOLDS, len(names))
            strangers = hold_out(model_selection.grouped_folds(self.y, self.y, folds, seed=seed))
            if self._tells_twins:
                self._warn_of_twins(strangers, known, names)
            scores = np.sort(strangers.scores)[::-1]
        if rate < 1 and not self._can_estimate(rate):
            caveat = (
                f"Measuring a false-accept rate of {100 * rate:g}% takes at least {_FEWEST_PEOPLE} "
                f"people and {math.ceil(1 / rate)} photos, and this model has {len(names)} people "
                f"and {len(self.y)} photos. It uses a cautious threshold instead."
            )
        return Calibration(scores, guard.ranks_as_rates(len(scores)), np.zeros(0), caveat)

    def _warn_of_twins(self, strangers: HeldOut, known: HeldOut, names: Sequence[str]) -> None:
        """Names two people who pass for each other, where everybody else is well told apart."""
        if not (is_right := known.best == known.truth).any():
            return
        passes = strangers.scores > np.quantile(known.scores[is_right], 0.1)
        passed = zip(strangers.truth[passes].tolist(), strangers.best[passes].tolist(), strict=True)
        needed = np.maximum(np.bincount(self.y) // 2 + 1, _FEWEST_PHOTOS_FOR_TWINS)
        mostly = {pair for pair, n in collections.Counter(passed).items() if n >= needed[pair[0]]}
        twins = sorted((a, b) for a, b in mostly if a < b and (b, a) in mostly)
        others = is_right[~np.isin(known.truth, twins)]
        if len(others) and others.mean() >= _LEAST_ACCURACY_FOR_TWINS:
            for a, b in twins:
                guard.warn_of_twins(names[a], names[b])

    def foreign_people(self, values: np.ndarray, y: np.ndarray) -> list[int]:
        # With fewer people than these, every match is held to a cautious radius anyway.
        if not self._has_images or len(self._members) < _FEWEST_PEOPLE - 1:
            return []
        likeness = similarity.nearest(outlines(values), self._mean_outlines)[1]
        return self._people_below(_OF_ANOTHER_KIND, likeness, y)
