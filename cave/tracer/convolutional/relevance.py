"""Derive the relevance graph of NOV-aware LRP (Appendix C) from the network's graph.

It takes the activations of one forward pass, and carries a class's relevance back through every
channel with no autograd. What it returns are the routes that `routing` sends the concepts along.
Tensors are (positions, channels), so each rule is a matrix product.
docs/research/method.md lists them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from cave.errors import BundleError
from cave.extractor.convolutional import ConvolutionalNetwork, Layer
from cave.extractor.network import FEATURES, IMAGE
from cave.graph.builder import Graph, Shape
from cave.tracer.convolutional import kernels, spatial
from cave.tracer.convolutional.routing import PAYMENTS
from cave.tracer.convolutional.walk import Flow, Walk

WHOLE, DIRECTIONS = "cave/whole", "cave/directions"

# Every cell carries this much, or the far tails would be denormal, which some CPUs crawl through.
LEAST_PAYMENT = 1e-10


Flows = Iterator[tuple[str, Flow]]


def derive(network: ConvolutionalNetwork) -> tuple[Graph, Graph, list[str]]:
    """Return the relevance graph, the routing graph, and the activations that the first needs.

    The first also takes WHOLE (h·w, 1), what each cell pays the class, and DIRECTIONS (h·w, C),
    each cell's winning concept.
    """
    if unknown := sorted({layer.op for layer in network.layers} - set(_RULES)):
        raise BundleError(
            f"the network uses {', '.join(unknown)}, for which there is no relevance rule; "
            f"there are rules for {', '.join(_RULES)}"
        )
    walk = Walk(network)
    *body, projection = network.layers
    arrived = defaultdict(list, {projection.inputs[0]: [matching(walk, projection)]})
    for layer in reversed(body):
        for name, flow in _RULES[layer.op](walk, layer, walk.merge(arrived.pop(layer.output))):
            arrived[name].append(flow)

    _, channels, h, w = network.shapes[FEATURES]
    routing = walk.router.finish(walk.router.merge([f.maps for f in arrived[IMAGE]]), (h, w))
    inputs: dict[str, Shape] = {WHOLE: (h * w, 1), DIRECTIONS: (h * w, channels)}
    return walk.add.finish(inputs | walk.inputs, list(walk.router.routes)), routing, walk.taps


def matching(walk: Walk, layer: Layer) -> Flow:
    """Split a cell's payment by f ⊙ h (C.2). With f = W a, that is a ⊙ Wᵀh's positive parts."""
    add = walk.add
    weight = walk.constants[layer.inputs[1]] if layer.op == "Conv" else np.empty(0)
    if layer.output != FEATURES or weight.shape[2:] != (1, 1):
        raise BundleError("the network must end with a 1×1 convolution")
    folded = add("Clip", add("MatMul", DIRECTIONS, weight[:, :, 0, 0]), kernels.TRACE)
    products = add("Mul", folded, walk.activation(layer.inputs[0]))
    each = add("Div", add("Add", WHOLE, LEAST_PAYMENT), add.total(products, 1))
    return Flow(add("Mul", products, each), "", PAYMENTS)


def convolution(walk: Walk, layer: Layer, flow: Flow) -> Flows:
    """Apply the z⁺ rule: R_i = a_i Σ_j w⁺_ij R_j / Σ_i' a_i' w⁺_i'j."""
    source, weight = layer.inputs[0], walk.constants[layer.inputs[1]].clip(min=0)
    window = kernels.Window.of(layer, weight.shape[2:])
    if source == IMAGE:
        weight = weight.sum(axis=1, keepdims=True)
    weight = kernels.balanced(weight, (1, 1) if window.skips_pixels else window.strides)
    taps = kernels.by_tap(weight, 1 if source == IMAGE else window.group)
    if len(taps) > 1 or any(window.pads):
        rule = spatial.from_image if source == IMAGE else spatial.from_window
        yield source, rule(walk, layer, flow, window, taps)
        return

    def through(inputs: str) -> str:
        matrix = walk.add.constant(taps[0])
        shares = walk.add("Div", walk.value(flow), walk.add("Gemm", inputs, matrix))
        return walk.add("Gemm", shares, matrix, transB=1)

    if window.skips_pixels:  # share with the pixels that it jumps over, or they print a grid
        averages = window.widened().averages(*walk.sizes(layer))
        yield source, spatial.resampled(walk, source, flow, *averages, through)
    else:
        yield source, Flow(through(walk.activation(source)), walk.activation(source), flow.maps)


