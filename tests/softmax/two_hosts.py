"""Run twice by test_devices.py. Each process holds half of the rows, labels and weights."""

import sys

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxface import pca, softmax
from tests.helpers import blobs


def pipeline(x, y, weights):
    basis = pca.fit(x, 3, sample_weight=weights)
    model = softmax.fit(z := pca.transform(basis, x), y, sample_weight=weights)
    return softmax.predict_proba(model, z), softmax.predict(model, z) == y


if __name__ == "__main__":
    address, me = sys.argv[1], int(sys.argv[2])
    jax.distributed.initialize(
        address, 2, me, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    by_row = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("rows",)), jax.P("rows"))
    x, y, _ = blobs([30, 30, 40])
    whole = (x, y.astype(np.int32), np.float32(np.arange(100) % 3))
    parts = (jax.make_array_from_process_local_data(by_row, np.split(a, 2)[me]) for a in whole)
    together = multihost_utils.process_allgather(pipeline(*parts), tiled=True)
    for ours, alone in zip(together, pipeline(*whole), strict=True):
        np.testing.assert_allclose(ours, alone, atol=1e-3)
