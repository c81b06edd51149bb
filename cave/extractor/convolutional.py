"""A convolutional network: its graph as a plain list of layers, with batch norm folded in."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from cave.arrays import Floats, Weights
from cave.errors import BundleError, OptionError
from cave.extractor.network import FEATURES, IMAGE, POOLED, Precision
from cave.graph.builder import Builder, Graph

GRAPH = "network.onnx"


@dataclass(frozen=True)
class Layer:
    op: str
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]


@dataclass(frozen=True)
class ConvolutionalNetwork:
    """A network that maps IMAGE (1, 3, H, W) to FEATURES (1, C, h, w)."""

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

    @property
    def canvas(self) -> tuple[int, ...]:
        return self.shapes[IMAGE][2:]

    @property
    def projection(self) -> tuple[Floats, Floats]:
        weight, *bias = (self.constants[name] for name in self.layers[-1].inputs[1:])
        return weight[:, :, 0, 0], bias[0] if bias else np.zeros(len(weight), np.float32)

    def stages(self, precision: Precision = "fp32") -> list[Graph]:
        return [self.forward_graph(precision=precision)]

    def forward_graph(self, taps: Sequence[str] = (), *, precision: Precision = "fp32") -> Graph:
        """Build the graph. With `taps`, listed last layer first, it gives those and POOLED too."""
        if precision != "fp32":
            raise OptionError(
                f"precision {precision} needs a DINOv2 backbone, and this model's is "
                "convolutional: use fp32"
            )
        add = Builder(self.opset)
        for layer in self.layers:
            inputs = (self.constants.get(name, name) for name in layer.inputs)
            add(layer.op, *inputs, output=layer.output, **layer.attributes)
            if layer.output in taps:
                add("Transpose", layer.output, perm=(0, 2, 3, 1), output=tapped(layer.output))
        outputs = [FEATURES, *map(tapped, taps)]
        if taps:  # a backbone ends with the widest of the coarsest activations
            last = max(taps, key=lambda name: (-self.shapes[name][2], self.shapes[name][1]))
            outputs += [
                add("ReduceMean", tapped(last), np.array([1, 2]), keepdims=0, output=POOLED)
            ]
        return add.finish({IMAGE: ("n", 3, *self.canvas)}, outputs)


def tapped(name: str) -> str:
    """Name the output that holds the activation `name`, as (1, h, w, C)."""
    return f"cave/tap/{name}"


def read_convolutional(
    _: Mapping[str, Any], weights: Weights, files: Mapping[str, bytes]
) -> ConvolutionalNetwork:
    """Read a stored graph, whose inputs other than the image name entries of `weights`."""
    graph = files[GRAPH]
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
    return _fold_batch_norm(ConvolutionalNetwork(layers, constants, shapes, opset))


def _fold_batch_norm(network: ConvolutionalNetwork) -> ConvolutionalNetwork:
    """Fold each batch norm into its convolution, since a negative scale flips z⁺'s signs."""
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
