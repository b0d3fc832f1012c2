"""Strangers among grey crops and rows of features, of which no model of strangers exists.

The enrolled people, held out in turn, stand in for strangers. That says nothing of pictures of
another kind, which are told by their outlines. Where too few people can stand in, or a person is
like none of them, a face must also lie within a cautious radius of that person's mean.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxface import model_selection
from jaxface.recognizer import guard, similarity
from jaxface.recognizer.guard import Calibration, HoldOut, Verdict
from jaxface.recognizer.outlines import outlines

_FEWEST_PEOPLE = 5
_PEOPLE_FOLDS = 10
_COPY = 0.98  # the likeness of the outlines of a photo and of its edited copy
# A person's likeness to the nearest other person, as a share of what is usual in the gallery.
_STANDS_APART, _OF_ANOTHER_KIND = 0.75, 0.6
_DOUBT = 0.4  # the relative error of the usual likeness, were it measured on one photo
_OWN_REACH = 1.4  # times the squared distance of a person's own photos from the mean of the rest
# The squared distance from a person's mean to the nearest other mean, as a share of what is usual.
# Pixels are too noisy for this measure, so only descriptors use it.
_TWINS, _ISOLATED = 0.55, 1.35
_FEWEST_PHOTOS_FOR_TWINS = 3


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i", rows, rows)


class CropGuard(guard.Guard):
    def __init__(
        self,
        values: np.ndarray,
        y: np.ndarray,
        rows_at: Callable[[np.ndarray], np.ndarray],  # of the samples with these indices
        cautious_reach: float,
        is_descriptor: bool,
    ) -> None:
        self.values, self.y, self._rows_at, self._reach = values, y, rows_at, cautious_reach
        self._is_descriptor = is_descriptor
        self._members, self._has_images = similarity.members(y), values.ndim == 3

    def of_part(self, kept: np.ndarray, rows: np.ndarray) -> CropGuard:
        def rows_at(index: np.ndarray) -> np.ndarray:
            return rows[np.flatnonzero(kept)[index]]

        part = CropGuard(self.values[kept], self.y[kept], rows_at, self._reach, self._is_descriptor)
        if self._has_images:
            part._outlines = self._outlines[kept]
        return part

    @functools.cached_property
    def _outlines(self) -> np.ndarray:
        return outlines(self.values)

    @functools.cached_property
    def _mirrored_outlines(self) -> np.ndarray:
        return outlines(self.values[:, :, ::-1])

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
        plain, mirrored = self._outlines[own], self._mirrored_outlines[own]
        return np.minimum(*(similarity.first_alike(plain, b, _COPY) for b in (plain, mirrored)))

    def _isolation(self, means: np.ndarray, spread: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns each person's nearest other [K], and the squared distance over what is usual."""
        counts, squares = np.bincount(self.y), _squares(means)
        # The mean of fewer photos strays further by chance.
        squares = squares - spread * (1 / counts - 1 / np.median(counts))
        a, b = np.c_[2 * means, np.ones(len(means))], np.c_[means, -squares]
        nearest, closeness = similarity.nearest(a, b, np.arange(len(means)))
        return nearest, (squares - closeness) / max(np.median(squares - closeness), 1e-30)

    def _radii(
        self, means: np.ndarray, within: list[np.ndarray], apart: list[int], everybody: bool
    ) -> tuple[float | None, ...]:
        usual = np.setdiff1d(np.arange(len(means)), apart)
        usual = usual if len(usual) > 1 else np.arange(len(means))
        # The mean squared distance from one person's photo to another person's mean.
        between = 2 * _squares(means[usual] - means[usual].mean(axis=0)).sum() / (len(usual) - 1)
        radius = self._reach * float(between + np.mean([within[k].mean() for k in usual]))
        radii = [radius if everybody else None] * len(means)
        for k in apart:
            own = np.median(within[k]) * (len(within[k]) / max(len(within[k]) - 1, 1)) ** 2
            radii[k] = min(radius, _OWN_REACH * float(own) or radius)
        return tuple(radii) if everybody or apart else ()

    def inspect(
        self, rows: np.ndarray, names: Sequence[str], rate: float
    ) -> tuple[float | None, ...]:
        if rate == 1:
            return ()
        means = np.array([rows[own].mean(axis=0) for own in self._members])
        within = [
            _squares(rows[own] - mean) for own, mean in zip(self._members, means, strict=True)
        ]
        apart = set()
        if self._has_images and len(names) > 2:
            apart.update(self._people_below(_STANDS_APART, self._nearest_likeness, self.y))
        if self._is_descriptor and len(names) >= _FEWEST_PEOPLE:
            spread = sum(own.sum() for own in within) / max(len(rows) - len(names), 1)
            nearest, isolation = self._isolation(means, spread)
            apart.update(np.flatnonzero(isolation > _ISOLATED).tolist())
            has_enough = np.bincount(self.y) >= _FEWEST_PHOTOS_FOR_TWINS
            for k in np.flatnonzero(
                (isolation < _TWINS) & has_enough & has_enough[nearest]
            ).tolist():
                if k < nearest[k]:
                    guard.warn_of_twins(names[k], names[nearest[k]])
        return self._radii(means, within, sorted(apart), not self._can_estimate(rate))

    def judge(
        self,
        values: np.ndarray,
        rows: np.ndarray,
        best: np.ndarray,
        margins: np.ndarray,
        radii: Sequence[float | None],
    ) -> Verdict:
        is_foreign, is_far = np.zeros((2, len(values)), bool)
        if self._has_images:
            likeness = similarity.nearest(outlines(values), self._mean_outlines)[1]
            is_foreign = likeness <= max(self._usual_likeness, 0) * (
                1 - _DOUBT / len(self.y) ** 0.5
            )
        for k in np.unique(best).tolist() if radii else ():
            if (radius := radii[k]) is not None:
                mean = self._rows_at(self._members[k]).mean(axis=0)
                is_far[best == k] = _squares(rows[best == k] - mean) > radius
        return Verdict(margins, is_foreign, is_far)

    def calibrate(self, hold_out: HoldOut, rate: float, seed: int) -> Calibration:
        scores, caveat, people = np.zeros(0), None, len(self._members)
        if rate < 1 and people >= _FEWEST_PEOPLE:
            masks = model_selection.grouped_folds(
                self.y, self.y, min(_PEOPLE_FOLDS, people), seed=seed
            )
            scores = np.sort(hold_out(masks).scores)[::-1]
        if rate < 1 and not self._can_estimate(rate):
            unit = "photos" if self._has_images else "rows"
            caveat = (
                f"Measuring a false-accept rate of {100 * rate:g}% takes at least {_FEWEST_PEOPLE} "
                f"people and {math.ceil(1 / rate)} {unit}, and this model has {people} people "
                f"and {len(self.y)} {unit}. It uses a cautious threshold instead."
            )
        return Calibration(scores, guard.ranks_as_rates(len(scores)), np.zeros(0), caveat)

    def foreign_people(self, values: np.ndarray, y: np.ndarray) -> list[int]:
        # With fewer people than these, every match is held to a cautious radius anyway.
        if not self._has_images or len(self._members) < _FEWEST_PEOPLE - 1:
            return []
        likeness = similarity.nearest(outlines(values), self._mean_outlines)[1]
        return self._people_below(_OF_ANOTHER_KIND, likeness, y)
