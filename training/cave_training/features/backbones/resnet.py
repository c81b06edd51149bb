"""A ResNet with three double convolutions and a projection, and its export as a graph."""

import copy
import logging
import re
import warnings
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxscript import optimizer
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

from cave.arrays import Weights
from cave.bundle.network import StoredNetwork
from cave.extractor.convolutional import GRAPH
from cave.extractor.network import FEATURES, IMAGE
from cave.graph.builder import IR_VERSION
from cave_training.features.backbones.base import (
    CHANNELS,
    PREFIX,
    Config,
    State,
    Taps,
    TorchNetwork,
    under,
)

AnyModule = TypeVar("AnyModule", bound=nn.Module)

# The first convolution's kernel size, and each block's (middle, output) channels.
DECODERS = {
    "paper": (3, [(1024, 1024), (1024, 512), (512, 256)]),
    "quick": (1, [(256, 256), (256, 128), (128, 128)]),
}


def layout(state: Mapping[str, Tensor]) -> tuple[Any, list[int]]:
    """Return the block type, and each stage's number of blocks, of a ResNet with these weights."""
    blocks = {m.groups() for key in state if (m := re.match(r"layer(\d)\.(\d+)\.", key))}
    depths = [sum(stage == str(n) for stage, _ in blocks) for n in (1, 2, 3, 4)]
    return Bottleneck if "layer1.0.conv3.weight" in state else BasicBlock, depths


class Backbone(ResNet):  # type: ignore[misc]
    def __init__(self, block: Any, depths: list[int]) -> None:
        super().__init__(block, depths)
        self.channels = [self.fc.in_features // share for share in (4, 2, 1)]  # of its taps
        del self.fc, self.avgpool

    def forward(self, image: Tensor) -> Taps:
        stem = self.maxpool(self.relu(self.bn1(self.conv1(image))))
        fine = self.layer2(self.layer1(stem))  # B, C/4, H/8, W/8
        middle = self.layer3(fine)  # B, C/2, H/16, W/16
        return fine, middle, self.layer4(middle)  # B, C, H/32, W/32


class Decoder(nn.Module):
    def __init__(self, kind: str, channels: Sequence[int], dropout: float) -> None:
        super().__init__()
        (kernel, widths), (fine, middle, coarse) = DECODERS[kind], channels
        inputs = [coarse, middle + widths[0][1], fine + widths[1][1]]
        self.dropout = dropout
        self.blocks = nn.ModuleList(
            nn.Sequential(*_convolution(first, middle, kernel), *_convolution(middle, last, 3))
            for first, (middle, last) in zip(inputs, widths, strict=True)
        )
        self.projection = nn.Conv2d(widths[2][1], CHANNELS, 1, bias=False)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> Tensor:
        if self.training and self.dropout:
            middle, coarse = (functional.dropout2d(x, self.dropout) for x in (middle, coarse))
        x = self.blocks[0](coarse)
        for block, skip in zip(self.blocks[1:], (middle, fine), strict=True):
            assert isinstance(block, nn.Sequential)
            first = block[0]
            if self.training and isinstance(first, nn.Conv2d) and first.kernel_size == (1, 1):
                # The convolution is summed in two halves, so that a frozen skip costs no gradient.
                near, far = first.weight.split([skip.shape[1], x.shape[1]], dim=1)
                raised = _raised(functional.conv2d(x, far), skip)
                x = block[1:](functional.conv2d(skip, near, first.bias) + raised)
            else:
                x = block(torch.cat([skip, _raised(x, skip)], dim=1))
        return self.projection(x)  # B, 128, H/8, W/8


class ResNetNetwork(TorchNetwork):
    backbone: Backbone
    decoder: Decoder
    stride, exported = 8, True

    def __init__(self, state: Mapping[str, Tensor], decoder: str, dropout: float = 0) -> None:
        """Build the network from a backbone's `state` (torchvision's keys), less its classifier."""
        super().__init__()
        self.backbone, self._kind = Backbone(*layout(state)), decoder
        own = self.backbone.state_dict()
        counters = {key: value for key, value in own.items() if key.endswith("_tracked")}
        given = {key: value for key, value in state.items() if not key.startswith("fc.")}
        self.backbone.load_state_dict(counters | given)
        self.decoder = Decoder(decoder, self.backbone.channels, dropout)
        self.pooled = self.backbone.channels[-1]

    @classmethod
    def pretrained(cls, state: State, config: Config, decoder: str, dropout: float) -> Self:
        return cls(state, decoder, dropout)

    @classmethod
    def rebuilt(cls, state: State, architecture: Config) -> Self:
        network = cls(under(state, PREFIX), architecture["decoder"])
        network.decoder.load_state_dict(network.decoder.state_dict() | under(state, "decoder."))
        return network

    @property
    def last_relu(self) -> nn.Module:
        return list(self.decoder.blocks[-1].children())[-1]

    def frozen_backbone(self) -> nn.Module:
        return fold_batch_norms(copy.deepcopy(self.backbone))

    def describe(self, height: int, width: int) -> tuple[StoredNetwork, Weights]:
        graph, weights = export(self, height, width)
        block, depths = layout(self.backbone.state_dict())
        name = f"resnet{2 + sum(depths) * (3 if block is Bottleneck else 2)}"
        return StoredNetwork(
            {"backbone": name, "decoder": self._kind}, None, {GRAPH: graph}
        ), weights


def fold_batch_norms(network: AnyModule) -> AnyModule:
    """Fold each batch norm into the convolution before it, in place, for inference."""
    for parent in list(network.eval().modules()):
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())
    return network


def _convolution(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def _raised(coarse: Tensor, skip: Tensor) -> Tensor:
    x = functional.interpolate(coarse, scale_factor=2, mode="bilinear", align_corners=True)
    rows, columns = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
    if rows or columns:  # negative, and so a crop, where a side was odd
        x = functional.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
    return x


def export(network: nn.Module, height: int, width: int) -> tuple[bytes, dict[str, NDArray[Any]]]:
    """Return an ONNX graph and its weights, which it takes as inputs by their state dict names."""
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
        # Each node is built afresh, as the exporter's carry stack traces with local paths.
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