def relu(walk: Walk, layer: Layer, flow: Flow) -> Flows:
    yield layer.inputs[0], flow


def residual_sum(walk: Walk, layer: Layer, flow: Flow) -> Flows:
    """Split relevance in the ratio of the two branches' positive parts, as z⁺ would."""
    add, (main, skip) = walk.add, layer.inputs
    readers = walk.network.readers
    if [r.op for r in readers[layer.output]] == ["Relu"] and len(readers[main]) == 1:
        # Tapping `main` would stop the forward pass from fusing its convolution, sum and ReLU.
        rest = add("Sub", walk.tap(readers[layer.output][0].output), walk.tap(skip))
        walk.floored[main] = walk.positive(rest, main)
    parts = [walk.activation(main), walk.activation(skip)]
    each = add("Div", walk.value(flow), add("Add", *parts))
    values = [add("Mul", each, part) for part in parts]
    maps = walk.split(layer, flow, values)
    yield main, Flow(values[0], "", maps[0])
    yield skip, Flow(each, parts[1], maps[1])


def concatenation(walk: Walk, layer: Layer, flow: Flow) -> Flows:
    """Give each input the relevance of its own channels, as in C.2 (i)."""
    if layer.attributes["axis"] not in (1, -3):
        raise BundleError("the relevance rule for Concat covers only channels")
    whole, stops = walk.value(flow), np.cumsum([walk.shapes[n][1] for n in layer.inputs])
    spans = zip([0, *stops], stops, strict=False)
    parts = [walk.add.cut(whole, 1, start, stop) for start, stop in spans]
    routed = zip(layer.inputs, parts, walk.split(layer, flow, parts), strict=True)
    for name, part, maps in routed:
        yield name, Flow(part, "", maps)


def upsampling(walk: Walk, layer: Layer, flow: Flow) -> Flows:
    matrices = kernels.interpolations(layer, *walk.sizes(layer))
    yield layer.inputs[0], spatial.resampled(walk, layer.inputs[0], flow, *matrices)


def max_pooling(walk: Walk, layer: Layer, flow: Flow) -> Flows:
    """Treat the pooling as an average, since giving all to the winner would speckle the map."""
    window = kernels.Window.of(layer, layer.attributes["kernel_shape"])
    matrices = window.averages(*walk.sizes(layer))
    yield layer.inputs[0], spatial.resampled(walk, layer.inputs[0], flow, *matrices)


def padding(walk: Walk, layer: Layer, flow: Flow) -> Flows:
    """Send the relevance that reached the padding to the nearest real pixel."""
    add, pads = walk.add, walk.constants[layer.inputs[1]]
    if len(pads) != 8 or pads[[0, 1, 4, 5]].any():
        raise BundleError("the relevance rule for Pad covers only height and width")
    rows, columns = (
        np.eye(before)[(np.arange(after) - start).clip(0, before - 1)]
        for before, after, start in zip(*walk.sizes(layer), pads[2:4], strict=True)
    )
    across = add("MatMul", columns.T, add.reshape(walk.value(flow), len(rows), len(columns), -1))
    moved = add("MatMul", rows.T, add.reshape(across, len(rows), -1))
    flat = add.reshape(moved, -1, walk.shapes[layer.output][1])
    yield layer.inputs[0], Flow(flat, "", walk.router.move(flow.maps, rows, columns))


_RULES: dict[str, Callable[[Walk, Layer, Flow], Flows]] = {
    "Conv": convolution,
    "Relu": relu,
    "Add": residual_sum,
    "Concat": concatenation,
    "Resize": upsampling,
    "Pad": padding,
    "MaxPool": max_pooling,
}
