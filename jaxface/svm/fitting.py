"""The public fits of a multiclass SVM, and of one binary dual."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxface import kernels
from jaxface._host import inputs
from jaxface._math import arrays
from jaxface._math.arrays import namespace
from jaxface.svm import calibration, checks, families, solving, votes
from jaxface.svm._backend import driver
from jaxface.svm._backend.evaluation import evaluate
from jaxface.svm._backend.schedule import Schedule
from jaxface.svm._backend.sorted_rows import Plan, SortedRows, Source
from jaxface.svm.dual.problem import DualSolution
from jaxface.svm.model import Model
from jaxface.svm.solving import LINEAR, TOL, Prepared

_FOLDS = 5


def fit(
    x: Any,
    y: Any,
    *,
    c: Any = 1.0,
    kernel: checks.KernelLike = LINEAR,
    strategy: str = "ovo",
    class_weight: Any = None,
    sample_weight: Any = None,
    tol: Any = TOL,
    max_steps: int | None = None,
    probability: bool = False,
    warm_start: Model | None = None,
    mesh: Mesh | None = None,
    memory_budget: int | None = None,
    schedule: Schedule | None = None,
    progress: bool = False,
) -> Model:
    """Fits a multiclass soft-margin SVM, LIBSVM's C-SVC, choosing solvers by the problem's size.

    It composes with jit, vmap and grad. Under jit or vmap, it stays in the input's precision and
    reports through `model.info`. Otherwise it finishes in float64 what float32 cannot, and warns
    if a problem is still unsolved.

    >>> model = fit([[0.0], [1.0], [4.0], [5.0]], [7, 7, 3, 3])
    >>> model.classes.tolist(), bool(model.info.converged.all())
    ([3, 7], True)

    Args:
        x: Rows [N, D], or kernel values [N, N] with `kernels.Precomputed()`.
        y: Integer labels [N], or their `class_layout` where they would be traced.
        c: The price of a margin violation.
        kernel: One of `kernels`; a JAX function of two rows or of two matrices of rows; or, for an
            eager fit, a NumPy function of two matrices.
        strategy: "ovo" for one problem a pair of classes, "ovr" for one a class.
        class_weight: "balanced", a mapping from label to weight, or [K]. It multiplies `c`.
        sample_weight: [N]. It multiplies `c`; zero takes a row out.
        tol: The KKT gap at which a problem is solved.
        max_steps: A limit on each problem's SMO steps.
        probability: Whether to calibrate for `predict_proba`, which takes five more fits.
        warm_start: A model of the same rows to start from, such as one with a lower `c`.
        mesh: Devices over which to spread the problems.
        memory_budget: Bytes for the Gram matrix, caches and chunks. The default is 1 GiB, or a
            third of an accelerator's memory.
        schedule: Replaces the settings for the default device, the memory budget included.
        progress: Whether an eager fit draws a progress bar on stderr.

    Raises:
        ValueError: If the input is malformed or not finite.
    """
    solves = 1 + probability * _FOLDS
    prepared = solving.prepare(
        x,
        y,
        kernel=kernel,
        strategy=strategy,
        class_weight=class_weight,
        sample_weight=sample_weight,
        solves=solves,
        mesh=mesh,
        memory_budget=memory_budget,
        schedule=schedule,
        traced=inputs.is_traced(c, tol, warm_start),
    )
    with progress_bar(progress, solves) as report:
        options = {"tol": tol, "max_steps": max_steps, "report": report}
        model = solving.solve(prepared, c, warm_start=warm_start, **options)
        return _calibrated(model, prepared, c, options) if probability else model


@contextlib.contextmanager
def progress_bar(wanted: bool, solves: int) -> Iterator[Callable[[float], Any] | None]:
    if not wanted:
        yield None
        return
    import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm.tqdm(total=solves, desc="SVM", bar_format=layout) as bar:
        yield lambda share: bar.update(min(share, solves - bar.n))  # Shares have rounding error.


def _calibrated(model: Model, prepared: Prepared, c: Any, options: dict[str, Any]) -> Model:
    """Fits the model's sigmoids, on folds that deal out the rows in class order."""
    layout, count = prepared.layout, len(prepared.sample_weight)
    fold_of_row = arrays.take(np.arange(count) % _FOLDS, layout.order.argsort())
    # Folds are padded to one length, so that a trace compiles one program for them all.
    places = np.arange(-(-count // _FOLDS) * _FOLDS).reshape(-1, _FOLDS).T
    folds = [(fold_of_row != f, layout.order[places[f] % count]) for f in range(min(_FOLDS, count))]

    def judge(fitted: Model, x: Any, held_out: Any) -> tuple[Any, ...]:
        codes = arrays.take(layout.codes, held_out)
        budget = prepared.rows.plan.schedule.memory_budget
        if fitted.is_one_vs_one:
            values = evaluate(votes.leads, fitted, x, codes, budget=budget)
        else:
            values = evaluate(votes.pairwise, fitted, x, budget=budget)
        weights = arrays.take(prepared.sample_weight, held_out) * arrays.take(fitted.present, codes)
        return (
            values,
            codes,
            weights,
            namespace(fitted.present).broadcast_to(fitted.present, values.shape),
        )

    unbalanced = dataclasses.replace(prepared, is_balanced=False)
    results = solving.cross_validate(unbalanced, folds, [c], judge, warm_start=model, **options)
    xp = namespace(results)
    values, codes, weights, known = map(xp.concatenate, zip(*(r[0] for r in results), strict=True))
    weights = weights * (places[: len(folds)].ravel() < count)
    held_out = calibration.HeldOut(values.T, codes, weights.astype(values.dtype), known.T)
    slope, intercept = calibration.fit_sigmoids(held_out, one_vs_one=model.is_one_vs_one)
    dtype = model.dual_coef.dtype
    return dataclasses.replace(model, slope=slope.astype(dtype), intercept=intercept.astype(dtype))


def solve_dual(
    gram: Any, signs: Any, upper: Any, *, tol: Any = TOL, schedule: Schedule | None = None
) -> DualSolution:
    """Maximises sum(alpha) - alpha'H alpha / 2 with 0 <= alpha <= upper and signs'alpha = 0.

    H is `gram` times the outer product of the signs. It composes with jit, vmap and grad.

    >>> solve_dual([[1.0, -1.0], [-1.0, 1.0]], [1, -1], 10.0).alpha.tolist()
    [0.5, 0.5]

    Args:
        gram: Kernel values [n, n].
        signs: [n], each +1 or -1.
        upper: A scalar or [n]; zero takes a row out.
        tol: The KKT gap at which the problem is solved.
        schedule: Replaces the settings for the default device.

    Returns:
        The solution, with `alpha` [n], `bias` and `info`.
    """
    gram, signs = inputs.as_rows(gram, name="gram"), inputs.as_floats(signs, "signs")
    size, upper = len(gram), inputs.as_floats(upper, "upper")
    if gram.shape != (size, size) or signs.shape != (size,):
        raise ValueError(f"gram {list(gram.shape)} must be square and match signs {signs.shape}")
    if not inputs.is_traced(signs) and not (np.abs(signs := np.asarray(signs)) == 1).all():
        raise ValueError("signs must each be +1 or -1")
    inputs.require_finite(gram, "gram")
    upper = inputs.as_weights(upper.repeat(size) if upper.ndim == 0 else upper, size, "upper")
    tol, schedule = inputs.as_positive(tol, "tol"), schedule or Schedule.default(rows=gram)
    source = Source(gram, np.arange(size, dtype=np.int32), upper, kernels.Precomputed(), False)
    plan = Plan(lambda rows: np.array([rows]), 1, schedule)
    rows = SortedRows.of(source, plan, traced=inputs.is_traced(signs, tol))
    family = families.OneVsRest(rows.sort(upper), rows.sort((signs < 0).astype(np.int32)), 1)
    request = driver.Request(family, tol, checks.step_limit(None))
    table, *rest, _ = driver.solve(rows, request)
    solution = jax.tree.map(lambda leaf: leaf[0], DualSolution(table[:, :size], *rest))
    return solving.checked(solution)
