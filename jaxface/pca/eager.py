"""Runs PCA in NumPy: on all cores, with nothing to compile, and as precisely as the rows need."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxface._host import inputs, threads
from jaxface._host.rows import HostRows
from jaxface._math import arrays, factor, moments
from jaxface._math.arrays import AnyArray
from jaxface.pca import basis, spectral, subspace
from jaxface.pca.basis import Basis
from jaxface.pca.spectral import Spectrum

_FLOAT64 = np.dtype(np.float64)
_WORK_WORTH_LIMITING_BLAS = 2**14  # in numbers
_WELL_RESOLVED = 1e-8  # of the largest eigenvalue, in float64


class Job(NamedTuple):
    x: AnyArray  # [N, D] of any number type
    weights: AnyArray  # [N]
    components: int
    share: float | None  # of the variance to keep, with at most that many components
    method: str
    key: AnyArray  # of the iteration; for NumPy, a seed
    budget: int


def fit(job: Job) -> Basis:
    """Returns the basis in NumPy arrays. Each attempt is made only if the last one fell short."""
    dtype = inputs.working_float(job.x)
    rank = int(np.count_nonzero(job.weights)) - 1
    with np.errstate(all="ignore"):
        mean, found = _decomposed(job, dtype)
        if not np.isfinite(found.trace):
            inputs.require_finite(job.x)
            raise ValueError(f"the variance of x overflows {dtype}")
        if not found.converged:
            mean, found = _decomposed(_whole(job, "gram"), dtype)
        count = count_for(job.share, found.values, found.trace) if job.share else job.components
        if spectral.is_blurred(found, count, rank):
            mean, found = _precisely(job._replace(components=count), dtype, rank)
        pairs = (found.values[:count], found.vectors[:count], found.trace)
        values, vectors, trace = (arrays.cast(leaf, dtype) for leaf in pairs)
        fitted = basis.from_scatter(mean, values, vectors, trace, job.weights.sum(dtype=float))
        return dataclasses.replace(fitted, mean=_rounded_mean(job, fitted, dtype))


def _precisely(job: Job, tried: np.dtype, rank: int) -> tuple[np.ndarray, Spectrum]:
    """Finds variances that lie far below the largest: in float64, and if need be past its limit."""
    is_few = spectral.is_few(job.components, job.x.shape[1], in_numpy=True)
    is_whole = job.method == "covariance" and not is_few
    if tried != _FLOAT64 and not is_whole:
        mean, found = _decomposed(job, _FLOAT64)
        if found.converged and not spectral.is_blurred(found, job.components, rank):
            return mean, _without_input_noise(job, mean, found)
    mean, found = _decomposed(_whole(job, "svd"), _FLOAT64, refine=True)
    return mean, _without_input_noise(job, mean, found)


def rough_moments(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns a sample's mean and total variance. Correcting for that mean cancels no digits."""
    sample = x[moments.draw(weights, min(len(x) // 16 + 1, 128))]
    offsets = np.subtract(sample, sample[0], dtype=float)
    shift = offsets.mean(axis=0)
    return sample[0] + shift, np.einsum("ij,ij", offsets, offsets) / len(sample) - shift @ shift


def _whole(job: Job, method_if_wide: str) -> Job:
    """Returns the job of finding every component, which takes no iteration."""
    rows, features = job.x.shape
    method = "covariance" if rows >= features else method_if_wide
    return job._replace(components=min(rows, features), method=method)


def _decomposed(job: Job, dtype: np.dtype, refine: bool = False) -> tuple[np.ndarray, Spectrum]:
    """Returns the mean in float64, and the spectrum in `dtype`."""
    x, weights, count, method = job.x, job.weights.astype(dtype), job.components, job.method
    total, exact = weights.sum(dtype=float), np.result_type(inputs.exact_float(x.dtype), dtype)
    centre, variance = rough_moments(x, weights)
    # A mean that is small beside the spread costs no digits if it is corrected for afterwards.
    is_near = method == "covariance" and not refine and centre @ centre < variance
    centre = np.zeros_like(centre, exact) if is_near else centre.astype(exact)
    rows = HostRows(
        x,
        dtype,
        None if is_near else centre,
        min(subspace.width_for(count), x.shape[1]),
        job.budget,
    )

    def start(shape: tuple[int, int]) -> np.ndarray:
        return np.random.default_rng(job.key).random(shape, dtype) - 0.5

    with threads.serial_blas(x.size > _WORK_WORTH_LIMITING_BLAS):
        if method == "covariance":
            sums, scatter = moments.scatter(rows, weights)
            scatter -= np.outer(sums / dtype.type(total), sums)
        else:
            rows = rows.held()
            sums = rows.sum(lambda x, weights: (weights @ x, None), weights)[0]
            rows = _moved(rows, sums / dtype.type(total))
    order = {"covariance": x.shape[1], "gram": len(x), "svd": min(x.shape)}.get(method, 0)
    is_large = order > threads.LARGEST_SERIAL and not (
        method != "svd" and spectral.is_few(count, order, in_numpy=True)
    )
    # LAPACK gains from threads of its own on a large matrix, and ours would only fight them.
    rows = dataclasses.replace(rows, is_threaded=not is_large)
    mean = centre + sums.astype(float) / total
    with threads.serial_blas(x.size > _WORK_WORTH_LIMITING_BLAS and not is_large):
        if method == "covariance" and refine:
            return mean, _refined(dataclasses.replace(rows, centre=mean), weights, scatter)
        if method == "covariance":
            return mean, spectral.by_covariance(rows, scatter, count, start)
        if method == "gram":
            return mean, spectral.by_gram(rows, weights, count, start)
        if method == "svd":
            return mean, spectral.by_svd(rows, weights)
        return mean, spectral.by_subspace(rows, weights, count, start)


def _moved(rows: HostRows, shift: np.ndarray) -> HostRows:
    """Subtracts a shift from rows that are either our own copy, or centred as they are read."""
    if rows.centre is not None:
        return dataclasses.replace(rows, centre=rows.centre + shift)
    rows.for_chunks(lambda chunk: np.subtract(rows.x[chunk], shift, out=rows.x[chunk]))
    return rows


def _refined(rows: HostRows, weights: np.ndarray, scatter: np.ndarray) -> Spectrum:
    """Returns the whole spectrum, with each eigenvalue accurate beside its own size.

    Those that drown in the largest one's rounding are found again from the rows' coordinates along
    their eigenvectors, in which the large ones play no part.
    """
    varies = scatter.diagonal() > 0
    values, vectors = np.zeros(len(scatter)), np.zeros_like(scatter)
    found = slice(varies.sum())
    values[found], vectors[found, varies] = factor.eigh(scatter[varies][:, varies])
    first = np.count_nonzero(values > _WELL_RESOLVED * values[0])
    if 0 < first < found.stop:
        large, small = vectors[:first], vectors[first : found.stop]
        for _ in range(2):  # Each pass removes most of what leaks from the large into the small.
            small -= (
                spectral.scatter_times(rows, weights, small) @ large.T / values[:first]
            ) @ large
        z = rows.sum(lambda x: (None, small @ x.T))[1].T
        z = rows.like(z - moments.weighted_mean(z, weights))
        inner = _refined(z, weights, moments.scatter(z, weights)[1])
        values[first : found.stop], small[:] = inner.values, inner.vectors @ small
    return Spectrum(values, vectors, scatter.trace(), np.float64(0), np.True_)


def _without_input_noise(job: Job, mean: np.ndarray, found: Spectrum) -> Spectrum:
    """Sets to zero the last eigenvalues, if they are no more than the rows' own rounding."""
    rows = HostRows(job.x, _FLOAT64, mean, 1, job.budget)
    spread = moments.squares(rows, job.weights.astype(float))
    given = np.finfo(job.x.dtype).eps if job.x.dtype in (np.float32, np.float64) else 0
    # An outlier's rounding only turns the outlier's own component, so typical rows set the level.
    typical = np.quantile(abs(job.x[moments.draw(job.weights, 31)].astype(float)), 0.5, axis=0)
    error = job.weights.sum() * (given * typical) ** 2 + 1e-29 * spread
    noise = 4 * max(job.x.shape[1] / len(job.x), 1) * (found.vectors**2 @ error)
    order = np.argsort(-found.values, kind="stable")
    is_real = np.maximum.accumulate((found.values > noise)[order][::-1])[::-1]
    return found._replace(values=found.values[order] * is_real, vectors=found.vectors[order])


def count_for(share: float, values: np.ndarray, total: AnyArray) -> int:
    """Returns how many of the descending values make up over this share of their total."""
    kept = np.cumsum(values, dtype=float) / (total or 1)
    return min(int(np.searchsorted(kept, share, side="right")) + 1, len(values))


def _rounded_mean(job: Job, fitted: Basis, dtype: np.dtype) -> np.ndarray:
    """Keeps float64 if the rows are that precise, and rounding would shift their coordinates."""
    rounded = fitted.mean.astype(dtype)
    if inputs.exact_float(job.x.dtype) == dtype:
        return rounded
    shifts = fitted.components @ (fitted.mean - rounded).astype(dtype)
    return rounded if (shifts**2 <= 1e-9 * fitted.explained_variance).all() else fitted.mean
