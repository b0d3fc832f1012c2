"""Fits a wide problem on the host in `gram`'s coordinates, as far as they can tell."""

import functools
from collections.abc import Sequence

import numpy as np

from jaxface._host import inputs
from jaxface._math import factor, moments
from jaxface.softmax import descent, full_batch, gram, ladder, objective, stopping
from jaxface.softmax.job import Fitted, Job
from jaxface.softmax.model import Info, Parameters
from jaxface.softmax.objective import Problem
from jaxface.status import Status

_MOST_ROWS_A_FEATURE = 1.25
_SAMPLED_ROWS = 32
_MOST_STEPS = 200  # A slower descent needs the features' better preconditioners.
_MOST_ANCHORS = 4
_RIDGE = 1e-5  # Rounding leaves inner products indefinite by less than this share of the diagonal.


def _rungs(job: Job) -> tuple[ladder.Rung, ...]:
    """Returns the preconditioners that fit beside a centred copy of the rows."""
    return ladder.for_gram(len(job.x), job.form.classes, floats=job.floats - 2 * job.x.size)


def _sample(job: Job) -> np.ndarray:
    return job.x[moments.draw(job.weights, _SAMPLED_ROWS)].astype(inputs.exact_float(job.x.dtype))


def pays(job: Job, cs: Sequence[float], has_start: bool) -> bool:
    """Returns whether these coordinates can serve, and are likely to repay their cost."""
    (rows, features), classes = job.x.shape, job.form.classes
    if rows > _MOST_ROWS_A_FEATURE * features or not (rungs := _rungs(job)):
        return False
    if not objective.class_totals(job.targets, classes, job.weights).all():
        return False
    usual = ladder.for_shape(rows, features, classes, floats=job.floats, may_sample=True)
    square = float(job.weights.mean() * _sample(job).var(axis=0).sum())
    saved = sum(
        ladder.descent_cost(usual, c * square) - ladder.descent_cost(rungs, c * square)
        for c in map(float, cs)
        if c < np.inf
    )
    needs_inverse = has_start or len(cs) > 1
    return saved > rows**2 * features + needs_inverse * 3 * rows**3


class Solver:
    """Holds the rows' inner products, which serve for any C."""

    def __init__(self, job: Job) -> None:
        centre = _sample(job).mean(axis=0) * job.form.fit_intercept  # Any offset costs digits.
        self._rows, self._problem = job.posed(job.dtype, centre, aligned=False)
        self._products = self._rows.like(self._rows.inner_products(self._rows.x)).held(aligned=True)
        steps = min(job.max_steps, _MOST_STEPS)
        self._settings = descent.Settings(steps, _rungs(job), may_sample=True, report=job.report)
        self._tol, self.centre = job.dtype.type(job.tol), centre.astype(float)

    def fit(self, c: float, start: Parameters | None) -> Fitted:
        problem, first = self._problem.at(c), None
        if start:
            first = self._as_mixture(full_batch.about_centre(problem, start, self.centre))
        parameters, info = self._minimise(problem, first)
        return *full_batch.about_origin(problem, parameters, self.centre), info

    @functools.cached_property
    def _inverse_root(self) -> np.ndarray:
        precise = self._products.x.astype(float)
        return factor.inverse_root(precise, precise.diagonal() * (1 + _RIDGE), self._rows.matmul)

    def _as_mixture(self, parameters: np.ndarray) -> np.ndarray:
        """Returns the mixture of rows that is nearest to the weights, and the bias."""
        multiply, root = self._rows.matmul, self._inverse_root
        along = multiply(parameters[:, :-1], self._rows.x.T).astype(float)
        mixture = multiply(multiply(along, root.T), root).astype(parameters.dtype)
        return objective.constrain(self._problem, objective.joined(mixture, parameters[:, -1]))

    def _minimise(self, problem: Problem, start: np.ndarray | None) -> tuple[np.ndarray, Info]:
        """Anchors the coordinates again whenever they blur. Only the rows confirm convergence."""
        space, settings = gram.of(problem, self._products), self._settings
        progress, weights = descent.begin(space, start, settings), 0
        for _ in range(_MOST_ANCHORS):
            last, rung = descent.run(space, progress, self._tol, settings, is_cold=start is None)
            moved, bias = last.parameters[:, :-1], last.parameters[:, -1]
            weights = weights + self._rows.matmul(moved, self._rows.x)
            parameters = objective.joined(weights, bias)
            here = objective.evaluate(problem, parameters)
            gap = stopping.duality_gap(problem, space.survey, parameters, here)
            is_refuted = last.status == Status.CONVERGED and not gap <= self._tol
            status = np.int8(Status.PRECISION_LIMIT) if is_refuted else last.status
            if status != Status.PRECISION_LIMIT:
                break
            logits = objective.logits_of(problem, objective.joined(weights, 0 * bias), self._rows.x)
            anchor = gram.Anchor(space.anchor.mixture + moved, logits, here.size)
            space, unmoved = space._replace(anchor=anchor), objective.joined(0 * moved, bias)
            progress = stopping.resumed(last, unmoved, space.evaluate(unmoved))
            settings = settings._replace(rungs=settings.rungs[max(rung, 0) :])
        last.history[last.steps] = here.value
        last = last._replace(here=here, norm=np.maximum(last.norm, gap), status=status)
        return parameters, stopping.info(last)
