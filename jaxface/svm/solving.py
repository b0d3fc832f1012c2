"""A classifier in two steps: prepare its rows and Gram matrix once, then solve them many times.

>>> prepared = prepare([[0.0], [1.0], [4.0], [5.0]], [7, 7, 3, 3])
>>> soft = solve(prepared, c=0.01)
>>> hard = solve(prepared, c=100.0, warm_start=soft)
>>> soft.support.tolist(), hard.support.tolist()
([2, 3, 0, 1], [2, 1])
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxface import kernels, status
from jaxface._host import chunks, inputs, labels, threads
from jaxface._math import arrays, portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import LONG_ROW
from jaxface.svm import checks, families, margins
from jaxface.svm._backend import driver
from jaxface.svm._backend.schedule import Schedule
from jaxface.svm._backend.sorted_rows import Plan, SortedRows, Source
from jaxface.svm.dual.gram import Stored
from jaxface.svm.model import Model

TOL = 1e-3  # LIBSVM's default
LINEAR = kernels.Linear()

_MAX_COEFFICIENTS = 2**30  # Rows times classes; they are addressed with 32-bit integers.


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A classifier's checked rows, sorted and centred, with their Gram matrix. It never changes."""

    rows: SortedRows
    layout: labels.ClassLayout
    sample_weight: AnyArray  # [N]
    class_weight: AnyArray  # [K]
    is_balanced: bool  # so that each fold has class weights of its own
    strategy: str


def prepare(
    x: Any,
    y: Any,
    *,
    kernel: checks.KernelLike = LINEAR,
    strategy: str = "ovo",
    class_weight: Any = None,
    sample_weight: Any = None,
    solves: int = 10,
    mesh: Mesh | None = None,
    memory_budget: int | None = None,
    schedule: Schedule | None = None,
    traced: bool = False,
) -> Prepared:
    """Does the part of `fit` that every C and every fold can share, the default gamma included.

    `solves` is about how many will follow, which decides whether storing the Gram matrix pays.
    `traced` says that their arguments will be traced. The others are as in `fit`.
    """
    x, kernel = checks.rows_and_kernel(x, kernel)
    layout, weights, by_class = labels.weighted_layout(y, len(x), sample_weight, class_weight)
    if strategy not in ("ovo", "ovr"):
        raise ValueError(f"strategy must be 'ovo' or 'ovr', not {strategy!r}")
    if len(x) * len(layout.counts) > _MAX_COEFFICIENTS:
        raise ValueError(
            f"{len(x)} rows times {len(layout.counts)} classes is past the limit of "
            f"{_MAX_COEFFICIENTS} dual coefficients; softmax.fit has no such limit"
        )
    counted = weights * (arrays.take(by_class, layout.codes) > 0)
    schedule = schedule or Schedule.default(memory_budget, rows=x)

    def sizes(rows: int) -> np.ndarray:
        return _family(layout, strategy, np.empty(rows), None).sizes()

    source = Source(x, layout.order, counted, kernel, kernel.allows_centring)
    plan = Plan(sizes, solves, schedule, mesh and inputs.automatic(mesh))
    rows = SortedRows.of(source, plan, traced=traced)
    return Prepared(rows, layout, weights, by_class, isinstance(class_weight, str), strategy)


def _family(layout: labels.ClassLayout, strategy: str, limit: Any, codes: Any) -> families.Family:
    if strategy == "ovo":
        return families.OneVsOne(limit, layout.counts)
    return families.OneVsRest(limit, codes, len(layout.counts))


def _classifier(
    counts: tuple[int, ...], strategy: str, classes: Any, present: Any, fields: Any, kept: Any
) -> Model:
    stored = np.array(counts, np.int32)
    if kept is not None:
        ends = kept.searchsorted(np.array([0, *counts]).cumsum()).astype(np.int32)
        stored = ends[1:] - ends[:-1]
    groups = margins.size_groups(stored) if strategy == "ovo" else ()
    own = {"classes": classes, "present": present, "support_counts": stored, "groups": groups}
    return Model(**fields, **own, strategy=strategy)


def _start(prepared: Prepared, family: families.Family, model: Model) -> AnyArray:
    """Returns a model's coefficients as a table over the sorted rows."""
    order, shape = prepared.layout.order, (family.table_lines(), len(family.limit))
    fits = isinstance(model, Model) and model.strategy == prepared.strategy
    if not (fits and model.dual_coef.shape[:-1] == shape[:1]) or (
        not inputs.is_traced(model.support) and np.max(model.support, initial=0) >= len(order)
    ):
        raise ValueError("warm_start must be a model of these rows, with this strategy")
    xp = namespace(model.support, model.dual_coef, order)
    places = xp.append(xp.argsort(order), shape[1] - 1)[model.support]  # Padding is the spare row.
    coef = portable.stop_gradient(model.dual_coef)
    return portable.put(xp.zeros(shape, coef.dtype), (slice(None), places), coef)


