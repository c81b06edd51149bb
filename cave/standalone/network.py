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
    names: dict[str, Operand] = {IMAGE: images}
    for stage in stages:
        names = inlined(add, stage, names)
    return str(names[FEATURES])


def inlined(add: Standard, stage: Graph, inputs: dict[str, Operand]) -> dict[str, Operand]:
    """Add a stage with these `inputs`, and return what each of its names has become."""
    graph = onnx.load_from_string(stage.model).graph
    small = (each for each in graph.initializer if not each.external_data)
    names = inputs | {"": ""} | {each.name: numpy_helper.to_array(each) for each in small}
    names |= {name: add.shared(own) for name, own in (stage.weights | stage.constants).items()}
    for node in graph.node:
        operands = [names[name] for name in node.input]
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        names[node.output[0]] = _spelt_out(add, node.op_type, operands, options)
    return names


def _spelt_out(add: Standard, op: str, inputs: list[Operand], options: dict[str, Any]) -> str:
    if op == "BiasGelu":
        x = add("Add", *inputs)
        factor = add("Add", add("Erf", add("Mul", x, 0.5**0.5)), 1.0)
        return add("Mul", add("Mul", x, 0.5), factor)
    if op == "MultiHeadAttention":
        heads = [add("Reshape", x, np.array([0, 0, options["num_heads"], -1])) for x in inputs[:3]]
        orders = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)
        q, k, v = (add("Transpose", x, perm=p) for x, p in zip(heads, orders, strict=True))
        q = add("Div", q, add("Sqrt", add.floats(add("Shape", q, start=3))))
        logits = add("MatMul", q, k)
        if len(inputs) > 3:  # The last is a bias of attention.
            logits = add("Add", logits, inputs[-1])
        mixed = add("MatMul", add("Softmax", logits), v)
        return add.reshape(add("Transpose", mixed, perm=(0, 2, 1, 3)), 0, 0, -1)
    return add(op, *inputs, **options)
