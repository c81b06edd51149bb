"""Any bundle's network and matching in torch, for methods that need gradients."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from cave.graph import kernels
from cave.graph.network import FEATURES, IMAGE, Layer, Network
from cave.matching import Dictionary

Rewrite = Callable[[Layer, Tensor], Tensor]


class TorchNetwork(nn.Module):
    """Runs the bundle's own graph. Each ReLU is a module, so that Captum can hook it."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.steps = nn.ModuleList(self._module(layer) for layer in network.layers)
        self.requires_grad_(False)

    @property
    def last_relu(self) -> nn.Module:
        return [step for step in self.steps if isinstance(step, nn.ReLU)][-1]

    def forward(self, image: Tensor, rewrite: Rewrite | None = None) -> Tensor:
        values = {IMAGE: image}
        for layer, step in zip(self.network.layers, self.steps, strict=True):
            result = step(*(values[name] for name in layer.inputs if name in values))
            values[layer.output] = rewrite(layer, result) if rewrite else result
        return values[FEATURES]

    def _module(self, layer: Layer) -> nn.Module:
        constants, shapes = self.network.constants, self.network.shapes
        if layer.op == "Relu":
            return nn.ReLU()
        if layer.op == "Add":
            return _Function(torch.add)
        if layer.op == "Concat":
            return _Function(lambda *parts: torch.cat(parts, layer.attributes["axis"]))
        if layer.op == "Pad":
            pads = constants[layer.inputs[1]][[3, 7, 2, 6]].tolist()
            mode = layer.attributes.get("mode", b"constant").decode().replace("edge", "replicate")
            return _Function(lambda x: functional.pad(x, pads, mode))
        if layer.op == "Resize":
            sizes = shapes[layer.inputs[0]][2:], shapes[layer.output][2:]
            rows, columns = map(torch.tensor, kernels.interpolations(layer, *sizes))
            return _Function(lambda x: rows.to(x) @ x @ columns.to(x).T)
        if layer.op == "MaxPool":
            pool = kernels.Window.of(layer, layer.attributes["kernel_shape"])
            ceil = bool(layer.attributes.get("ceil_mode"))
            return nn.MaxPool2d(
                pool.kernel, pool.strides, pool.pads[:2], pool.dilations, ceil_mode=ceil
            )
        weight, *bias = (torch.tensor(constants[name]) for name in layer.inputs[1:])
        window = kernels.Window.of(layer, weight.shape[2:])
        geometry = window.strides, window.pads[:2], window.dilations, window.group
        return _Function(lambda x, w, b=None: functional.conv2d(x, w, b, *geometry), weight, *bias)


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor], *weights: Tensor) -> None:
        super().__init__()
        self.function, self.weights = function, nn.ParameterList(weights)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs, *self.weights)


class ConceptModel(nn.Module):
    """Maps canvases (B, 3, H, W) to the contributions (B, D) of one class's concepts."""

    def __init__(
        self, network: TorchNetwork, dictionary: Dictionary, label: int, counted: Tensor
    ) -> None:
        super().__init__()
        self.network, self.counted = network, counted
        concepts = torch.tensor(dictionary.concepts, device=counted.device)
        background = torch.tensor(dictionary.background, device=counted.device)
        self.vectors = torch.cat([concepts.flatten(0, 1), background])
        self.own = label * concepts.shape[1] + torch.arange(
            concepts.shape[1], device=counted.device
        )
        self.winners: Tensor | None = None

    def forward(self, image: Tensor) -> Tensor:
        cosines, cells = self.match(self.network(image))
        return ((cosines + 1) / 2 * cells).sum(dim=(2, 3))

    def match(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Both (B, D, h, w): cosines, and the weight that each cell's payment has in the logit."""
        cosines = self._cosines(features)
        winners = cosines.argmax(dim=1, keepdim=True) if self.winners is None else self.winners
        cells = (winners == self.own[:, None, None]) * self.counted / self.counted.sum()
        return cosines[:, self.own], cells

    def fixed_at(self, image: Tensor) -> "ConceptModel":
        """A copy in which every cell keeps the winner that it has for `image`.

        Noise or a faded image would otherwise hand the cells to other concepts, and leave no
        gradient.
        """
        fixed = copy.copy(self)
        with torch.no_grad():
            fixed.winners = self._cosines(self.network(image)).argmax(dim=1, keepdim=True)
        return fixed

    def _cosines(self, features: Tensor) -> Tensor:
        return torch.einsum("kc,bchw->bkhw", self.vectors, functional.normalize(features, dim=1))
