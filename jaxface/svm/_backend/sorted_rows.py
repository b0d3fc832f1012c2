"""A fit's rows, sorted and centred once, with their Gram matrix: on the host or on a device."""

import dataclasses
import functools
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh

from jaxface import kernels
from jaxface._host import chunks, inputs
from jaxface._math import arrays, portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import inner_products, matmul
from jaxface.svm._backend import host_kernels, storage
from jaxface.svm._backend.schedule import Schedule
from jaxface.svm.dual import gram as grams
from jaxface.svm.dual.gram import Computed, Gram, Stored

_SAMPLE = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Source:
    """A fit's checked input, from which its rows can be prepared anywhere, in any precision."""

    x: AnyArray  # [N, D]
    order: AnyArray  # [N] in which to sort the rows
    weights: AnyArray  # [N] which set the centre and the default gamma
    kernel: kernels.Kernel
    centres: bool = dataclasses.field(metadata={"static": True})  # if the optimum would not move


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the rows will be used for."""

    sizes: Any  # the number of sorted rows -> the size of each problem [P]
    solves: int
    schedule: Schedule
    mesh: Mesh | None = None


@dataclasses.dataclass(frozen=True)
class SortedRows:
    """R rows: the N sorted ones, and then at least one spare."""

    source: Source
    plan: Plan
    on_host: bool
    kernel: kernels.Kernel  # with gamma filled in
    offset: AnyArray  # [D]
    centred: AnyArray  # [R, D]; [R, 0] for a precomputed kernel
    gram: Gram
    buffer: np.ndarray | None = None  # that holds a Gram matrix stored on the host
    # Returns the same rows about the same offset, in float64 on the host. They are made only once.
    in_float64: Any = None

    def __post_init__(self) -> None:
        if self.in_float64 is None:
            where = self.source, self.plan, self.offset, len(self.centred)
            widen = functools.cache(functools.partial(_in_float64, *where))
            object.__setattr__(self, "in_float64", widen)

    @classmethod
    def of(cls, source: Source, plan: Plan, *, traced: bool = False) -> Self:
        """Prepares on the host if it can. `traced` says that the rest of the fit's input is."""
        traced = traced or inputs.is_traced(source)
        if isinstance(source.kernel, kernels.JaxFunction):  # It may close over tracers of any type.
            traced = traced or inputs.under_jit()
        suits_host = plan.schedule.on_cpu or isinstance(source.kernel, kernels.NumpyFunction)
        if suits_host and plan.mesh is None and not traced:
            source = jax.tree.map(np.asarray, source)
            return cls(source, plan, True, *_on_host(source, plan, arrays.working_dtype(source.x)))
        return cls(source, plan, False, *_on_device(source, plan, traced))

    @property
    def dtype(self) -> np.dtype:
        return self.gram.scale.dtype

    def sort(self, values: AnyArray, fill: Any = 0) -> AnyArray:
        """Returns [R, ...] from a value for each row."""
        return arrays.pad_rows(arrays.take(values, self.source.order), len(self.centred), fill)

    def within(self, memory_budget: int) -> Self:
        """Returns the rows for one of several solves that share the budget."""
        schedule = dataclasses.replace(self.plan.schedule, memory_budget=memory_budget)
        return dataclasses.replace(self, plan=dataclasses.replace(self.plan, schedule=schedule))

    def as_precomputed(self) -> Self:
        """Returns the rows such that their models take kernel values, and so hold no vectors."""
        offset, kernel = np.zeros(len(self.source.x), self.dtype), kernels.Precomputed()
        return dataclasses.replace(self, kernel=kernel, offset=offset, centred=self.centred[:, :0])


def _in_float64(source: Source, plan: Plan, offset: AnyArray, rows: int) -> SortedRows:
    budget = plan.schedule.memory_budget
    budget = budget if plan.schedule.on_cpu else min(budget, chunks.HOST_BUDGET)
    source, plan = jax.tree.map(np.asarray, source), Plan(plan.sizes, 1, Schedule(True, budget))
    return SortedRows(
        source, plan, True, *_on_host(source, plan, np.dtype(float), np.asarray(offset), rows)
    )


def _centre(x: AnyArray, counted: AnyArray) -> AnyArray:
    """Returns a point amid the counted rows. It leaves out far outliers, which would drag it."""
    xp = namespace(x, counted)
    for _ in range(3):
        shares = counted.astype(x.dtype) / counted.sum(dtype=x.dtype)
        centre = matmul(shares, x)
        norms = kernels.squared_norms(x - centre)
        inliers = counted & ~(norms > 4 * xp.where(counted, shares * norms, 0).sum())
        if xp is np and (inliers == counted).all():
            break
        counted = inliers
    return portable.stop_gradient(centre)


