"""The public fits: a multiclass SVM, and one binary dual."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxface import kernels, status
from jaxface._host import inputs
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray
from jaxface.svm import batch, calibration, eager, margins, problems
from jaxface.svm import gram as grams
from jaxface.svm.dual import DualSolution
from jaxface.svm.model import Model
from jaxface.svm.schedule import Schedule
from jaxface.svm.training import TOL, Starts, Training

_LINEAR = kernels.Linear()


def fit(
    x: Any,
    y: Any,
    *,
    c: Any = 1.0,
    kernel: kernels.Kernel | Callable[..., Array] = _LINEAR,
    strategy: str = "ovo",
    class_weight: Any = None,
    sample_weight: Any = None,
    tol: Any = TOL,
    probability: bool = False,
    mesh: Mesh | None = None,
    memory_budget: int | None = None,
    schedule: Schedule | None = None,
    progress: bool = False,
) -> Model:
    """Fits a multiclass soft-margin SVM, LIBSVM's C-SVC, choosing solvers by the problem's size.

    It composes with jit, vmap and grad. Traced, it stays in the input's precision and reports
    through `model.info`. Called eagerly, it finishes in float64 what float32 cannot, and warns if
    a problem is still unsolved.

    >>> model = fit([[0.0], [1.0], [4.0], [5.0]], [7, 7, 3, 3])
    >>> model.classes.tolist(), bool(model.info.converged.all())
    ([3, 7], True)

    Args:
        x: Rows [N, D], or kernel values [N, N] with `kernels.Precomputed()`.
        y: Integer labels [N], or their `class_layout` where they would be traced.
        c: The price of a margin violation.
        kernel: One of `kernels`, or a JAX function of two rows or of two matrices of rows.
        strategy: "ovo" for one problem a pair of classes, "ovr" for one a class.
        class_weight: "balanced", a mapping from label to weight, or [K]. It multiplies `c`.
        sample_weight: [N]. It multiplies `c`; zero takes a row out.
        tol: The KKT gap at which a problem is solved.
        probability: Whether to calibrate for `predict_proba`, which takes five more fits.
        mesh: Devices over which to spread the problems.
        memory_budget: Bytes for the Gram matrix, caches and chunks. The default is 1 GiB, or a
            third of an accelerator's memory.
        schedule: Replaces the settings for the default device, the memory budget included.
        progress: Whether an eager fit draws a progress bar on stderr.

    Raises:
        ValueError: If the input is malformed or not finite.
    """
    schedule = schedule or Schedule.default(memory_budget)
    training = Training.of(x, y, sample_weight, class_weight, strategy, schedule, tol, mesh)
    limit = training.limit(c)
    solves = 1 + probability * calibration.FOLDS
    training.use_kernel(kernel, solves=solves)
    with _progress_bar(progress, solves * training.work()) as training.report:
        model, starts = training.solve(limit, last=not probability)
        if probability:
            model = dataclasses.replace(model, slope=_calibrate(training, limit, starts))
    if not inputs.is_traced(model):
        status.check(model)
    return model


@contextlib.contextmanager
def _progress_bar(wanted: bool, total: float) -> Iterator[eager.Report]:
    if not wanted:
        yield eager.ignore
        return
    import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm.tqdm(total=total, desc="SVM", bar_format=layout) as bar:
        yield bar.update


def _calibrate(training: Training, limit: AnyArray, starts: Starts) -> Array:
    """Returns Platt's slope, from folds that deal out the rows in class order."""
    layout, folds, held_out = training.layout, calibration.FOLDS, []
    fold_of_row = arrays.take(np.arange(len(limit)) % folds, layout.order.argsort())
    rows = -(-len(limit) // folds)
    for fold in range(folds):
        index = arrays.pad_rows(layout.order[fold::folds], rows)
        model, _, x = training.solve_fold(limit * (fold_of_row != fold), starts, index)
        codes, weights = arrays.take(layout.codes, index), arrays.take(limit, index)
        chunk = margins.chunk_rows(model, training.schedule.memory_budget)
        lead = calibration.leads(margins.evaluator_of(model), x, codes, chunk)
        real = np.arange(rows) < len(layout.order[fold::folds])
        weights = weights * real * arrays.take(model.present, codes)
        held_out.append((lead, codes, weights, jnp.broadcast_to(model.present, lead.shape)))
    return calibration.fit_slope(*map(jnp.concatenate, zip(*held_out, strict=True)))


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
    if isinstance(signs, np.ndarray) and not (np.abs(signs) == 1).all():
        raise ValueError("signs must each be +1 or -1")
    inputs.require_finite(gram, "gram")
    upper = inputs.as_weights(upper.repeat(size) if upper.ndim == 0 else upper, size, "upper")
    tol, schedule = inputs.as_positive(tol, "tol"), schedule or Schedule.default()
    bucket = problems.plan_one_vs_rest(1, size).buckets[0]

    def data_in(dtype: np.dtype, place: Callable[[Any], Any] = lambda tree: tree) -> problems.Data:
        matrix, limit, gap = (arrays.cast(values, dtype) for values in place((gram, upper, tol)))
        edges = problems.class_edges([size])
        return problems.Data(grams.from_matrix(matrix), limit, edges, gap, True, place(signs) > 0)

    data = data_in(dtype := arrays.working_dtype(gram))
    if inputs.is_traced(data):
        return jax.tree.map(lambda leaf: leaf[0], batch.solve(data, bucket, None, schedule))
    (solution,), _ = eager.solve(
        data, [bucket], [None], schedule, None, lambda: data_in(np.dtype(float), jax.device_get)
    )
    status.check(solution)
    return inputs.cast_floats(jax.tree.map(lambda leaf: leaf[0], solution), dtype)
