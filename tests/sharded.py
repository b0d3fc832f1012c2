"""Run by test_accelerators.py, on several devices or processes. No size divides evenly."""

import re

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxface import kernels, launch, pca, softmax, svm
from tests.helpers import blobs


def check_svm(mesh):
    x, y, new = blobs([12, 12, 12])
    for rows, kernel in [(x, kernels.RBF()), (300 * x * (np.arange(5) < 1), kernels.Linear())]:
        spread, alone = (svm.fit(rows, y, kernel=kernel, mesh=m) for m in (mesh, None))
        np.testing.assert_allclose(spread.info.dual_objective, alone.info.dual_objective, rtol=1e-5)
        np.testing.assert_allclose(svm.scores(spread, new), svm.scores(alone, new), atol=1e-3)

    def objective(c, mesh):
        return svm.fit(x, y, c=c, kernel=kernels.RBF(), mesh=mesh).info.dual_objective.sum()

    if jax.process_count() == 1:
        expected = (objective(1.05, None) - objective(0.95, None)) / 0.1
        np.testing.assert_allclose(
            jax.jit(jax.grad(objective), static_argnums=1)(1.0, mesh), expected, rtol=1e-2
        )


def check_rows(mesh):
    x, y, _ = blobs([33, 34, 34])
    # JAX shards only evenly, so rows of zero weight make up the number.
    extra = -len(x) % mesh.size
    padded, codes, weights = (
        np.pad(a, [(0, extra)] + [(0, 0)] * (a.ndim - 1)) for a in (x, y, np.ones(101))
    )
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    rows = jax.make_array_from_callback(padded.shape, sharding, lambda index: padded[index])
    fits = [
        (lambda rows: pca.fit(rows, 3, sample_weight=weights).components, pca.fit(x, 3).components),
        (
            lambda rows: softmax.fit(rows, codes, sample_weight=weights).weights,
            softmax.fit(x, y).weights,
        ),
    ]
    for fit, expected in fits:
        np.testing.assert_allclose(fit(rows), expected, atol=1e-3)
        if jax.process_count() == 1:
            program = jax.jit(fit).lower(rows).compile().as_text()
            assert "all-reduce" in program and not re.findall(
                r".*(?:all-gather|all-to-all).*", program
            )


def experiment(run):
    check_svm(run.mesh)
    check_rows(run.mesh)
    if jax.process_count() == 1:  # jax.make_mesh gives explicit axes.
        check_rows(jax.make_mesh((2, 2), ("a", "b")))
    return {"devices": run.mesh.size}


if __name__ == "__main__":
    launch.main(experiment)
