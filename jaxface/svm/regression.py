"""Epsilon-SVR and one-class SVMs, which are other duals for the classifier's solvers."""

import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxface import kernels
from jaxface._host import inputs
from jaxface._math import arrays, portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface.svm import checks, families, solving
from jaxface.svm._backend import driver
from jaxface.svm._backend.schedule import Schedule
from jaxface.svm._backend.sorted_rows import Plan, SortedRows, Source
from jaxface.svm.fitting import progress_bar
from jaxface.svm.model import OneClass, Regressor
from jaxface.svm.solving import LINEAR, TOL

_RBF = kernels.RBF()


def _number(value: Any, name: str, rule: str, obeys: Any) -> AnyArray:
    value = inputs.as_floats(value, name)
    if value.ndim != 0 or not (inputs.is_traced(value) or obeys(float(value))):
        raise ValueError(f"{name} must be one number {rule}, not {value}")
    return value


def _regressor(has_target_axis: bool, centres: AnyArray, fields: Any, kept: Any) -> Regressor:
    table, bias = fields["dual_coef"], fields["centred_bias"]
    is_wide = centres.dtype != arrays.working_dtype(centres)
    bias = (np.asarray(bias) if is_wide else bias) + centres
    fields = fields | {"dual_coef": table[0::2] + table[1::2], "centred_bias": bias}
    return Regressor(**fields, has_target_axis=has_target_axis)


def fit_regression(
    x: Any,
    y: Any,
    *,
    c: Any = 1.0,
    epsilon: Any = 0.1,
    kernel: checks.KernelLike = LINEAR,
    sample_weight: Any = None,
    tol: Any = TOL,
    max_steps: int | None = None,
    mesh: Mesh | None = None,
    memory_budget: int | None = None,
    schedule: Schedule | None = None,
    progress: bool = False,
) -> Regressor:
    """Fits LIBSVM's epsilon-SVR to each target, on one Gram matrix. `predict` gives its values.

    It composes with jit, vmap and grad, in the targets too.

    >>> model = fit_regression([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], c=10.0, epsilon=0.0)
    >>> model.weights.round(2).tolist(), model.bias.round(2).tolist()
    ([[2.0]], [1.0])

    Args:
        x: Rows [N, D], or kernel values [N, N] with `kernels.Precomputed()`.
        y: Targets [N], or [N, T].
        c: The price of each unit of error beyond `epsilon`.
        epsilon: Errors up to this size cost nothing.
        kernel, sample_weight, tol, max_steps, mesh, memory_budget, schedule, progress: As in `fit`.
    """
    (x, kernel), y = checks.rows_and_kernel(x, kernel), inputs.as_floats(y, "y")
    if y.ndim not in (1, 2) or len(y) != len(x) or y.size == 0:
        raise ValueError(
            f"y must have the shape [{len(x)}] or [{len(x)}, targets], not {list(y.shape)}"
        )
    inputs.require_finite(y, "y")
    weights, targets = inputs.as_weights(sample_weight, len(x)), y.reshape(len(y), -1)
    c, tol = inputs.as_positive(c, "c"), inputs.as_positive(tol, "tol")
    epsilon = _number(epsilon, "epsilon", "of at least 0", lambda value: 0 <= value < np.inf)
    source = Source(x, np.arange(len(x), dtype=np.int32), weights, kernel, kernel.allows_centring)
    schedule = schedule or Schedule.default(memory_budget, rows=x)
    plan = Plan(
        lambda n: np.full(targets.shape[1], 2 * n), 1, schedule, mesh and inputs.automatic(mesh)
    )
    rows = SortedRows.of(source, plan, traced=inputs.is_traced(y, c, epsilon, tol))
    is_eager = rows.on_host or not inputs.is_traced(rows.gram, y, c, epsilon, tol, weights)
    centres, spreads = _centres_and_spreads(targets, weights, rows.dtype, is_eager)
    family = families.Regression(rows.sort(c * weights), rows.sort(targets - centres).T, epsilon)
    request = driver.Request(family, tol, checks.step_limit(max_steps), unit=spreads)
    build = jax.tree_util.Partial(functools.partial(_regressor, y.ndim == 2), centres)
    with progress_bar(progress, 1) as report:
        return solving.checked(driver.fit(rows, request, build, report))


