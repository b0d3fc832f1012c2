"""What can be checked of GPUs, TPUs and several hosts on one CPU."""

import concurrent.futures
import json
import re
import socket

import jax
import numpy as np
import optax
import pytest

from jaxface import features, kernels, pca, softmax, svm
from jaxface.svm._backend import fused
from jaxface.svm.dual import gram, problem, smo
from tests.helpers import blobs, run_python


def svm_outputs(x, y, **options):
    model = svm.fit(x, y, **options)
    chances = svm.predict_proba(model, x) if options.get("probability") else None
    return svm.predict(model, x), svm.scores(model, x), svm.pairwise_decision(model, x), chances


def pca_outputs(x, y):
    bases = [pca.fit(x, 2, method=method, whiten=True) for method in pca.METHODS[1:]]
    return [pca.inverse_transform(basis, pca.transform(basis, x)) for basis in bases]


def softmax_outputs(x, y):
    models = softmax.fit(x, y), softmax.fit(x, y, optimizer=optax.adam(0.1))
    return [(softmax.predict(model, x), softmax.predict_proba(model, x)) for model in models]


def feature_outputs(x, y):
    images = x.reshape(-1, 16, 16)
    return features.describe(features.fit_patch_filters(images), images), features.fit_fisherfaces(
        x, y
    )


PROGRAMS = {
    "small pairs": (
        lambda x, y: svm_outputs(x, y, kernel=kernels.RBF(), probability=True),
        [3] * 13,
        5,
    ),
    "large one-vs-rest": (lambda x, y: svm_outputs(x, y, strategy="ovr"), [700] * 3, 5),
    "pca": (pca_outputs, [9, 9], 5),
    "softmax": (softmax_outputs, [9, 9], 30),
    "features": (feature_outputs, [9, 9], 256),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_lowers_at_full_precision_and_without_float64(name, as_on_a_gpu):
    as_on_a_gpu()
    function, counts, size = PROGRAMS[name]
    x, y, _ = blobs(counts, size)
    traced = jax.jit(lambda x: function(x, y)).trace(x)
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
        assert products and all("HIGHEST" in line for line in products)
        assert "callback" not in text and not re.search(r"[<x]f64>", text)


def test_fused_kernel_lowers_under_jit_vmap_and_grad():
    x, y, _ = blobs([700] * 3)
    schedule = svm.Schedule(on_cpu=False, memory_budget=2**30, fused=True)

    def objective(c):
        return svm.fit(x, y, c=c, kernel=kernels.RBF(), schedule=schedule).info.dual_objective.sum()

    traced = jax.jit(jax.vmap(jax.grad(objective))).trace(np.ones(2, np.float32))
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_fused_kernel_takes_the_steps_that_xla_does():
    from jax.experimental.pallas import mosaic_gpu

    x, y, _ = blobs([256, 256])
    matrix = gram.from_matrix(kernels.RBF(0.2)(x, x))
    posed = problem.classification(jax.numpy.float32(2 * y - 1), np.full(512, 30, np.float32))
    zero, tol = 0 * posed.linear, jax.numpy.float32(1e-3)
    expected, _, steps = smo.solve(matrix, posed, zero, zero, tol, 32)
    with mosaic_gpu.force_gpu_interpret_mode():
        beta, fused_steps = fused.solve(matrix.matrix, posed, zero, tol, 32)
    assert fused_steps == steps == 32
    np.testing.assert_allclose(beta, expected, atol=1e-3)


def test_with_no_cpu_back_end_float64_still_helps_and_rows_stay_on_their_device():
    run_python("-m", "tests.stand_in")


def test_four_devices_give_the_one_device_answer(tmp_path):
    run_python(
        "-m",
        "tests.sharded",
        f"--output_dir={tmp_path}",
        JAX_NUM_CPU_DEVICES="4",
        JAX_PLATFORMS="cpu",
    )


def test_two_processes_give_the_one_device_answer_and_only_the_first_writes(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def process(number):
        flags = [f"--coordinator={address}", "--num_processes=2", f"--process_id={number}"]
        flags.append(f"--coordinator_bind_address={address}")
        output = f"--output_dir={tmp_path / str(number)}"
        run_python("-m", "tests.sharded", "--distributed", output, *flags, JAX_PLATFORMS="cpu")

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(process, range(2)))
    assert json.loads((tmp_path / "0" / "results.json").read_text())["devices"] == 2
    assert not (tmp_path / "1").exists()
