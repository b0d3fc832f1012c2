"""The PCA methods' times, and their agreement with a float64 SVD, as N and D grow."""

import time
from typing import Any

import jax
import numpy as np
from absl import flags

from jaxface import io, launch, pca, plots

SHAPES = flags.DEFINE_list(
    "shapes",
    "250x500,1000x500,4000x500,500x250,500x1000,500x4000,orl",
    "Each NxD of synthetic rows, or orl for its 400 x 10,304 pixels.",
)
COMPONENTS = flags.DEFINE_integer("components", 50, "The size of the PCA.", lower_bound=1)
SLOW = flags.DEFINE_bool("slow", False, "Whether to decompose matrices of order above 4,096 too.")
REPEATS = flags.DEFINE_integer("repeats", 3, "Timed runs after the first.", lower_bound=1)


def matrix(shape: str, seed: int) -> np.ndarray:
    """Returns ORL, or rows whose variances fall as 1 / rank, as those of photos roughly do."""
    if shape == "orl":
        return io.load_orl().rows / np.float32(255)
    rows, features = map(int, shape.split("x"))
    rng, rank = np.random.default_rng(seed), min(rows, features)
    axes = np.linalg.qr(rng.standard_normal((features, rank)))[0]
    return (rng.standard_normal((rows, rank)) / np.sqrt(1 + np.arange(rank)) @ axes.T).astype(
        np.float32
    )


def measure(x: np.ndarray, method: str, singular: np.ndarray, axes: np.ndarray) -> dict[str, float]:
    count, seconds = COMPONENTS.value, []
    for _ in range(1 + REPEATS.value):
        start = time.perf_counter()
        basis = jax.block_until_ready(pca.fit(x, count, method=method))
        seconds.append(time.perf_counter() - start)
    variances, found = singular[:count] ** 2 / (len(x) - 1), np.asarray(basis.components, float)
    return {
        "first_seconds": seconds[0],
        "seconds": float(np.median(seconds[1:])),
        "variance_error": float(np.max(np.abs(basis.explained_variance / variances - 1))),
        "subspace_sine": float(np.linalg.norm(found - found @ axes[:count].T @ axes[:count], 2)),
    }


def experiment(run: launch.Run) -> dict[str, Any]:
    results: list[dict[str, Any]] = []
    for shape in SHAPES.value:
        x = matrix(shape, run.seed)
        _, singular, axes = np.linalg.svd(x - x.mean(axis=0, dtype=float), full_matrices=False)
        orders = {"covariance": x.shape[1], "gram": len(x), "svd": 0, "randomized": 0}
        for method in (name for name, order in orders.items() if SLOW.value or order <= 4096):
            found = measure(x, method, singular, axes)
            results.append({"rows": len(x), "features": x.shape[1], "method": method} | found)
            print(
                f"{shape:>10} {method:11}",
                *(f"{name} {value:.2g} " for name, value in found.items()),
            )
    for axis, other in (("rows", "features"), ("features", "rows")):
        sizes = [row[other] for row in results]
        fixed, lines = max(sizes, key=sizes.count), dict[str, Any]()
        for row in sorted((r for r in results if r[other] == fixed), key=lambda r: r[axis]):
            lines.setdefault(row["method"], []).append((row[axis], row["seconds"]))
        lines = {method: np.transpose(points) for method, points in lines.items()}
        title = f"PCA with {fixed} {other}"
        run.draw(
            f"time_by_{axis}", plots.curves(lines, title, axis.title(), "Seconds, warm", log="xy")
        )
    return {"methods": results}


if __name__ == "__main__":
    launch.main(experiment)
