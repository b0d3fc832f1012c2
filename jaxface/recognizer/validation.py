"""What held-out photos and strangers say about a recogniser."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tqdm

from jaxface import model_selection
from jaxface._host import threads
from jaxface.recognizer import similarity
from jaxface.recognizer.guard import Guard, HeldOut, MatchHeldOut
from jaxface.recognizer.options import Options

_PHOTO_FOLDS = 5
_STORED_RATES = 300


@dataclasses.dataclass(frozen=True)
class Validation:
    """Estimates for new photos. Each is None where the data was too small to give it."""

    accuracy: float | None  # of the best match, cross-validated
    threshold: float | None  # a best match that scores no higher is answered "unknown"
    named_rate: float | None  # of held-out photos: the best match was right and passed
    slope: float | None  # with `intercept`, turns a score into the log odds of a right match
    intercept: float | None
    caveat: str | None  # why the false-accept rate could not be estimated
    rates: tuple[float, ...]  # ascending false-accept rates
    thresholds: tuple[float, ...]  # for each of those
    radii: tuple[float | None, ...]  # see `Guard.inspect`

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        if self.slope is None or self.intercept is None:
            return np.full(len(scores), np.nan)
        return _sigmoid(self.slope * scores.astype(float) + self.intercept)

    def threshold_at(self, rate: float) -> float | None:
        """Returns the threshold for the highest known rate within `rate`, or else the strictest."""
        if rate == 1 or not self.rates:
            return None
        return self.thresholds[max(int(np.searchsorted(self.rates, rate * (1 + 1e-9))) - 1, 0)]


def from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept one threshold, and gave a confidence even with no photo to calibrate it."""
    uncalibrated = {"slope": None, "intercept": None} if fields["accuracy"] is None else {}
    caveat = fields["caveat"] and (
        "This model has too few people or photos to measure its false-accept rate. "
        "It uses a cautious threshold instead."
    )
    return fields | uncalibrated | {"caveat": caveat, "rates": (), "thresholds": (), "radii": ()}


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values / 2)) / 2


def _fit_confidence(right: np.ndarray, wrong: np.ndarray) -> tuple[float | None, float | None]:
    """Fits Platt's sigmoid to the scores of right matches, and of wrong ones and strangers."""
    scores = np.concatenate([right, wrong]).astype(float)
    if len(right) < 2 or not scores.std():
        return None, None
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


def photo_folds(guard: Guard, seed: int) -> np.ndarray:
    """Returns training weights [folds, N]. Copies share a fold, and no only photo is held out."""
    y, groups = guard.y, np.arange(len(guard.y))
    for own in similarity.members(y):
        groups[own] = own[guard.first_copies(own)]
    while (groups != groups[groups]).any():
        groups = groups[groups]
    is_first = groups == np.arange(len(y))
    if not (can_spare := np.bincount(y, is_first)[y] > 1).any():
        return np.ones((0, len(y)), np.float32)
    # The folds need two classes; a lone person's photos are dealt out as two people's would be.
    classes = y if y.any() else groups > 0
    count = min(_PHOTO_FOLDS, int(is_first.sum()))
    masks = np.where(can_spare, model_selection.grouped_folds(classes, groups, count, seed=seed), 1)
    return masks[~masks.all(axis=1)]


def _evenly(descending: np.ndarray, count: int) -> np.ndarray:
    """Returns `count` quantiles of some scores, so that they weigh as much as that many others."""
    places = (np.arange(count if len(descending) else 0) + 0.5) / count * len(descending)
    return descending[places.astype(int)]


def validate(
    match_held_out: MatchHeldOut,
    guard: Guard,
    rows: np.ndarray,
    names: Sequence[str],
    options: Options,
    progress: bool,
) -> Validation:
    """Holds out photos in turn for the accuracy, and has the guard estimate strangers' scores."""
    values, y, rate = guard.values, guard.y, options.false_accept_rate or 1.0
    with threads.serial_blas():  # Its idle threads would slow the fits that follow.
        radii, is_refused = guard.inspect(rows, names, rate), [np.zeros(0, bool)]

    def hold_out(masks: np.ndarray, guarded: bool = False) -> HeldOut:
        results = [(np.zeros(0), y[:0], y[:0])]
        for mask in tqdm.tqdm(masks, desc="Validating", unit="fit", delay=1, disable=not progress):
            best, scores = match_held_out(mask)
            if guarded:
                part, out = guard.of_part(mask > 0, rows), mask == 0
                with threads.serial_blas():
                    scores, *faults = part.judge(values[out], rows[out], best, scores, radii)
                is_refused.append(np.any(faults, axis=0) & (rate < 1))
            results.append((scores, y[mask == 0], best))
        return HeldOut(*map(np.concatenate, zip(*results, strict=True)))

    known = hold_out(photo_folds(guard, options.seed), guarded=True)
    expected = guard.calibrate(hold_out, rate, options.seed)
    is_right, count = known.best == known.truth, len(expected.strangers)
    right = np.concatenate([known.scores[is_right], expected.known])
    strangers = _evenly(expected.strangers, len(is_right) + len(expected.known))
    ranks = (
        np.unique(np.geomspace(1, count, _STORED_RATES).round().astype(int)) - 1 if count else []
    )
    estimates = Validation(
        float(is_right.mean()) if len(is_right) else None,
        None,
        None,
        *_fit_confidence(right, np.concatenate([known.scores[~is_right], strangers])),
        expected.caveat,
        tuple(expected.rates[ranks].tolist()),
        tuple(expected.strangers[ranks].tolist()),
        radii,
    )
    threshold = estimates.threshold_at(rate)
    named = is_right & ~np.concatenate(is_refused)
    named &= known.scores > (-np.inf if threshold is None else threshold)
    named_rate = float(named.mean()) if len(named) else None
    return dataclasses.replace(estimates, threshold=threshold, named_rate=named_rate)
