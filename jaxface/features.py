"""Descriptors of faces, built from PCA.

The patch-filter descriptor is one stage of PCANet (Chan et al. 2015) at two scales, with smooth
overlapping histograms. Each pixel gets an 8-bit code from the signs of the leading principal
components of the patch around it, so the descriptor ignores brightness and contrast.
"""

import dataclasses
import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface import pca
from jaxface._host import chunks, devices, inputs, labels
from jaxface._math import arrays
from jaxface._math.linalg import matmul

_SIDE = 5  # of a patch
_SPACINGS = (1, 2)  # between a patch's pixels, at each scale
_BITS = 8
_CELL = 4  # pixels a side that are counted together
_BLOCK_CELLS = 2  # between the centres of histograms
_REACH = 1.5  # of a histogram's window, in the distances between centres
_AREA = 64 * 64
_SAMPLE_PHOTOS = 64
_FLAT = 1e-2  # A response this small, in grey levels of 0..255, is rounding error.
_CPU_BATCH, _ACCELERATOR_BATCH = 8, 256  # photos described in one call
FISHER_COMPONENTS = 150


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PatchFilters:
    """The learnt part of the descriptor."""

    filters: Array  # [scales, bits, side, side]


def working_shape(shape: tuple[int, int]) -> tuple[int, int]:
    """Returns the (height, width) to describe photos of this shape at: about 64 x 64 pixels.

    >>> working_shape((112, 92))
    (72, 56)
    """
    stretch, step = np.clip(shape[0] / shape[1], 1 / 4, 4) ** 0.5, 2 * _CELL
    return step * round(_AREA**0.5 * stretch / step), step * round(_AREA**0.5 / stretch / step)


def _as_images(images: Any) -> Any:
    images = images if isinstance(images, np.ndarray) else inputs.as_floats(images, "images")
    if images.ndim != 3 or images.shape[1] % _CELL or images.shape[2] % (2 * _CELL):
        raise ValueError(
            f"images must be [N, height, width] with a height in multiples of {_CELL} and a width "
            f"in multiples of {2 * _CELL}, not {list(images.shape)}; see working_shape"
        )
    return images


def fit_patch_filters(images: Any) -> PatchFilters:
    """Learns filters from an even sample of grey images [N, H, W] with levels in 0..255."""
    images = _as_images(images)
    sample = images[np.linspace(0, len(images) - 1, _SAMPLE_PHOTOS).astype(int)].astype(np.float32)

    def filters_at(spacing: int) -> Array:
        pixels = [values.ravel() for values in _patches(sample, spacing, stride=2)]
        patches = arrays.namespace(sample).stack(pixels).T
        basis = pca.fit(patches - patches.mean(axis=1, keepdims=True), _BITS)
        return inputs.as_floats(basis.components, "filters")

    filters = [filters_at(spacing) for spacing in _SPACINGS]
    return PatchFilters(arrays.namespace(filters).stack(filters).reshape(-1, _BITS, _SIDE, _SIDE))


def _patches(images: Any, spacing: int, stride: int = 1) -> list[Any]:
    """Returns, for each pixel of a patch, its values [N, rows, columns] in all whole patches."""
    height, width = (size - (_SIDE - 1) * spacing for size in images.shape[1:])
    offsets = [(i * spacing, j * spacing) for i in range(_SIDE) for j in range(_SIDE)]
    return [images[:, i : i + height : stride, j : j + width : stride] for i, j in offsets]