def offset_of(x: np.ndarray, weights: Any, dtype: np.dtype, *, widens: bool = True) -> np.ndarray:
    """Returns the centre of a sample. If it `widens`, that is float64 where `dtype` is coarse."""
    is_known = weights is not None and not inputs.is_traced(weights)
    counted = np.flatnonzero(weights) if is_known else np.arange(len(x))
    sample = x[counted[:: -(-len(counted) // _SAMPLE)]].astype(float)
    centre = _centre(sample, np.ones(len(sample), bool))
    rounded = centre.astype(dtype)
    if widens and x.dtype.itemsize > dtype.itemsize:
        spread = np.median(kernels.squared_norms(sample - centre))
        return rounded if kernels.squared_norms(rounded - centre) <= spread else centre
    return rounded


def _offset_on_host(source: Source, dtype: np.dtype, *, widens: bool) -> np.ndarray:
    if not source.centres:
        return np.zeros(source.x.shape[1], dtype)
    return offset_of(source.x, source.weights, dtype, widens=widens)


def _with_gamma(
    kernel: Any, rows: AnyArray, norms: AnyArray, weights: AnyArray, offset: Any
) -> Any:
    if not hasattr(kernel, "gamma"):
        return kernel
    variance = norms[0]  # Only its type matters, unless it is needed.
    if kernel.gamma is None:
        shares = (weights / weights.sum()).astype(rows.dtype)
        mean = matmul(shares, rows)
        within = (matmul(shares, norms) - kernels.squared_norms(mean)) / len(mean)
        variance = (within + (mean + offset).var()).astype(rows.dtype)
    return kernels.with_default_gamma(kernel, variance, rows.shape[1])


def _stores(source: Source, plan: Plan, rows: int, dtype: np.dtype, on_host: bool) -> bool:
    shape, sizes = (rows, source.x.shape[1]), plan.sizes(rows)
    return storage.should_store(
        shape, dtype, source.kernel, sizes, plan.solves, plan.schedule, on_host=on_host
    )


@np.errstate(all="ignore")
def _on_host(source: Source, plan: Plan, dtype: np.dtype, offset: Any = None, rows: int = 0) -> Any:
    x, kernel, rows = source.x, source.kernel, rows or len(source.x) + 1
    order, factor = arrays.pad_rows(source.order, rows, source.order[0]), None
    offset = _offset_on_host(source, dtype, widens=True) if offset is None else offset
    gram: Gram
    if isinstance(kernel, kernels.Precomputed):
        centred = np.empty((rows, 0), dtype)
        gram = grams.from_matrix(np.ascontiguousarray(x, dtype)).take(order)
    else:
        wide = host_kernels.centred(kernel, x, offset, dtype, order)
        centred = wide[:, : x.shape[1]]
        norms, weights = kernels.squared_norms(centred), source.weights[source.order]
        kernel = _with_gamma(kernel, centred, norms, arrays.pad_rows(weights, rows), offset)
        quick = host_kernels.on_host(kernel, wide)
        scale = quick.rounding_scale(centred)
        gram, factor = Computed(quick, wide, norms, scale), _factor(kernel, centred)
    if not _stores(source, plan, rows, dtype, on_host=True):
        return kernel, offset, centred, gram
    buffer, matrix = host_kernels.store(gram)
    return kernel, offset, centred, Stored(matrix, gram.scale, factor), buffer


def _factor(kernel: kernels.Kernel, centred: AnyArray) -> AnyArray | None:
    is_tall = centred.shape[1] < len(centred)
    return centred if is_tall and isinstance(kernel, kernels.Linear) else None


def _on_device(source: Source, plan: Plan, traced: bool) -> Any:
    x, dtype, offset = source.x, arrays.working_dtype(source.x), None
    rows = chunks.round_up(len(x) + 1, 8, 256) if not traced else len(x) + 1
    if isinstance(x, np.ndarray):  # Rows are centred before they are rounded.
        offset = _offset_on_host(source, dtype, widens=not traced)
        x = host_kernels.centred(kernels.Linear(), x, offset, dtype)
    elif plan.mesh is not None and not traced:
        x = jax.device_put(x, jax.NamedSharding(plan.mesh, jax.P()))
    order = arrays.pad_rows(source.order, rows)
    weights = arrays.pad_rows(arrays.take(source.weights, source.order), rows)
    x, store = arrays.take(x, order), _stores(source, plan, rows, dtype, on_host=False)
    if isinstance(source.kernel, kernels.Precomputed):
        matrix = jax.numpy.asarray(arrays.take(x.T, order).T)
        gram = Stored(matrix, portable.stop_gradient(grams.from_matrix(matrix).scale))
        return source.kernel, np.zeros(len(source.x), dtype), matrix[:, :0], gram
    offset = np.zeros(x.shape[1], dtype) if offset is None and not source.centres else offset
    kernel, found, centred, gram = _gram_on_device(x, weights, source.kernel, offset, store)
    return kernel, found if offset is None else offset, centred, gram


@jax.jit(static_argnames="store")
def _gram_on_device(x: Any, weights: Any, kernel: kernels.Kernel, offset: Any, store: bool) -> Any:
    """Takes sorted rows, which are centred already if their `offset` is given."""
    if offset is None:
        offset = _centre(x, weights > 0)
        x = x - offset
    norms = kernels.squared_norms(x)
    kernel = _with_gamma(kernel, x, norms, weights, offset)
    scale = portable.stop_gradient(kernel).rounding_scale(portable.stop_gradient(x))
    gram = Computed(kernel, x, norms, scale)
    if not store:
        return kernel, offset, x, gram
    if isinstance(kernel, kernels.JaxFunction):
        return kernel, offset, x, Stored(gram.dense(), scale)
    matrix = kernel.from_products(inner_products(x), norms[:, None], norms)
    return kernel, offset, x, Stored(matrix, scale, _factor(kernel, x))
