"""A start for a very tall fit: far from the optimum, a sample of the rows shows the way as well."""

import dataclasses

import numpy as np

from jaxface.softmax import curvature, descent, ladder, objective
from jaxface.softmax.space import Features

_THINNING, _STEPS = 8, 6
_LEAST_ROWS_A_WEIGHT = 12  # With fewer, the sample's optimum lies too far from the whole's.
_LEAST_WORK = 5 * 10**6  # in rows x weights. Below it, a step on the sample is not much cheaper.


def find(space: Features, tol: float, max_steps: int, floats: int) -> np.ndarray | None:
    """Returns the parameters after a few steps on the sample, unless those would not pay."""
    problem, survey = space
    (rows, features), classes = problem.rows.shape, len(problem.present)
    count = min(rows // _THINNING, floats // (4 * (features + classes)))
    weights = (1 if classes == 2 else classes) * (features + 1)
    is_tall = _THINNING * count >= _LEAST_ROWS_A_WEIGHT * weights
    if not is_tall or rows * weights < _LEAST_WORK or max_steps < _STEPS:
        return None
    index, counts = curvature.drawn(survey, problem.shares, count)
    targets, shares = problem.targets[..., index], problem.shares[index] * counts
    if (problem.present & (objective.class_totals(targets, classes, shares) == 0)).any():
        return None
    x = problem.rows.like(problem.rows.take(index))
    sample = Features(
        dataclasses.replace(problem, rows=x, targets=targets, shares=shares / shares.sum()),
        survey._replace(sizes=survey.sizes[index], lengths=survey.lengths[index]),
    )
    rungs = ladder.for_shape(count, features, classes, floats=floats // 2, may_sample=True)
    settings = descent.Settings(_STEPS, rungs[:1], may_sample=True)
    first = descent.begin(sample, None, settings)
    last, _ = descent.run(sample, first, shares.dtype.type(tol), settings, is_cold=True)
    return last.parameters if last.here.value < first.here.value else None
