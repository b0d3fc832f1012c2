"""Reads the two networks' weights from their ONNX graphs."""

from typing import Any

import numpy as np

from jaxface.faces.layers import Layer
from jaxface.faces.sface import Embedder
from jaxface.faces.yunet import STRIDES, Detector, Unit

_UNITS_PER_STAGE = (1, 4, 2, 2, 2)
_HEAD_ORDER = (
    0,
    2,
    1,
    3,
)  # The file has class, box, object and landmarks; we put the logits first.


def _dequantised(levels: Any, scale: Any, zero: Any, *, block_size: int, axis: int) -> np.ndarray:
    block = np.arange(levels.shape[axis]) // block_size
    return (levels - zero.astype(np.float32).take(block, axis)) * scale.take(block, axis)


def _normalisation(*parameters: np.ndarray, epsilon: float, **_: Any) -> tuple[Any, Any]:
    """Returns the scale and the shift of each channel."""
    scale, shift, mean, variance = parameters
    scale = scale / np.sqrt(variance + epsilon)
    return scale, shift - mean * scale


def _convolution(weights: np.ndarray, bias: Any = None, *, group: int, **_: Any) -> Layer:
    outputs, inputs, side = weights.shape[:3]
    shape = (side, side, outputs) if inputs == 1 and group == outputs else (-1, outputs)
    bias = np.zeros(outputs, np.float32) if bias is None else bias
    return Layer(weights.transpose(2, 3, 1, 0).reshape(shape), bias)


def _dense(weights: np.ndarray, bias: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> Layer:
    """Folds in the normalisation before the layer, and puts its input's channels last."""
    by_place = weights.reshape(len(weights), len(scale), -1).T
    shifted = bias + shift @ by_place.sum(axis=0)
    return Layer((by_place * scale[:, None]).reshape(-1, len(weights)), shifted)


def layers_of(graph: Any) -> list[Layer]:
    """Returns the weights of a graph's convolutions and dense layers, in order."""
    import onnx

    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    layers: list[Layer] = []
    before_dense: Any = None
    for node in graph.node:
        options = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        given = [constants[name] for name in node.input if name in constants]
        match node.op_type:
            case "DequantizeLinear":
                constants[node.output[0]] = _dequantised(*given, **options)
            case "Reshape" if len(given) == 2:
                constants[node.output[0]] = given[0].reshape(given[1])
            case "Conv":
                layers.append(_convolution(*given, **options))
            case "Gemm":
                layers.append(_dense(*given, *before_dense))
            case "PRelu":
                layers[-1] = layers[-1]._replace(slopes=given[0].ravel())
            case "BatchNormalization" if layers[-1].slopes is not None:
                before_dense = _normalisation(*given, **options)
            case "BatchNormalization":
                scale, shift = _normalisation(*given, **options)
                layers[-1] = Layer(layers[-1].weights * scale, layers[-1].bias * scale + shift)
    return layers


def _pairs(layers: list[Layer]) -> list[Unit]:
    return list(zip(layers[::2], layers[1::2], strict=True))


def _side_by_side(*layers: Layer) -> Layer:
    weights, biases, _ = zip(*layers, strict=True)
    return Layer(np.concatenate(weights, axis=-1), np.concatenate(biases))


def as_detector(layers: list[Layer]) -> Detector:
    """Arranges YuNet's layers. Its four heads at each stride become one, and it takes RGB."""
    stem, units = layers[0], iter(_pairs(layers[1:]))
    from_rgb = stem.weights.reshape(9, 3, -1)[:, ::-1].reshape(27, -1)
    stages = tuple(tuple(next(units) for _ in range(count)) for count in _UNITS_PER_STAGE)
    necks = tuple(next(units) for _ in STRIDES)[::-1]
    by_output = [[next(units) for _ in STRIDES] for _ in _HEAD_ORDER]
    heads: Any = tuple(
        tuple(map(_side_by_side, *outputs, strict=True))
        for outputs in zip(*(by_output[i] for i in _HEAD_ORDER), strict=True)
    )
    return Detector(Layer(from_rgb, stem.bias), stages, necks, heads)


def as_embedder(layers: list[Layer]) -> Embedder:
    """Arranges SFace's layers."""
    return Embedder(layers[0], tuple(_pairs(layers[1:-1])), layers[-1])
