"""Run by test_accelerators.py, on several devices or processes. No size divides evenly."""

import re

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from jaxface import kernels, launch, pca, softmax, svm
from tests.helpers import blobs


def check_svm(mesh):
    x, y, new = blobs([12, 12, 12])
    for rows, kernel in [(x, kernels.RBF()), (300 * x * (np.arange(5) < 1), kernels.Linear())]:
        committed = jax.device_put(rows, jax.devices()[1])
        spread, alone = (
            svm.fit(committed, y, kernel=kernel, mesh=mesh),
            svm.fit(rows, y, kernel=kernel),
        )
        np.testing.assert_allclose(spread.info.dual_objective, alone.info.dual_objective, rtol=1e-5)
        np.testing.assert_allclose(svm.scores(spread, new), svm.scores(alone, new), atol=1e-3)

    def objective(c, mesh):
        return svm.fit(x, y, c=c, kernel=kernels.RBF(), mesh=mesh).info.dual_objective.sum()

    expected = (objective(1.05, None) - objective(0.95, None)) / 0.1
    slope = jax.jit(jax.grad(objective), static_argnums=1)(1.0, mesh)
    np.testing.assert_allclose(slope, expected, rtol=1e-2)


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
        program = jax.jit(fit).lower(rows).compile().as_text()
        assert "all-reduce" in program and not re.search("all-gather|all-to-all", program)


def pipeline(x, y, weights, machine):
    basis = pca.fit(x, 3, sample_weight=weights)
    model = softmax.fit(z := pca.transform(basis, x), y, sample_weight=weights)
    return softmax.predict_proba(model, z), softmax.predict(model, z) == y, svm.predict(machine, x)


def check_own_rows(mesh):
    """Each process holds only its share of the rows, labels and weights."""
    x, y, _ = blobs([30, 30, 40])
    whole, machine = (x, np.int32(y), np.float32(np.arange(100) % 3)), svm.fit(x, y, mesh=mesh)
    by_row = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    own = (np.split(array, jax.process_count())[jax.process_index()] for array in whole)
    parts = (jax.make_array_from_process_local_data(by_row, array) for array in own)
    together = multihost_utils.process_allgather(pipeline(*parts, machine), tiled=True)
    for ours, alone in zip(together, pipeline(*whole, svm.fit(x, y)), strict=True):
        np.testing.assert_allclose(ours, alone, atol=1e-3)


def experiment(run):
    if jax.process_count() == 1:
        check_svm(run.mesh)
        check_rows(jax.make_mesh((2, 2), ("a", "b")))  # Its axes are explicit.
    else:
        check_own_rows(run.mesh)
    return {"devices": run.mesh.size}


if __name__ == "__main__":
    launch.main(experiment)
