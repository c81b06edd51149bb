"""What the relevance rules share while they walk back through a network."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from cave.extractor.convolutional import ConvolutionalNetwork, Layer, tapped
from cave.extractor.network import IMAGE
from cave.graph.builder import Builder, Shape
from cave.tracer.convolutional.routing import Router

# Activations count as at least this. No denominator is then zero, so a unit that fired through
# its bias alone still has somewhere to send its relevance, and no stabiliser soaks any up.
FLOOR = 1e-6


@dataclass(frozen=True)
class Flow:
    """A class's relevance, as `gain * activation`, so that flows into one tensor add by gain."""

    gain: str
    activation: str  # empty if `gain` is the relevance itself
    maps: str  # the concepts' maps, in the routing graph


class Walk:
    def __init__(self, network: ConvolutionalNetwork) -> None:
        self.add = Builder()
        self.router, self.network = Router(self.add), network
        self.constants, self.shapes = network.constants, network.shapes
        self.taps: list[str] = []
        self.inputs: dict[str, Shape] = {}
        self.floored: dict[str, str] = {}

    def tap(self, name: str) -> str:
        if name not in self.taps:
            self.taps.append(name)
            self.inputs[tapped(name)] = (1, *self.size(name), self.shapes[name][1])
        return tapped(name)

    def size(self, name: str) -> tuple[int, ...]:
        return self.shapes[name][2:]

    def sizes(self, layer: Layer) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return self.size(layer.inputs[0]), self.size(layer.output)

    def activation(self, name: str) -> str:
        """Return the positive part of an activation. The image counts as ones."""
        if name == IMAGE:
            return self.add.constant(np.ones((int(np.prod(self.size(name))), 1)))
        if name not in self.floored:
            self.floored[name] = self.positive(self.tap(name), name)
        return self.floored[name]

    def value(self, flow: Flow) -> str:
        return self.add("Mul", flow.gain, flow.activation) if flow.activation else flow.gain

    def merge(self, flows: list[Flow]) -> Flow:
        """Add up the relevance that a tensor collects from all the layers that read it."""
        if len(flows) == 1:
            return flows[0]
        maps = self.router.merge([flow.maps for flow in flows])
        alike = len({flow.activation for flow in flows}) == 1
        parts = [flow.gain if alike else self.value(flow) for flow in flows]
        return Flow(self.sum(parts), flows[0].activation if alike else "", maps)

    def split(self, layer: Layer, flow: Flow, parts: list[str]) -> list[str]:
        amounts = [self.add.total(part, 1) for part in parts]
        return self.router.split(flow.maps, amounts, self.size(layer.output))

    def positive(self, tensor: str, name: str) -> str:
        return self.add.reshape(self.add("Clip", tensor, FLOOR), -1, self.shapes[name][1])

    def sum(self, parts: list[str]) -> str:
        """Add up `parts` with Add, which uses every thread, as Sum does not."""
        return reduce(partial(self.add, "Add"), parts)
