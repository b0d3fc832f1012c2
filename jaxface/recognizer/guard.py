"""The interface of what stands between a best match and a name."""

import abc
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class HeldOut(NamedTuple):
    """How fits to the rest of the gallery matched M of its samples."""

    scores: np.ndarray  # [M]
    truth: np.ndarray  # [M] whose each is
    best: np.ndarray  # [M] the best match


class Verdict(NamedTuple):
    """What a guard says of F best matches."""

    scores: np.ndarray  # [F] to compare with the threshold
    is_foreign: np.ndarray  # [F] whether the picture is unlike any in the gallery
    is_far: np.ndarray  # [F] whether it is beyond the radius of its best match


class Calibration(NamedTuple):
    """The scores to expect."""

    strangers: np.ndarray  # [S] descending
    rates: np.ndarray  # [S] the share of strangers who score above each of those
    known: np.ndarray  # of new photos of known people, where these can be simulated
    caveat: str | None = None  # why the false-accept rate cannot be estimated


# Training weights [N] -> `Pipeline.match` of the rows of zero weight, by a fit to the others.
MatchHeldOut = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
# Training weights [folds, N] -> the results for the samples that each fold holds out.
HoldOut = Callable[[np.ndarray], HeldOut]


class Guard(abc.ABC):
    """Tells the people of a gallery from strangers, and from pictures that are not faces."""

    fewest_people = 2
    values: np.ndarray  # the gallery's samples [N, ...]
    y: np.ndarray  # [N] whose they are

    @abc.abstractmethod
    def of_part(self, kept: np.ndarray, rows: np.ndarray) -> Guard:
        """Returns the guard of a part of the gallery with everybody in it, given all its rows."""

    def outsiders(self, rows: np.ndarray) -> np.ndarray:
        """Returns rows of nobody, for the classifier to learn as one more class."""
        return rows[:0]

    @abc.abstractmethod
    def first_copies(self, own: np.ndarray) -> np.ndarray:
        """Returns, for some of the gallery's samples, the first of them that each is a copy of."""

    @abc.abstractmethod
    def inspect(
        self, rows: np.ndarray, names: Sequence[str], rate: float
    ) -> tuple[float | None, ...]:
        """Warns of two names for one person, and returns each person's radius.

        That is how far a face may be from their mean row, squared. None and () are no limit.
        """

    @abc.abstractmethod
    def judge(
        self,
        values: np.ndarray,
        rows: np.ndarray,
        best: np.ndarray,
        margins: np.ndarray,
        radii: Sequence[float | None],
    ) -> Verdict:
        """Judges the classifier's best matches of some samples, given with their rows."""

    @abc.abstractmethod
    def calibrate(self, hold_out: HoldOut, rate: float, seed: int) -> Calibration:
        """Estimates the scores of strangers."""

    def doubts(self, names: Sequence[str]) -> dict[int, str]:
        """Returns what is suspect about those of the gallery's samples that look mislabelled."""
        return {}

    def foreign_people(self, values: np.ndarray, y: np.ndarray) -> list[int]:
        """Returns the classes of new samples that are of another kind than the gallery's."""
        return []


def warn_of_twins(one: str, other: str) -> None:
    warnings.warn(
        f"{one!r} and {other!r} look like one person; if they are, merge them with jaxface rename",
        stacklevel=2,
    )


def ranks_as_rates(count: int) -> np.ndarray:
    """Returns the chance that a new draw beats each of `count` earlier ones, highest first."""
    return np.arange(1, count + 1) / (count + 1)