def _centres_and_spreads(
    targets: AnyArray, weights: AnyArray, dtype: np.dtype, is_eager: bool
) -> Any:
    """Returns [T] each. Targets are centred before rounding, as rows are."""
    is_usable = inputs.is_traced(targets) or not inputs.is_traced(weights)
    weights = weights > 0 if is_usable else np.ones(len(targets), bool)
    xp, targets = namespace(targets, weights), portable.stop_gradient(targets)

    def median(values: AnyArray) -> AnyArray:
        return xp.sort(xp.where(weights[:, None], values, np.inf), axis=0)[(weights.sum() - 1) // 2]

    centres = median(targets)
    deviations, rounded = (
        xp.where(weights[:, None], abs(targets - centres), 0),
        centres.astype(dtype),
    )
    # The median deviation is zero if most targets are equal.
    spreads = xp.where((typical := median(deviations)) > 0, typical, deviations.mean(axis=0))
    if is_eager and ((np.spacing(abs(rounded)) > 1e-4 * spreads) & (spreads > 0)).any():
        return np.asarray(centres, float), np.maximum(spreads, 1)
    return rounded, xp.maximum(spreads, 1)


def _one_class(fields: Any, kept: Any) -> OneClass:
    return OneClass(**fields)


def fit_one_class(
    x: Any,
    *,
    nu: Any = 0.5,
    kernel: checks.KernelLike = _RBF,
    sample_weight: Any = None,
    tol: Any = TOL,
    max_steps: int | None = None,
    memory_budget: int | None = None,
    schedule: Schedule | None = None,
    progress: bool = False,
) -> OneClass:
    """Fits LIBSVM's one-class SVM. `scores` gives its margins, and `predict` their signs.

    It composes with jit, vmap and grad.

    Args:
        x: Rows [N, D], or kernel values [N, N] with `kernels.Precomputed()`.
        nu: In (0, 1]. At most this share of the rows' weight is left outside.
        kernel, sample_weight, tol, max_steps, memory_budget, schedule, progress: As in `fit`.
    """
    x, kernel = checks.rows_and_kernel(x, kernel)
    weights, tol = inputs.as_weights(sample_weight, len(x)), inputs.as_positive(tol, "tol")
    nu = _number(nu, "nu", "above 0 and at most 1", lambda value: 0 < value <= 1)
    # The coefficients do not sum to zero, so a linear kernel's origin matters.
    order, centres = np.arange(len(x), dtype=np.int32), isinstance(kernel, kernels.RBF)
    plan = Plan(
        lambda rows: np.array([rows]), 1, schedule or Schedule.default(memory_budget, rows=x)
    )
    source = Source(x, order, weights, kernel, centres)
    rows = SortedRows.of(source, plan, traced=inputs.is_traced(nu, tol))
    limit = rows.sort(weights)
    start = _outermost(rows, *portable.stop_gradient((limit, nu * limit.sum())))
    unit = namespace(limit, nu).maximum(nu * limit.sum() / 100, 1)
    request = driver.Request(
        families.Novelty(limit, nu), tol, checks.step_limit(max_steps), start, unit
    )
    with progress_bar(progress, 1) as report:
        return solving.checked(driver.fit(rows, request, jax.tree_util.Partial(_one_class), report))


def _outermost(rows: SortedRows, limit: AnyArray, total: AnyArray) -> AnyArray:
    """Returns a feasible table [1, R] that puts the total on the rows least like a sample."""
    gram = portable.stop_gradient(rows.gram)
    xp, sample = namespace(gram, limit, total), np.arange(0, len(limit), len(limit) // 64 + 1)
    with np.errstate(all="ignore"):
        order = xp.argsort(gram.product(limit[sample].astype(rows.dtype), sample))
    limit = xp.asarray(limit)[order]
    filled = xp.clip(total - (limit.cumsum() - limit), 0, limit)
    return arrays.take(filled, xp.argsort(order))[None]
