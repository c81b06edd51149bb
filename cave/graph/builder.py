"""Write an ONNX graph, one operator a call."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

IR_VERSION = 10  # fixed, since onnx's default can be newer than ONNX Runtime reads

Operand = str | NDArray[Any] | float
Shape = Sequence[int | str]


class Builder:
    def __init__(self, opset: int) -> None:
        opsets = [helper.make_opsetid("", opset)]
        empty = helper.make_graph([], "cave", [], [])
        self._model = helper.make_model(empty, opset_imports=opsets, ir_version=IR_VERSION)
        self._graph = self._model.graph

    def __call__(self, op: str, *inputs: Operand, output: str = "", **attributes: Any) -> str:
        """Add a node, and return its output's name. Arrays and numbers become constants."""
        output = output or f"cave/{op}/{len(self._graph.node)}"
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        self._graph.node.append(helper.make_node(op, names, [output], **attributes))
        return output

    def finish(self, inputs: Mapping[str, Shape], outputs: Mapping[str, Shape]) -> bytes:
        for side, shapes in ((self._graph.input, inputs), (self._graph.output, outputs)):
            for name, shape in shapes.items():
                side.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return self._model.SerializeToString()

    def _constant(self, value: NDArray[Any] | float) -> str:
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(np.float32, copy=False)
        name = f"cave/constant/{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name
