"""A graph that any ONNX runtime can run, and the extractor's stages rewritten into one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cave.extractor.network import FEATURES, IMAGE
from cave.graph.builder import Builder, Graph, Operand

NEVER = -1e30  # for what must lose every comparison; infinity would give NaN


class Standard(Builder):
    def whole(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> onnx.ModelProto:
        """With its weights inside, and only the nodes that the `outputs` need."""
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

    def features(self, stages: Sequence[Graph], images: str) -> str:
        names: dict[str, Operand] = {IMAGE: images, "": ""}
        for stage in stages:
            graph = onnx.load_from_string(stage.model).graph
            small = (each for each in graph.initializer if not each.external_data)
            names |= {each.name: numpy_helper.to_array(each) for each in small}
            names |= stage.weights | stage.constants
            for node in graph.node:
                inputs = [names[name] for name in node.input]
                options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
                names[node.output[0]] = self._spelt_out(node.op_type, inputs, options)
        return str(names[FEATURES])

    def most(self, x: Operand, axis: int = -1) -> str:
        return self("ReduceMax", x, np.array([axis]), keepdims=1)

    def floats(self, x: str) -> str:
        return self("Cast", x, to=TensorProto.FLOAT)

    def winners(self, x: str, count: int) -> str:
        """1 at the first maximum of the last axis, which has `count` entries, and otherwise 0."""
        return self.floats(self("Equal", self("ArgMax", x, axis=-1), np.arange(count)))

    def _spelt_out(self, op: str, inputs: list[Operand], options: dict[str, Any]) -> str:
        if op == "BiasGelu":
            x = self("Add", *inputs)
            gate = self("Add", self("Erf", self("Mul", x, 0.5**0.5)), 1.0)
            return self("Mul", self("Mul", x, 0.5), gate)
        if op == "MultiHeadAttention":
            heads = [self("Reshape", x, np.array([0, 0, options["num_heads"], -1])) for x in inputs]
            orders = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)
            q, k, v = (self("Transpose", x, perm=p) for x, p in zip(heads, orders, strict=True))
            q = self("Div", q, self("Sqrt", self.floats(self("Shape", q, start=3))))
            mixed = self("MatMul", self("Softmax", self("MatMul", q, k)), v)
            return self.reshape(self("Transpose", mixed, perm=(0, 2, 1, 3)), 0, 0, -1)
        return self(op, *inputs, **options)
