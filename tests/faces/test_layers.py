"""Each layer, as it is read from a small made-up graph, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from jaxface.faces import conversion, layers

RNG = np.random.default_rng(0)
X = RNG.standard_normal((6, 8, 4), np.float32)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def normalisation(size):
    return "BatchNormalization", [*normal(3, size), normal(size) ** 2 + 0.1], {"epsilon": 1e-3}


def convolution(shape, group=1, stride=1):
    window = {"group": group, "strides": [stride] * 2, "pads": [shape[2] // 2] * 4}
    return "Conv", [normal(*shape), normal(shape[0])], window


def run(*steps, before=(), constants=()):
    """Chains (operation, constants, attributes) on X. Returns the answer and our layers."""
    nodes, tensors = (
        list(before),
        [numpy_helper.from_array(v, k) for k, v in dict(constants).items()],
    )
    for i, (operation, values, attributes) in enumerate(steps):
        names = [v if isinstance(v, str) else f"c{i}_{j}" for j, v in enumerate(values)]
        tensors += [
            numpy_helper.from_array(v, n) for v, n in zip(values, names, strict=True) if v is not n
        ]
        nodes.append(helper.make_node(operation, [f"x{i}", *names], [f"x{i + 1}"], **attributes))
    first, last = (
        [helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, None)] for i in (0, len(steps))
    )
    graph = helper.make_graph(nodes, "made up", first, last, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    session = pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString())
    answer = session.run(None, {"x0": X.transpose(2, 0, 1)[None]})[0][0]
    return np.moveaxis(answer, 0, -1), conversion.layers_of(graph)


def assert_close(ours, expected):
    np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("function", "shape", "group"),
    [(layers.convolution, (5, 4, 3, 3), 1), (layers.depthwise, (4, 1, 3, 3), 4)],
)
def test_windows_with_normalisation_and_prelu(function, shape, group, stride):
    prelu = "PRelu", [normal(shape[0], 1, 1)], {}
    expected, (layer,) = run(convolution(shape, group, stride), normalisation(shape[0]), prelu)
    assert_close(layers.prelu(layer, function(layer, X, stride)), expected)


def test_pointwise_weights_quantised_in_blocks():
    constants = {
        "levels": RNG.integers(-128, 128, (5, 4), np.int8),
        "scale": normal(5, 2) / 99,
        "zero": RNG.integers(-128, 128, (5, 2), np.int8),
        "shape": np.array([5, 4, 1, 1]),
    }
    before = [
        helper.make_node(
            "DequantizeLinear", ["levels", "scale", "zero"], ["flat"], axis=1, block_size=3
        ),
        helper.make_node("Reshape", ["flat", "shape"], ["w"]),
    ]
    expected, (layer,) = run(("Conv", ["w"], {"group": 1}), before=before, constants=constants)
    assert_close(layers.pointwise(layer, X), expected)


def test_dense_layer_between_normalisations():
    expected, (first, dense) = run(
        convolution((3, 4, 1, 1)),
        ("PRelu", [normal(3, 1, 1)], {}),
        normalisation(3),
        ("Flatten", [], {}),
        ("Gemm", [normal(7, 3 * 6 * 8), normal(7)], {"transB": 1}),
        normalisation(7),
    )
    assert_close(
        layers.pointwise(dense, layers.prelu(first, layers.pointwise(first, X)).ravel()), expected
    )


def test_pooling_and_upsampling():
    assert_close(
        layers.max_pool(X), run(("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2]}))[0]
    )
    doubling = {
        "mode": "nearest",
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
    }
    assert_close(layers.upsample(X), run(("Resize", ["", np.float32([1, 1, 2, 2])], doubling))[0])
