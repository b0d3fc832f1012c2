"""The rows of one fit, sorted and centred once, and solved for any bounds on alpha.

A plain fit solves once. Calibration and parameter searches solve the same rows many times.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxface import kernels
from jaxface._host import chunks, inputs, precision
from jaxface._host.labels import ClassLayout, weighted_layout
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray
from jaxface._math.linalg import LONG_ROW
from jaxface.svm import batch, eager, margins, problems, storage
from jaxface.svm import gram as grams
from jaxface.svm import model as models
from jaxface.svm.dual import DualSolution
from jaxface.svm.model import Model
from jaxface.svm.schedule import Schedule
from jaxface.svm.storage import Prepared

TOL = 1e-3  # LIBSVM's default
_HARMLESS_MARGIN_ERROR = 2e-3

Starts = Sequence[Any]  # each bucket's beta [B, size]


class _Solved(NamedTuple):
    limit: AnyArray  # sorted
    solutions: list[DualSolution]  # of each bucket
    refined: bool  # whether they are in float64
    starts: Starts


@dataclasses.dataclass
class Training:
    """Checked input, ready to solve once it has a kernel."""

    x: AnyArray
    layout: ClassLayout
    weights: AnyArray  # [N] set the centre and the default gamma
    prices: AnyArray  # [N] each row's bound on alpha at c = 1
    strategy: str
    tol: AnyArray
    schedule: Schedule
    mesh: Mesh | None = None
    report: eager.Report = eager.ignore

    @classmethod
    def of(
        cls,
        x: Any,
        y: Any,
        sample_weight: Any,
        class_weight: Any,
        strategy: str,
        schedule: Schedule,
        tol: Any = TOL,
        mesh: Mesh | None = None,
    ) -> Self:
        """Checks the arguments of `svm.fit`."""
        x, tol = inputs.as_rows(x), inputs.as_positive(tol, "tol")
        inputs.require_finite(x)
        layout, weights, by_class = weighted_layout(y, len(x), sample_weight, class_weight)
        mesh = mesh and inputs.automatic(mesh)
        factor = arrays.take(by_class, layout.codes)
        return cls(
            x, layout, weights * (factor > 0), weights * factor, strategy, tol, schedule, mesh
        )

    def __post_init__(self) -> None:
        if self.strategy not in ("ovo", "ovr"):
            raise ValueError(f"strategy must be 'ovo' or 'ovr', not {self.strategy!r}")
        counts = np.array(self.layout.counts, np.int32)
        if len(self.x) * len(counts) > problems.MAX_COEFFICIENTS:
            raise ValueError(
                f"{len(self.x)} rows times {len(counts)} classes is past the limit of "
                f"{problems.MAX_COEFFICIENTS} dual coefficients; softmax.fit has no such limit"
            )
        self.rows = chunks.round_up(len(self.x) + 1, 8, 256)  # `row_in_place` needs a spare row.
        self.edges = problems.class_edges(counts)
        self.one_vs_rest = self.strategy == "ovr"
        self.plan = (
            problems.plan_one_vs_rest(len(counts), self.rows)
            if self.one_vs_rest
            else problems.plan_one_vs_one(counts)
        )
        self._products: Array | None = None

    def work(self) -> float:
        """Returns the total that one solve reports."""
        return sum(len(b.pairs) * problems.work_of(b.size) for b in self.plan.buckets)

    def limit(self, c: Any) -> AnyArray:
        """Returns each row's bound on alpha [N]."""
        return inputs.as_positive(c, "c") * self.prices

    def use_kernel(self, kernel: Any, *, solves: int = 1, more_kernels: bool = False) -> None:
        """Sets the kernel for about so many `solves`. `more_kernels` reuse its inner products."""
        dtype = arrays.working_dtype(self.x)
        self._kernel = kernels.as_kernel(kernel, self.x.shape[1], dtype)
        if isinstance(kernel, kernels.Precomputed) and self.x.shape[0] != self.x.shape[1]:
            raise ValueError(f"a precomputed kernel must be square, not {list(self.x.shape)}")
        self._job = storage.Job(self.plan, self.rows, self.x.shape[1], self._kernel, self.schedule)
        keep = self._job.keep(dtype, solves, more_kernels)
        self._precise: Prepared | None = None
        self._prepared = storage.prepare(
            *self._sorted(self.x, self.weights, dtype), self._kernel, self._products, keep
        )
        if self._prepared.products is not None:
            self._products = self._prepared.products

    def _sorted_rows(self, values: AnyArray) -> AnyArray:
        """Returns per-row values in class order, padded with zeros."""
        return arrays.pad_rows(arrays.take(values, self.layout.order), self.rows)

    def _sorted(self, x: AnyArray, weights: AnyArray, dtype: np.dtype) -> tuple[AnyArray, AnyArray]:
        order = arrays.pad_rows(self.layout.order, self.rows)  # Padding repeats a real row.
        x = arrays.cast(chunks.take_rows(x, order), dtype)
        is_square = isinstance(self._kernel, kernels.Precomputed)
        return x[:, order] if is_square else x, self._sorted_rows(weights)

    def _data(self, prepared: Prepared, limit: AnyArray) -> problems.Data:
        dtype = prepared.offset.dtype
        limit, tol = limit.astype(dtype), self.tol.astype(dtype)
        return problems.Data(prepared.gram, limit, self.edges, tol, self.one_vs_rest)

    def _precise_data(self, limit: AnyArray) -> problems.Data:
        if self._precise is None:
            x, weights, kernel = jax.device_get((self.x, self.weights, self._kernel))
            dtype = np.dtype(np.float64)
            keep = self._job.keep_for_finisher(dtype)
            self._precise = storage.prepare(*self._sorted(x, weights, dtype), kernel, None, keep)
        return self._data(self._precise, np.asarray(limit))

    def solve(
        self, limit: AnyArray, starts: Starts | None = None, *, last: bool = False
    ) -> tuple[Model, Starts]:
        """Fits a model with 0 <= alpha <= limit [N]. Also returns `starts` for a similar solve.

        The `last` solve frees the Gram matrix before it assembles the model.
        """
        solved = self._solve(limit, starts)
        if last:
            self._prepared = self._prepared._replace(gram=None)  # type: ignore[arg-type]
        return self._model(solved), solved.starts

    def solve_fold(
        self, limit: AnyArray, starts: Starts | None, held_out: AnyArray
    ) -> tuple[Model, Starts, AnyArray]:
        """Does what `solve` does, and returns the rows `held_out` [M] as that model takes them.

        Long rows are replaced by their kernel values, where those are stored already.
        """
        solved, gram = self._solve(limit, starts), self._prepared.gram
        is_long = self._prepared.rows.shape[1] >= LONG_ROW
        if solved.refined or not is_long or not isinstance(gram, grams.Stored):
            return self._model(solved), solved.starts, arrays.take(self.x, held_out)
        origin: AnyArray = np.zeros(self.rows, gram.scale.dtype)
        by_gram = Prepared(origin[:, None][:, :0], origin, kernels.Precomputed(), gram, None)
        sorted_order: AnyArray = np.arange(self.rows, dtype=np.int32)
        model = self._assemble(by_gram, solved)
        model = dataclasses.replace(model, offset=origin, support=sorted_order)
        positions = arrays.take(self.layout.order.argsort(), held_out)
        return model, solved.starts, arrays.take(inputs.as_floats(gram.matrix, "gram"), positions)

    def _solve(self, limit: AnyArray, starts: Starts | None) -> _Solved:
        limit, buckets = self._sorted_rows(limit), self.plan.buckets
        data = self._data(self._prepared, limit)
        starts, refined = starts or [None] * len(buckets), False
        if inputs.is_traced(data, self.layout):
            solutions = [
                batch.solve(data, bucket, start, self.schedule, self.mesh)
                for bucket, start in zip(buckets, starts, strict=True)
            ]
        else:
            precise = functools.partial(self._precise_data, limit)
            solutions, refined = eager.solve(
                data, buckets, starts, self.schedule, self.mesh, precise, self.report
            )
        starts = [arrays.cast(solution.beta, data.limit.dtype) for solution in solutions]
        return _Solved(limit, solutions, refined, starts)

    def _model(self, solved: _Solved) -> Model:
        if solved.refined:
            return self._assemble_refined(solved._replace(limit=np.asarray(solved.limit)))
        model = self._assemble(self._prepared, solved)
        return model if inputs.is_traced(model) else models.compact(model)

    def _assemble(self, prepared: Prepared, solved: _Solved, prefer_weights: bool = False) -> Model:
        limit, solutions = solved.limit, solved.solutions
        counts = np.array(self.layout.counts, np.int32)
        coef, bias, info = models.gather_solutions(
            solutions, self.plan.places, self.edges, self.rows, self.one_vs_rest
        )
        xp: Any = np if isinstance(limit, np.ndarray) else jnp
        positive_before = xp.concatenate([xp.zeros(1, np.int32), xp.cumsum(limit > 0)])
        grouped = not self.one_vs_rest and len(bias) > margins.MOST_DENSE_PAIRS
        model = Model(
            classes=self.layout.classes,
            present=xp.diff(positive_before[self.edges[:-1]]) > 0,
            kernel=prepared.kernel,
            offset=prepared.offset if prepared.rows.size else prepared.offset[: len(self.x)],
            support=arrays.pad_rows(self.layout.order, self.rows, -1),
            support_counts=counts,
            support_vectors=prepared.rows,
            dual_coef=coef,
            bias=bias,
            weights=None,
            slope=None,
            info=info,
            strategy=self.strategy,
            groups=models.size_groups(counts) if grouped else (),
        )
        floats = len(bias) * self.x.shape[1]
        affordable = prefer_weights and 8 * floats <= max(self.schedule.memory_budget, 2**30)
        smaller = floats <= coef.size + prepared.rows.size
        if isinstance(prepared.kernel, kernels.Linear) and (smaller or affordable):
            weights = margins.linear_weights(model, self.schedule.memory_budget)
            model = dataclasses.replace(model, weights=weights)
        return model

    def _assemble_refined(self, solved: _Solved) -> Model:
        """Assembles in float64, then rounds to the working precision if the margins survive it."""
        assert self._precise is not None
        dtype = self._prepared.offset.dtype
        rounding = max(float(np.max(solution.rounding)) for solution in solved.solutions)
        fragile = not rounding * np.finfo(dtype).eps / np.finfo(float).eps < _HARMLESS_MARGIN_ERROR
        with precision.float64_on_host():
            model = models.compact(self._assemble(self._precise, solved, fragile))
            model = jax.device_get(model)
        if fragile and model.weights is None and dtype != np.float64:
            return dataclasses.replace(model, needs_float64=True)
        return inputs.cast_floats(model, dtype)
