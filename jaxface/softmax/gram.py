"""Coordinates for wide problems, in which each class's weights are a mixture of the rows.

A step then reads the rows' inner products [N, N] twice, where it would read the rows four times,
and `own_rows` looks its products up. The price is precision, since a mixture's terms cancel. So
coordinates are measured from an `Anchor`, which the rows themselves supply. This runs in NumPy.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxface._math import thin
from jaxface._math.linalg import dots, inner, matmul
from jaxface._math.rows import Rows
from jaxface.softmax import curvature, objective, own_rows
from jaxface.softmax.curvature import Point
from jaxface.softmax.ladder import Rung
from jaxface.softmax.objective import Evaluation, Problem
from jaxface.softmax.space import Smoother
from jaxface.softmax.survey import Survey


class Anchor(NamedTuple):
    mixture: np.ndarray  # [K, N]
    logits: np.ndarray  # [K, N] without the bias
    size: np.ndarray  # |W|^2


class Gram(NamedTuple):
    """A `Space` whose parameters are the change in the anchor's mixture, and the bias."""

    problem: Problem  # Its rows are the inner products.
    survey: Survey
    anchor: Anchor

    def at_prior(self) -> tuple[np.ndarray, Evaluation]:
        prior = objective.prior(self.problem)
        return prior, self.evaluate(prior)

    def evaluate(self, parameters: np.ndarray) -> Evaluation:
        """Returns `objective.evaluate` of the weights that these parameters stand for."""
        problem, anchor, moved = self.problem, self.anchor, parameters[:, :-1]
        is_binary = len(moved) == 2

        def terms(products: np.ndarray, *columns: np.ndarray) -> tuple[tuple, np.ndarray]:
            targets, shares, moved, pull, anchored = columns
            logits = objective.logits_of(problem, parameters, products)
            logits += anchored
            growth = inner(moved, logits - parameters[:, -1:] + anchored)
            losses, residuals = objective.cross_entropy(logits, targets, shares)
            mixture = residuals + pull
            slopes = thin.matmul(mixture[0] if is_binary else mixture, products)
            return (slopes, residuals.sum(axis=1), growth), np.vstack([mixture, losses])

        pull = problem.penalty * (anchor.mixture + moved)
        columns = problem.targets, problem.shares, moved, pull, anchor.logits
        (slopes, bias_slopes, growth), outputs = problem.rows.sum(terms, *columns)
        slopes, losses = np.stack([slopes, -slopes]) if is_binary else slopes, outputs[-1]
        gradient, mixture = (objective.joined(a, bias_slopes) for a in (slopes, outputs[:-1]))
        size = anchor.size + growth
        value = inner(problem.shares, losses) + problem.penalty * size / 2
        return Evaluation(value, gradient, losses, size, mixture)

    def size(self, direction: np.ndarray) -> np.ndarray:
        rows, mixture = self.problem.rows, direction[:, :-1]
        return inner(rows.matmul(mixture, rows.take(slice(None))), mixture)

    def blur(self, parameters: np.ndarray, here: Evaluation) -> np.ndarray:
        lengths = self.survey.lengths
        terms = matmul(parameters[:, :-1] ** 2, lengths).max()
        typical = inner(self.problem.shares * here.losses, lengths) / here.value
        return np.finfo(lengths.dtype).eps * np.sqrt(terms * typical)

    def _residuals(self, point: Point) -> np.ndarray:
        """Returns the residuals, or where they are larger, those that would balance the penalty.

        A row that a step pushed too far looks flat, but its part in the mixture shows that it will
        come back. Primal-dual methods weight the rows in this way too.
        """
        balancing = -self.problem.penalty * (self.anchor.mixture + point.parameters[:, :-1])
        residuals = point.here.mixture[:, :-1] + balancing
        signs, steepest = np.sign(residuals), self.problem.shares / 2
        return signs * np.maximum(abs(residuals), np.minimum(signs * balancing, steepest))

    def smoother(self, point: Point, rung: Rung) -> Smoother:
        """Does what `own_rows.inverse_of` does, on the mixture that is the gradient."""
        problem, products = self.problem, self.problem.rows.take(slice(None))
        by_row = curvature.of_residuals(point, self._residuals(point))
        count, totals = len(by_row), by_row.sum(axis=1, keepdims=True) + point.floor
        shares, crossed = own_rows.centres_of(point, by_row)
        offsets = crossed - dots(shares, crossed) / 2

        def products_of(k: np.ndarray, index: np.ndarray, levels: np.ndarray) -> np.ndarray:
            centred = np.stack([products[chosen].take(chosen, axis=1) for chosen in index])
            offset = np.take_along_axis(offsets[k], index, axis=1)
            centred -= offset[:, None]
            centred -= offset[:, :, None]
            centred *= 1 / levels[:, None]
            return centred

        distances, own = self.survey.lengths - 2 * offsets, rung.draws or 0
        index, levels, solve = own_rows.factored(point, own, by_row, distances, products_of)
        where = (np.arange(count)[:, None], index)

        def smoothed(here: Evaluation, gradient: np.ndarray) -> np.ndarray:
            # Here the gradient is each row's product with the usual one.
            mixture, bias = objective.constrain(problem, here.mixture), gradient[:count, -1:]
            along = gradient[:count, :-1] - bias * crossed
            pulls = solve((along[where] - dots(along, shares)) / levels)
            step = mixture[:count, :-1] + (pulls.sum(axis=1, keepdims=True) - bias) * shares
            step[where] -= pulls
            step /= levels
            step = objective.joined(step, bias / totals - dots(step, crossed))
            return objective.constrain(problem, np.vstack([step, -step]) if count == 1 else step)

        return smoothed


def of(problem: Problem, products: Rows) -> Gram:
    """Returns the coordinates of a problem whose rows have these inner products, anchored at 0."""
    lengths = products.take(slice(None)).diagonal().copy()
    zero = np.zeros((len(problem.present), len(lengths)), lengths.dtype)
    # Nothing is known of single features, so the gap is the strict one.
    survey = Survey(zero[0, :1], zero[0, :1], lengths, np.ones(1, lengths.dtype), lengths)
    return Gram(dataclasses.replace(problem, rows=products), survey, Anchor(zero, zero, zero[0, 0]))
