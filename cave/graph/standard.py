"""A graph that any ONNX runtime can run."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from cave.arrays import Ints
from cave.graph.builder import Builder, Operand

NEVER = -1e30  # It loses every comparison, where infinity would give NaN.


class Standard(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._shared: dict[tuple[object, ...], str] = {}

    def shared(self, value: NDArray[Any]) -> str:
        """Add a constant, unless an equal one was added in this way."""
        key = value.dtype, value.shape, sha256(value.tobytes()).digest()
        if key not in self._shared:
            self._shared[key] = self.constant(value)
        return self._shared[key]

    def whole(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> onnx.ModelProto:
        """Finish the model with its weights inside, and only the nodes that the `outputs` need."""
        needed, nodes = {each.name for each in outputs}, []
        for node in reversed(self._graph.node):
            if node.output[0] in needed:
                needed.update(node.input)
                node.output.extend([f"{node.output[0]}/places"] * (node.op_type == "TopK"))
                nodes.append(node)
        constants = [
            numpy_helper.from_array(self._weights[c.name], c.name) if c.external_data else c
            for c in self._graph.initializer
            if c.name in needed
        ]
        graph = helper.make_graph(nodes[::-1], "cave", inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=self._model.opset_import[:1], ir_version=8)

    def most(self, x: Operand, axis: int = -1) -> str:
        return self("ReduceMax", x, np.array([axis]), keepdims=1)

    def floats(self, x: str) -> str:
        return self("Cast", x, to=TensorProto.FLOAT)

    def winners(self, x: str, count: int) -> str:
        """Mark with 1 the first maximum of the last axis, which has `count` entries."""
        return self.floats(self("Equal", self("ArgMax", x, axis=-1), np.arange(count)))

    def highest(self, values: str, count: str) -> str:
        count = self("Cast", self.reshape(count, 1), to=TensorProto.INT64)
        return self("TopK", values, count, axis=0)

    def grouped(self, cosines: str, groups: Sequence[Ints]) -> str:
        """Gather each group's columns into (cells, groups, columns), which is padded with -2."""
        places = np.full((len(groups), max(1, *map(len, groups))), -1)
        for row, own in zip(places, groups, strict=True):
            row[: len(own)] = own
        return self("Where", places >= 0, self("Gather", cosines, places.clip(min=0), axis=1), -2.0)
