"""The fitted basis, and how eigenpairs become one."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxface._math.arrays import AnyArray, namespace
from jaxface.status import Outcome, Status


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Info(Outcome):
    """How the fit ended. An eager fit mends both faults that a traced one can only report.

    STEP_LIMIT means that the iteration ran out of rounds, and PRECISION_LIMIT that a kept variance
    is too small beside the others to be resolved.
    """


def _converged() -> Info:
    return Info(np.int8(Status.CONVERGED))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Basis:
    """The leading C principal components. A component beyond the data's rank is all zero."""

    mean: AnyArray  # [D]; in NumPy's float64 if float32 cannot hold it, as with timestamps
    components: AnyArray  # [C, D] orthonormal; each one's largest entry is positive
    explained_variance: AnyArray  # [C] descending
    total_variance: AnyArray  # over all features
    whiten: bool = dataclasses.field(default=False, metadata={"static": True})
    info: Info = dataclasses.field(default_factory=_converged)

    @property
    def explained_variance_ratio(self) -> AnyArray:
        total = self.total_variance[..., None]
        return self.explained_variance / namespace(total).where(total > 0, total, 1)


def freedom(rows: AnyArray) -> AnyArray:
    """Returns what divides a scatter. Weights that sum to one or less are shares, not counts."""
    return namespace(rows).maximum(rows - 1, namespace(rows).minimum(rows, 1))


def from_scatter(
    mean: AnyArray, values: AnyArray, vectors: AnyArray, trace: AnyArray, rows: AnyArray
) -> Basis:
    """Turns the scatter matrix's eigenvalues into variances, and fixes the components' signs."""
    xp = namespace(values, vectors)
    count = freedom(rows).astype(values.dtype)
    # Of entries that tie but for rounding the first decides, so that every method agrees.
    size = abs(vectors)
    largest = (size >= (1 - 1e-4) * size.max(axis=1, keepdims=True)).argmax(axis=1)
    signs = xp.sign(xp.take_along_axis(vectors, largest[:, None], axis=1))
    return Basis(mean, signs * (values[:, None] > 0) * vectors, values / count, trace / count)


def truncate(basis: Basis, n_components: int) -> Basis:
    """Returns the basis that a fit with fewer components would give."""
    return dataclasses.replace(
        basis,
        components=basis.components[:n_components],
        explained_variance=basis.explained_variance[:n_components],
    )


def from_sklearn(fitted: Any) -> Basis:
    """Returns the basis of a fitted `sklearn.decomposition.PCA`, or of `estimators.PCA`."""
    if not hasattr(fitted, "explained_variance_ratio_"):
        raise ValueError(f"expected a fitted PCA, not {fitted!r}")
    variances, ratios = np.array(fitted.explained_variance_), fitted.explained_variance_ratio_
    total = np.asarray(variances.sum() / ratios.sum() if ratios.sum() > 0 else 0, variances.dtype)
    components = np.array(fitted.components_)
    return Basis(np.array(fitted.mean_), components, variances, total, bool(fitted.whiten))
