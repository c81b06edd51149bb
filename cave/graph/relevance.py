"""Derive the relevance graph of NOV-aware LRP (Appendix C) from the network's graph.

Every rule is linear in the relevance, and its denominators are the same for every concept. So
the graph takes the activations of one forward pass, and carries a batch of concepts back to the
pixels with no autograd. docs/method.md lists the rules.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cave.arrays import Floats
from cave.errors import BundleError
from cave.graph import kernels
from cave.graph.builder import Builder, Shape
from cave.graph.network import FEATURES, IMAGE, Layer, Network

PAYMENTS, DIRECTIONS, MAPS = "cave/payments", "cave/directions", "cave/maps"

# Activations count as at least this. No denominator is then zero, so a unit that fired through
# its bias alone still has somewhere to send its relevance, and no stabiliser soaks any up.
FLOOR = 1e-6


@dataclass(frozen=True)
class Flow:
    """Relevance as `batch * factor`. The factor is the same for every concept, so rules work on
    it alone where they can, and touch the batch once for each convolution."""

    batch: str  # n, C, h, w
    factor: str  # 1, C, h, w


Flows = Iterator[tuple[str, Flow]]


def derive(network: Network) -> tuple[bytes, list[str]]:
    """The relevance graph, and the activations that it needs from the forward pass.

    It also takes PAYMENTS (n, 1, h, w), what each cell pays each of n concepts, and DIRECTIONS
    (1, C, h, w), each cell's winning concept. It returns MAPS (n, 1, H, W).
    """
    if unknown := sorted({layer.op for layer in network.layers} - set(_RULES)):
        raise BundleError(
            f"the network uses {', '.join(unknown)}, for which there is no relevance rule; "
            f"there are rules for {', '.join(_RULES)}"
        )
    walk = _Walk(network)
    *body, projection = network.layers
    arrived = defaultdict(list, {projection.inputs[0]: [walk.matching(projection)]})
    for layer in reversed(body):
        for name, flow in _RULES[layer.op](walk, layer, walk.merge(arrived.pop(layer.output))):
            arrived[name].append(flow)
    walk.add("Identity", walk.value(walk.merge(arrived[IMAGE])), output=MAPS)

    features, image = network.shapes[FEATURES], network.shapes[IMAGE]
    inputs: dict[str, Shape] = {PAYMENTS: ("n", 1, *features[2:]), DIRECTIONS: features}
    inputs |= {name: network.shapes[name] for name in walk.floored}
    return walk.add.finish(inputs, {MAPS: ("n", 1, *image[2:])}), list(walk.floored)


class _Walk:
    def __init__(self, network: Network) -> None:
        self.add = Builder(opset=18)
        self.constants, self.shapes = network.constants, network.shapes
        self.floored: dict[str, str] = {}
        self.one = self.add("Identity", 1.0)

    def activation(self, name: str) -> str:
        """The positive part of an activation."""
        if name not in self.floored:
            self.floored[name] = self.add("Clip", name, FLOOR)
        return self.floored[name]

    def value(self, flow: Flow) -> str:
        return flow.batch if flow.factor == self.one else self.add("Mul", flow.batch, flow.factor)

    def merge(self, flows: list[Flow]) -> Flow:
        """A tensor that several layers read collects relevance from them all."""
        total = flows[0]
        for flow in flows[1:]:
            total = Flow(self.add("Add", self.value(total), self.value(flow)), self.one)
        return total

    def over(self, flow: Flow, denominator: str) -> str:
        return self.add("Mul", flow.batch, self.add("Div", flow.factor, denominator))

    def resample(self, tensor: str, rows: Floats, columns: Floats) -> str:
        return self.add("MatMul", rows, self.add("MatMul", tensor, columns.T))

    def matching(self, layer: Layer) -> Flow:
        """C.2: a cell's payment splits by f ⊙ h. With f = W a, that is a ⊙ Wᵀh, positive parts."""
        weight = self.constants[layer.inputs[1]] if layer.op == "Conv" else np.empty(0)
        if layer.output != FEATURES or weight.shape[2:] != (1, 1):
            raise BundleError("the network must end with a 1×1 convolution")
        folded = self.add("Conv", DIRECTIONS, weight.transpose(1, 0, 2, 3))
        positive = self.add("Clip", folded, kernels.TRACE)
        products = self.add("Mul", positive, self.activation(layer.inputs[0]))
        total = self.add("ReduceSum", products, np.array([1]))
        return Flow(PAYMENTS, self.add("Div", products, total))

    def convolution(self, layer: Layer, flow: Flow) -> Flows:
        """z⁺: R_i = a_i Σ_j w⁺_ij R_j / Σ_i' a_i' w⁺_i'j. For the image, a is 1 everywhere."""
        source, shape = layer.inputs[0], self.shapes[layer.inputs[0]]
        window = kernels.Window.of(layer, self.constants[layer.inputs[1]].shape[2:])
        weight = self.constants[layer.inputs[1]].clip(min=0)
        if source == IMAGE:
            weight = weight.sum(axis=1, keepdims=True)
            activation = self.add("Identity", np.ones((1, 1, *shape[2:])))
        else:
            activation = self.activation(source)

        inputs, size, averaged = activation, shape[2:], window.skips_pixels
        if averaged:  # share with the pixels that the stride jumps over, or they print a grid
            rows, columns = window.widened().averages(size, self.shapes[layer.output][2:])
            inputs, size = self.resample(activation, rows, columns), (len(rows), len(columns))
            window = window.unstrided()
        weight = kernels.balanced(weight, window.strides)
        shares = self.over(flow, self.add("Conv", inputs, weight, **window.attributes()))

        if window.strides == (1, 1) and window.group == 1:  # Conv is tuned far more
            flipped = weight.transpose(1, 0, 2, 3)[:, :, ::-1, ::-1]
            back = self.add("Conv", shares, flipped, **window.reversed().attributes())
        else:
            extra = window.left_over(size)
            back = self.add(
                "ConvTranspose", shares, weight, output_padding=extra, **window.attributes()
            )
        if averaged:
            back = self.resample(back, rows.T, columns.T)
        yield source, Flow(back, activation)

    def relu(self, layer: Layer, flow: Flow) -> Flows:
        yield layer.inputs[0], flow

    def residual_sum(self, layer: Layer, flow: Flow) -> Flows:
        """Split in the ratio of the two branches' positive parts, as z⁺ would."""
        parts = [self.activation(name) for name in layer.inputs]
        each = self.add("Div", flow.factor, self.add("Add", *parts))
        for name, part in zip(layer.inputs, parts, strict=True):
            yield name, Flow(flow.batch, self.add("Mul", each, part))

    def concatenation(self, layer: Layer, flow: Flow) -> Flows:
        """C.2 (i): each input takes the relevance of its own channels."""
        axis, whole, start = layer.attributes["axis"], self.value(flow), 0
        for name in layer.inputs:
            stop = start + self.shapes[name][axis]
            yield (
                name,
                Flow(self.add("Slice", whole, *np.array([[start], [stop], [axis]])), self.one),
            )
            start = stop

    def upsampling(self, layer: Layer, flow: Flow) -> Flows:
        before, after = self._sizes(layer)
        yield from self._in_proportion(layer, flow, *kernels.interpolations(layer, before, after))

    def max_pooling(self, layer: Layer, flow: Flow) -> Flows:
        """As an average over the same window. Giving all to the winner would speckle the map."""
        window = kernels.Window.of(layer, layer.attributes["kernel_shape"])
        yield from self._in_proportion(layer, flow, *window.averages(*self._sizes(layer)))

    def padding(self, layer: Layer, flow: Flow) -> Flows:
        """What reached the padding goes to the nearest real pixel."""
        pads = self.constants[layer.inputs[1]]
        if len(pads) != 8 or pads[[0, 1, 4, 5]].any():
            raise BundleError("the relevance rule for Pad covers only height and width")
        rows, columns = (
            np.eye(before)[(np.arange(after) - start).clip(0, before - 1)]
            for before, after, start in zip(*self._sizes(layer), pads[2:4], strict=True)
        )
        yield layer.inputs[0], Flow(self.resample(self.value(flow), rows.T, columns.T), self.one)

    def _in_proportion(self, layer: Layer, flow: Flow, rows: Floats, columns: Floats) -> Flows:
        """z⁺ for a layer that is `rows @ a @ columns.T` on each channel."""
        activation = self.activation(layer.inputs[0])
        shares = self.over(flow, self.resample(activation, rows, columns))
        yield layer.inputs[0], Flow(self.resample(shares, rows.T, columns.T), activation)

    def _sizes(self, layer: Layer) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return self.shapes[layer.inputs[0]][2:], self.shapes[layer.output][2:]


_RULES: dict[str, Callable[[_Walk, Layer, Flow], Flows]] = {
    "Conv": _Walk.convolution,
    "Relu": _Walk.relu,
    "Add": _Walk.residual_sum,
    "Concat": _Walk.concatenation,
    "Resize": _Walk.upsampling,
    "Pad": _Walk.padding,
    "MaxPool": _Walk.max_pooling,
}