def _windows(cells: int) -> np.ndarray:
    """Returns triangular weights [histograms, cells] along one axis."""
    count = -(-cells // _BLOCK_CELLS)
    distance = np.abs((np.arange(cells) + 0.5) * count / cells - np.arange(count)[:, None] - 0.5)
    return np.maximum(1 - distance / _REACH, 0).astype(np.float32)


@jax.jit  # All the filters then share one trace.
def _fires(weights: Array, pixels: list[Array]) -> Array:
    """Plain sums become one loop, where a product would need a copy of every patch."""
    return jnp.int32(sum(map(operator.mul, weights, pixels, strict=True)) > _FLAT)


def _describe_halves(filters: Array, spacing: int, images: Array) -> Array:
    """Returns root histograms [N, 2, values] of the left halves, and of the mirrored right ones."""
    count, height, width = images.shape
    margin, half = _SIDE // 2 * spacing, width // 2
    padded = jnp.pad(images, ((0, 0), (margin, margin), (margin, margin)), mode="edge")
    halves = jnp.stack([padded, padded[:, :, ::-1]], axis=1)[..., : half + 2 * margin]
    pixels = _patches(lax.optimization_barrier(lax.collapse(halves, 0, 2)), spacing)
    weights = filters.reshape(_BITS, -1)
    weights -= jnp.mean(weights, axis=1, keepdims=True)
    codes = sum(_fires(one, pixels) << i for i, one in enumerate(weights))
    rows, columns = height // _CELL, half // _CELL
    cell = (np.arange(height)[:, None] // _CELL * columns + np.arange(half) // _CELL).ravel()
    bins = cell.astype(np.int32) * 2**_BITS + jnp.reshape(codes, (2 * count, -1))
    empty = jnp.zeros(rows * columns * 2**_BITS, jnp.float32)
    counts = jax.vmap(lambda bins: empty.at[bins].add(1, mode="promise_in_bounds"))(bins)
    windows = np.kron(_windows(rows), _windows(columns))
    shares = windows / (windows.sum(axis=1, keepdims=True) * _CELL**2)
    histograms = matmul(shares, counts.reshape(2 * count, rows * columns, -1))
    return jnp.sqrt(histograms).reshape(count, 2, -1)


def _halves(filters: PatchFilters, images: Array) -> Array:
    images = images.astype(jnp.float32)
    scales = zip(filters.filters, _SPACINGS, strict=True)
    return jnp.concatenate([_describe_halves(*scale, images) for scale in scales], axis=-1)


def _unit(rows: Array) -> Array:
    return rows * lax.rsqrt(jnp.sum(rows * rows, axis=1, keepdims=True))


@functools.partial(jax.jit, static_argnames="mirror")
def _describe(filters: PatchFilters, images: Array, mirror: bool) -> Array:
    def some(images: Array) -> Array:
        halves = _halves(filters, images)
        return _unit(halves[:, 0] + halves[:, 1] if mirror else lax.collapse(halves, 1))

    return arrays.map_chunks(some, images, _CPU_BATCH if devices.on_cpu() else _ACCELERATOR_BATCH)


def describe(filters: PatchFilters, images: Any, *, mirror: bool = True) -> Array:
    """Returns unit-length descriptors [N, D] of grey images [N, H, W] with levels in 0..255.

    With `mirror`, each photo's descriptor is added to its mirror image's. That serves as well as
    training on mirrored copies, with half the rows and half the values: 16,384 at 64 x 64.
    """
    images = _as_images(images)
    if not isinstance(images, np.ndarray) or inputs.is_traced(filters) or inputs.under_jit():
        return _describe(filters, images, mirror)
    inputs.require_finite(images, "images")
    size = _CPU_BATCH if devices.on_cpu() else _ACCELERATOR_BATCH

    def of_batch(rows: slice) -> Array:  # One size of batch makes one program serve every album.
        return _describe(filters, arrays.pad_rows(images[rows], size), mirror)

    return jax.device_put(chunks.in_pieces(of_batch, len(images), size))


def fit_fisherfaces(
    x: Any, y: Any, components: int | None = None, *, sample_weight: Any = None
) -> pca.Basis:
    """Returns a basis for `pca.transform` in which classes lie far apart beside their own spread.

    It is Fisher's discriminant on the leading `components` (Belhumeur et al. 1997), with the
    spread within classes shrunk toward a sphere so that few photos suffice. Its at most K - 1
    components are not orthonormal.
    """
    x = inputs.as_rows(x)
    layout, weights, _ = labels.weighted_layout(y, len(x), sample_weight, None)
    basis = pca.fit(x, components or min(FISHER_COMPONENTS, *x.shape), sample_weight=weights)
    z = inputs.as_rows(pca.transform(basis, x))
    xp = arrays.namespace(z, weights, layout.codes)
    members = (layout.codes == np.arange(len(layout.counts))[:, None]).astype(z.dtype)
    weighted = members * weights.astype(z.dtype)
    totals = weighted.sum(axis=1)
    means = matmul(weighted, z) / xp.where(totals > 0, totals, 1)[:, None]
    within = z - matmul(members.T, means)
    spread = matmul(within.T * weighted.sum(axis=0), within) / totals.sum()
    ridge = (0.1 * xp.trace(spread) + 1e-3 * xp.asarray(basis.total_variance) + 1e-30) / len(spread)
    values, vectors = xp.linalg.eigh(spread)
    whitening = vectors / xp.sqrt(xp.maximum(values, 0) + ridge)
    count = min(len(means) - 1, len(spread))
    between = pca.fit(matmul(means, whitening), count, sample_weight=totals)
    directions = matmul(xp.asarray(between.components), whitening.T)
    components = matmul(directions, xp.asarray(basis.components))
    return dataclasses.replace(between, mean=basis.mean, components=components)
