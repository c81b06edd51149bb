"""A bundle's forward graph as a plain list of layers, with batch norm folded in."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from cave.errors import BundleError

IMAGE, FEATURES = "image", "features"


@dataclass(frozen=True)
class Layer:
    op: str
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Network:
    """Maps IMAGE (1, 3, H, W) to FEATURES (1, C, h, w)."""

    layers: list[Layer]
    constants: dict[str, NDArray[Any]]
    shapes: dict[str, tuple[int, ...]]
    opset: int

    @cached_property
    def readers(self) -> dict[str, list[Layer]]:
        found = defaultdict(list)
        for layer in self.layers:
            for name in layer.inputs:
                found[name].append(layer)
        return dict(found)


def read_network(graph: bytes, weights: Mapping[str, NDArray[Any]]) -> Network:
    """`graph` is an ONNX model whose inputs, other than the image, name entries of `weights`."""
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph), strict_mode=True)
    constants = {item.name: numpy_helper.to_array(item) for item in model.graph.initializer}
    shapes = {
        item.name: tuple(axis.dim_value for axis in item.type.tensor_type.shape.dim)
        for item in (*model.graph.input, *model.graph.value_info, *model.graph.output)
    }
    for name in (item.name for item in model.graph.input if item.name != IMAGE):
        if name not in weights or weights[name].shape != shapes[name]:
            raise BundleError(f"the weights lack {name}, of shape {shapes[name]}")
        constants[name] = weights[name].astype(np.float32, copy=False)
    layers = [
        Layer(
            node.op_type,
            tuple(node.input),
            node.output[0],
            {item.name: helper.get_attribute_value(item) for item in node.attribute},
        )
        for node in model.graph.node
    ]
    opset = next(item.version for item in model.opset_import if not item.domain)
    return _fold_batch_norm(Network(layers, constants, shapes, opset))


def _fold_batch_norm(network: Network) -> Network:
    """Relevance needs the folded weights: a negative scale turns every weight's sign."""
    constants = dict(network.constants)
    layers: dict[str, Layer] = {}
    for layer in network.layers:
        source = layers.get(layer.inputs[0]) if layer.op == "BatchNormalization" else None
        if source is None or source.op != "Conv" or len(network.readers[source.output]) > 1:
            layers[layer.output] = layer
            continue
        scale, shift, mean, variance = (constants[name] for name in layer.inputs[1:])
        gain = scale / np.sqrt(variance + np.float32(layer.attributes.get("epsilon", 1e-5)))
        bias = constants[source.inputs[2]] if len(source.inputs) > 2 else 0
        names = f"{layer.output}/weight", f"{layer.output}/bias"
        constants[names[0]] = constants[source.inputs[1]] * gain[:, None, None, None]
        constants[names[1]] = (bias - mean) * gain + shift
        del layers[source.output]
        layers[layer.output] = replace(
            source, inputs=(source.inputs[0], *names), output=layer.output
        )
    used = {name for layer in layers.values() for name in layer.inputs}
    kept = {name: value for name, value in constants.items() if name in used}
    return replace(network, layers=list(layers.values()), constants=kept)
