"""Rewrite the extractor's stages with standard operators only."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cave.extractor.network import FEATURES, IMAGE
from cave.graph.builder import Graph, Operand
from cave.graph.standard import Standard


def features_of(add: Standard, stages: Sequence[Graph], images: str) -> str:
    names: dict[str, Operand] = {IMAGE: images, "": ""}
    for stage in stages:
        graph = onnx.load_from_string(stage.model).graph
        small = (each for each in graph.initializer if not each.external_data)
        names |= {each.name: numpy_helper.to_array(each) for each in small}
        names |= stage.weights | stage.constants
        for node in graph.node:
            inputs = [names[name] for name in node.input]
            options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            names[node.output[0]] = _spelt_out(add, node.op_type, inputs, options)
    return str(names[FEATURES])


def _spelt_out(add: Standard, op: str, inputs: list[Operand], options: dict[str, Any]) -> str:
    if op == "BiasGelu":
        x = add("Add", *inputs)
        factor = add("Add", add("Erf", add("Mul", x, 0.5**0.5)), 1.0)
        return add("Mul", add("Mul", x, 0.5), factor)
    if op == "MultiHeadAttention":
        heads = [add("Reshape", x, np.array([0, 0, options["num_heads"], -1])) for x in inputs]
        orders = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)
        q, k, v = (add("Transpose", x, perm=p) for x, p in zip(heads, orders, strict=True))
        q = add("Div", q, add("Sqrt", add.floats(add("Shape", q, start=3))))
        mixed = add("MatMul", add("Softmax", add("MatMul", q, k)), v)
        return add.reshape(add("Transpose", mixed, perm=(0, 2, 1, 3)), 0, 0, -1)
    return add(op, *inputs, **options)
