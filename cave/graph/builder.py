"""Write an ONNX graph, one operator a call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

IR_VERSION = 10  # fixed, since onnx's default can be newer than ONNX Runtime reads
MICROSOFT = "com.microsoft"  # the domain of ONNX Runtime's own operators
LARGE = 4096  # bytes; smaller constants stay in the graph, where shape inference can read them

Operand = str | NDArray[Any] | float
Shape = Sequence[int | str]


@dataclass(frozen=True)
class Graph:
    model: bytes
    weights: dict[str, NDArray[Any]]  # kept apart, since serialising them would copy them twice
    # Inputs that are the same in every run. Left out of the graph, they let models share it.
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)


class Builder:
    def __init__(self, opset: int = 18) -> None:
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
        empty = helper.make_graph([], "cave", [], [])
        self._model = helper.make_model(empty, opset_imports=opsets, ir_version=IR_VERSION)
        self._graph = self._model.graph
        self._weights: dict[str, NDArray[Any]] = {}
        self._given: dict[str, NDArray[Any]] = {}

    def __call__(self, op: str, *inputs: Operand, output: str = "", **attributes: Any) -> str:
        """Add a node, and return its output's name. Arrays and numbers become constants."""
        output = output or f"cave/{op}/{len(self._graph.node)}"
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        self._graph.node.append(helper.make_node(op, names, [output], **attributes))
        return output

    def constant(self, value: NDArray[Any] | float, floats: type = np.float32) -> str:
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(floats, copy=False)
        name = f"cave/constant/{len(self._graph.initializer)}"
        if array.nbytes < LARGE or array.dtype == object:
            self._graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        self._weights[name] = np.ascontiguousarray(array)
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        stub = self._graph.initializer.add(name=name, dims=array.shape, data_type=kind)
        stub.data_location = TensorProto.EXTERNAL
        stub.external_data.add(key="location", value="memory")
        return name

    def given(self, name: str, value: NDArray[Any]) -> str:
        """Add a constant that is fed in as an input, and so may be of any size."""
        self._given[name] = np.ascontiguousarray(value, np.float32)
        return name

    def reshape(self, tensor: str, *shape: int) -> str:
        return self("Reshape", tensor, np.array(shape))

    def total(self, tensor: str, axis: int, keep: bool = True) -> str:
        return self("ReduceSum", tensor, np.array([axis]), keepdims=int(keep))

    def cut(self, tensor: str, axis: int, start: int, stop: int) -> str:
        return self("Slice", tensor, *np.array([[start], [stop], [axis]]))

    def finish(self, inputs: Mapping[str, Shape], outputs: Sequence[str]) -> Graph:
        free = {name: any_size(name, value.ndim) for name, value in self._given.items()}
        for name, shape in {**inputs, **free}.items():
            self._graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        self._graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        return Graph(self._model.SerializeToString(), self._weights, self._given)


def any_size(name: str, axes: int) -> Shape:
    return [f"{name}/{axis}" for axis in range(axes)]
