"""Export a torch network as a bundle's forward graph and its weights, kept apart."""

import logging
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxscript import optimizer
from torch import nn

from cave.extractor.network import FEATURES, IMAGE
from cave.graph.builder import IR_VERSION


def export(network: nn.Module, height: int, width: int) -> tuple[bytes, dict[str, NDArray[Any]]]:
    """The graph takes each weight as an input, under its name in the state dict."""
    network = network.cpu().eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        # Optimising would fold batch norm, and the weights would no longer be the hub's.
        program = torch.onnx.export(
            network,
            (torch.zeros(1, 3, height, width),),
            input_names=[IMAGE],
            output_names=[FEATURES],
            opset_version=18,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    exported = program.model_proto

    constants = {item.name: numpy_helper.to_array(item) for item in exported.graph.initializer}
    nodes = []
    for node in exported.graph.node:
        if node.op_type == "Constant":
            constants[node.output[0]] = _value(node)
            continue
        # Built afresh: the exporter's nodes carry stack traces, with this machine's paths.
        nodes.append(helper.make_node(node.op_type, node.input, node.output))
        nodes[-1].attribute.extend(node.attribute)

    state = network.state_dict()
    weights = {name: value for name, value in constants.items() if name in state}
    shapes = {IMAGE: (1, 3, height, width)} | {name: w.shape for name, w in weights.items()}
    output = exported.graph.output[0]
    graph = helper.make_graph(
        nodes,
        "cave",
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in shapes.items()],
        [helper.make_value_info(output.name, output.type)],
        [numpy_helper.from_array(v, name) for name, v in constants.items() if name not in state],
    )
    model = helper.make_model(graph, opset_imports=exported.opset_import, ir_version=IR_VERSION)
    return model.SerializeToString(), weights


def _value(constant: onnx.NodeProto) -> NDArray[Any]:
    value = helper.get_attribute_value(constant.attribute[0])
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    array = np.array(value)
    return array.astype(np.float32) if array.dtype.kind == "f" else array