def solve(
    prepared: Prepared,
    c: Any = 1.0,
    *,
    fold: Any = None,
    tol: Any = TOL,
    max_steps: int | None = None,
    warm_start: Model | None = None,
    report: Callable[[float], Any] | None = None,
) -> Model:
    """Does the rest of `fit`.

    `fold` [N] multiplies the sample weights, so that zero holds a row out. An eager solve tells
    `report` each share of its work as it is done. The other arguments are as in `fit`.
    """
    rows, layout, weights = prepared.rows, prepared.layout, prepared.sample_weight
    by_class = prepared.class_weight
    if fold is not None:
        weights = weights * inputs.as_weights(fold, len(weights), "fold")
        if prepared.is_balanced:
            by_class = labels.weighted_layout(layout, len(weights), weights, "balanced")[2]
    limit = rows.sort(inputs.as_positive(c, "c") * weights * arrays.take(by_class, layout.codes))
    codes = rows.sort(layout.codes, -1) if prepared.strategy == "ovr" else None
    family = _family(layout, prepared.strategy, limit, codes)
    start = None if warm_start is None else _start(prepared, family, warm_start)
    request = driver.Request(
        family, inputs.as_positive(tol, "tol"), checks.step_limit(max_steps), start
    )
    ends = np.array([0, *layout.counts]).cumsum()
    weighted_before = ((is_weighted := limit > 0).cumsum() - is_weighted)[ends]
    present = weighted_before[1:] > weighted_before[:-1]
    build = functools.partial(_classifier, layout.counts, prepared.strategy)
    model = driver.fit(rows, request, jax.tree_util.Partial(build, layout.classes, present), report)
    return checked(model)


def checked(model: Any) -> Any:
    """Raises or warns about a fit's status, wherever that is known."""
    if (info := inputs.concrete(model.info)) is not None and np.asarray(info.status).any():
        status.check(dataclasses.replace(model, info=info))
    return model


def solve_fold(
    prepared: Prepared, fold: Any, c: Any = 1.0, *, held_out: Any = None, **options: Any
) -> tuple[Model, AnyArray]:
    """Returns `solve`'s model of a fold, and the rows `held_out` in the form that the model takes.

    They are by default the rows where `fold` is zero. If rows are long and their Gram matrix is
    stored, the model has a precomputed kernel, and takes their kernel values.
    """
    rows, order = prepared.rows, prepared.layout.order
    held_out = np.flatnonzero(np.asarray(fold) == 0) if held_out is None else held_out
    if not (rows.on_host and rows.centred.shape[1] >= LONG_ROW and isinstance(rows.gram, Stored)):
        return solve(prepared, c, fold=fold, **options), arrays.take(rows.source.x, held_out)
    light = dataclasses.replace(prepared, rows=rows.as_precomputed())
    model = solve(light, c, fold=fold, **options)
    if not isinstance(model.kernel, kernels.Precomputed):  # Float64 had to help.
        return model, rows.source.x[held_out]
    places = np.argsort(order)
    return model, rows.gram.matrix[places[held_out]].take(places, axis=1)


def cross_validate(
    prepared: Prepared,
    folds: Sequence[tuple[AnyArray, AnyArray]],
    cs: Sequence[Any],
    judge: Callable[[Model, AnyArray, AnyArray], Any],
    *,
    warm_start: Model | None = None,
    **options: Any,
) -> list[list[Any]]:
    """Returns `judge(model, its held-out rows, their numbers)` for each fold and each C.

    Each fold is its weights [N] and the numbers of the rows that it holds out. Its fits run in
    the order of `cs`, each starting from the last. On the host, the folds run side by side.
    """
    rows, schedule = prepared.rows, prepared.rows.plan.schedule
    together = threads.running(len(folds), 2**25, schedule.memory_budget) if rows.on_host else 1
    prepared = dataclasses.replace(prepared, rows=rows.within(schedule.memory_budget // together))

    def run(fold: tuple[AnyArray, AnyArray]) -> list[Any]:
        model: Any = warm_start
        results, (weights, held_out) = [], fold
        for number, c in enumerate(cs):
            if not (number and _is_below_bounds(prepared, model, weights, cs[number - 1], c)):
                own: Any = {"held_out": held_out, "warm_start": model}
                model, x = solve_fold(prepared, weights, c, **own, **options)
            results.append(judge(model, x, held_out))
        return results

    return chunks.in_rounds(run, folds, together)


def _is_below_bounds(prepared: Prepared, model: Model, fold: AnyArray, *cs: Any) -> bool:
    """Returns whether a fold's model is known to touch no upper bound, and so suits all `cs`."""
    if prepared.is_balanced or namespace(model.dual_coef, fold, cs) is not np:
        return False
    weights = prepared.sample_weight * fold * prepared.class_weight[prepared.layout.codes]
    least_bound = min(cs) * weights[weights > 0].min()
    return model.info.converged.all() and abs(model.dual_coef).max(initial=0) < 0.999 * least_bound
