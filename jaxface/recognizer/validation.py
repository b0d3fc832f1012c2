"""What held-out photos and held-out people say about a recogniser."""

import collections
import dataclasses
import math
import warnings

import numpy as np
import tqdm

from jaxface import model_selection
from jaxface.recognizer.options import Options
from jaxface.recognizer.pipeline import MatchHeldOut

_PHOTO_FOLDS = 5
_PEOPLE_FOLDS = 10
_FEWEST_PEOPLE = 5


@dataclasses.dataclass(frozen=True)
class Validation:
    """Estimates for new photos. Each is None where the data was too small to give it."""

    accuracy: float | None  # of the best match, cross-validated
    threshold: float | None  # a best match that scores no higher is answered "unknown"
    named_rate: float | None  # of held-out photos: the best match was right and passed
    slope: float  # with `intercept`, turns a score into the log odds of a right match
    intercept: float
    caveat: str | None  # why there is no threshold, though one was wanted

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        return _sigmoid(self.slope * scores.astype(float) + self.intercept)


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values / 2)) / 2


def _fit_confidence(right: np.ndarray, wrong: np.ndarray) -> tuple[float, float]:
    """Fits Platt's sigmoid to the scores of right matches, and of wrong ones and strangers."""
    scores = np.concatenate([right, wrong]).astype(float)
    if len(scores) < 2 or not scores.std():
        return 1.0, 0.0
    targets = np.repeat([1 - 1 / (len(right) + 2), 1 / (len(wrong) + 2)], [len(right), len(wrong)])
    design = np.stack([(scores - scores.mean()) / scores.std(), np.ones_like(scores)], axis=1)
    # A weak prior keeps the slope positive when one kind of score is missing.
    prior, parameters = np.array([1.0, 0.0]), np.zeros(2)
    for _ in range(30):
        chances = _sigmoid(design @ parameters)
        gradient = design.T @ (chances - targets) + 0.1 * (parameters - prior)
        hessian = (design.T * chances * (1 - chances)) @ design + 0.1 * np.eye(2)
        parameters -= np.linalg.solve(hessian, gradient)
    slope = parameters[0] / scores.std()
    return float(slope), float(parameters[1] - slope * scores.mean())


def _caveat(people: int, photos: int, rate: float) -> str | None:
    fewest_photos = math.ceil(1 / rate)
    if people >= _FEWEST_PEOPLE and photos >= fewest_photos:
        return None
    return (
        f"too few people or photos to estimate the threshold for strangers ({people} and {photos}; "
        f"it takes {_FEWEST_PEOPLE} and {fewest_photos}), so nobody is answered 'unknown'"
    )


def photo_folds(rows: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Returns training weights [folds, N] for rows in which any repeats are neighbours.

    Repeats share a fold, and nobody's only photo is held out.
    """
    is_new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1) | (y[1:] != y[:-1]))
    count = min(_PHOTO_FOLDS, int(is_new.sum()))
    folds = model_selection.grouped_folds(y, np.cumsum(is_new), count, seed=seed)
    masks = np.where(np.bincount(y, is_new)[y] > 1, folds, 1)
    return masks[~masks.all(axis=1)]


def _warn_of_twins(
    names: tuple[str, ...], counts: np.ndarray, true: np.ndarray, best: np.ndarray
) -> None:
    """Names the people who pass for each other, given strangers who scored as known people do."""
    pairs = collections.Counter(zip(true.tolist(), best.tolist(), strict=True))
    mostly = {(a, b) for (a, b), photos in pairs.items() if 2 * photos > counts[a]}
    for a, b in sorted((a, b) for a, b in mostly if a < b and (b, a) in mostly):
        warnings.warn(
            f"{names[a]!r} and {names[b]!r} look like one person, which makes 'unknown' more "
            "likely for everybody; if they are, put their photos under one name",
            stacklevel=4,
        )


def validate(
    match_held_out: MatchHeldOut,
    rows: np.ndarray,
    y: np.ndarray,
    names: tuple[str, ...],
    options: Options,
    progress: bool,
) -> Validation:
    """Holds out photos in turn for the accuracy, and people in turn to stand in for strangers."""
    rate, counts = options.false_accept_rate or 1.0, np.bincount(y)
    caveat = _caveat(len(counts), len(y), rate) if rate < 1 else None
    masks = list(photo_folds(rows, y, options.seed))
    if rate < 1 and caveat is None:
        groups = min(_PEOPLE_FOLDS, len(counts))
        masks.extend(model_selection.grouped_folds(y, y, groups, seed=options.seed))
    outcomes = [np.zeros((4, 0))]
    for mask in tqdm.tqdm(masks, desc="Validating", unit="fit", delay=1, disable=not progress):
        (best, scores), held_out = match_held_out(mask), mask == 0
        outcomes.append(np.stack([scores, y[held_out], best, np.bincount(y, mask)[y[held_out]]]))
    scores, true, best, photos_seen = np.hstack(outcomes)
    is_right, is_stranger = best == true, photos_seen == 0
    threshold = None
    if is_stranger.any():
        # The conformal rank: a new stranger's photo scores above it with a chance of `rate`.
        strangers = np.sort(scores[is_stranger])
        threshold = float(strangers[math.ceil((len(strangers) + 1) * (1 - rate)) - 1])
    # Eigenfaces and Fisherfaces confuse different people too often to tell.
    if is_stranger.any() and is_right.any() and not options.is_projected:
        passes = is_stranger & (scores > np.quantile(scores[is_right], 0.1))
        _warn_of_twins(names, counts, true[passes].astype(int), best[passes].astype(int))
    named = is_right if threshold is None else is_right & (scores > threshold)
    accuracy, named_rate = (
        float(hits[~is_stranger].mean()) if not is_stranger.all() else None
        for hits in (is_right, named)
    )
    slope, intercept = _fit_confidence(scores[is_right], scores[~is_right])
    return Validation(accuracy, threshold, named_rate, slope, intercept, caveat)
