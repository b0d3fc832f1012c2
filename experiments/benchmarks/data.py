"""The benchmarks' inputs. Real ones come from --data_dir; docs/benchmarks.md gives its layout."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxface import io


class Split(NamedTuple):
    x: Any
    y: Any
    x_test: Any
    y_test: Any


@dataclasses.dataclass(frozen=True)
class Source:
    folder: Path | None
    seed: int

    def path(self, name: str) -> Path:
        if self.folder is None:
            raise FileNotFoundError(f"it needs {name} in --data_dir")
        return self.folder / name

    def orl(self, top: int = 1) -> Split:
        return pixels(*io.load_orl().split(5), top)

    def mnist(self) -> Split:
        return pixels(*io.load_mnist(self.path("mnist")))

    def lfw(self) -> io.Dataset:
        return io.read(self.path("lfwcrop.npz"))

    def yale(self) -> io.Dataset:
        return io.read(self.path("mat/YaleB_32x32.mat"), image_shape=(32, 32))

    def libsvm(self, name: str, *, rescale: bool = False) -> Split:
        train, test = (io.read(self.path(f"libsvm/{name}{suffix}")) for suffix in ("", ".t"))
        low, span = train.x.min(axis=0), np.ptp(train.x, axis=0)
        x, x_test = (2 * (part.x - low) / span - 1 if rescale else part.x for part in (train, test))
        return Split(x, train.y, x_test, test.y)

    def blobs(
        self, counts: Any, features: int, spread: float, tests: int = 1000, unit: bool = False
    ) -> Split:
        """Returns Gaussian classes whose centres are `spread` deviations apart in each feature."""
        rng = np.random.default_rng(self.seed)
        centres = spread * rng.standard_normal((len(counts), features), np.float32)
        y, y_test = (
            rng.permutation(np.repeat(np.arange(len(counts)), counts)),
            rng.integers(len(counts), size=tests),
        )
        x, x_test = (
            centres[v] + rng.standard_normal((len(v), features), np.float32) for v in (y, y_test)
        )
        if unit:
            x, x_test = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (x, x_test))
        return Split(x, y, x_test, y_test)

    def tiny(self) -> Split:
        return self.blobs([50] * 3, 4, 1.0, tests=10)

    def skewed(self) -> Split:
        """Returns 13,320 embeddings in 3,951 classes, whose sizes fall as a power of their rank."""
        counts = np.maximum(530 / np.arange(1, 3952) ** 0.76, 1).astype(int)
        counts[: 13_320 - counts.sum()] += 1
        return self.blobs(counts, 512, 1.0, tests=200)

    def noisy_digits(self) -> Split:
        """Returns four of MNIST's confusable classes, in noise that makes most rows support."""
        rng, parts = np.random.default_rng(self.seed), []
        for x, y in zip(*[iter(self.mnist())] * 2, strict=True):
            kept = np.isin(y, [3, 5, 8, 9])
            parts += [x[kept] + rng.standard_normal(x[kept].shape, np.float32) / 2, y[kept]]
        return Split(*parts)


def pixels(train: io.Dataset, test: io.Dataset, top: int = 1) -> Split:
    return Split(
        train.rows / np.float32(255 / top), train.y, test.rows / np.float32(255 / top), test.y
    )


def reduced(split: Split, components: int, *, whiten: bool = False) -> Split:
    """Applies a PCA in NumPy, so that no contestant's process has run JAX before it is timed."""
    mean = split.x.mean(axis=0, dtype=float).astype(np.float32)
    centred = split.x - mean
    if len(centred) > centred.shape[1]:
        axes = np.linalg.eigh((centred.T @ centred).astype(float))[1][:, : -components - 1 : -1]
    else:
        axes = (
            centred.T
            @ np.linalg.eigh((centred @ centred.T).astype(float))[1][:, : -components - 1 : -1]
        )
    axes = (axes / np.linalg.norm(axes, axis=0)).astype(np.float32)
    z, z_test = centred @ axes, (split.x_test - mean) @ axes
    scale = z.std(axis=0) if whiten else 1
    return Split(z / scale, split.y, z_test / scale, split.y_test)


def lfw_components(source: Source) -> Split:
    """Returns all of LFWcrop at 150 whitened components. The test rows are training rows."""
    faces = source.lfw()
    return reduced(pixels(faces, faces.take(slice(None, None, 3))), 150, whiten=True)


def mnist_components(source: Source) -> Split:
    return reduced(source.mnist(), 50)
