"""Record NumPy arithmetic as ONNX operators, so that one source serves and exports.

Every value is a float of a fixed shape, and a comparison gives 0 or 1.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from cave.graph.standard import Standard

_COMPARISONS = {
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
}
_OPERATORS: dict[Any, str] = _COMPARISONS | {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.maximum: "Max",
    np.minimum: "Min",
    np.matmul: "MatMul",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.exp: "Exp",
    np.sqrt: "Sqrt",
}
Axes = int | tuple[int, ...] | None


class Symbol(NDArrayOperatorsMixin):
    """A tensor in a graph, which stands in for an array. NumPy works out each result's shape."""

    def __init__(self, add: Standard, name: str, shape: Sequence[int]) -> None:
        self.add, self.name, self.shape = add, name, tuple(shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> "Symbol":
        name = self.add(_OPERATORS[ufunc], *map(self._named, inputs))
        with np.errstate(all="ignore"):
            shape = getattr(ufunc, method)(*map(_blank, inputs)).shape
        return Symbol(self.add, self.add.floats(name) if ufunc in _COMPARISONS else name, shape)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, options: Any
    ) -> "Symbol":
        if function not in (np.concatenate, np.stack):
            return NotImplemented
        pieces = [
            each.reshape(1, *each.shape) if function is np.stack else each for each in args[0]
        ]
        name = self.add("Concat", *map(self._named, pieces), axis=options.get("axis", 0))
        return Symbol(self.add, name, function(list(map(_blank, args[0])), **options).shape)

    def __bool__(self) -> bool:
        raise TypeError("a graph cannot branch on a value")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Symbol":
        """Index each axis on its own, so at most one of the indices may be an array."""
        name, indices = self.name, index if isinstance(index, tuple) else (index,)
        for axis, own in reversed(list(enumerate(each for each in indices if each is not None))):
            name = self.add("Gather", name, np.asarray(np.arange(self.shape[axis])[own]), axis=axis)
        return Symbol(self.add, name, ()).shaped(_blank(self)[index].shape)

    @property
    def T(self) -> "Symbol":
        return self.transpose(*reversed(range(len(self.shape))))

    def transpose(self, *order: int) -> "Symbol":
        name = self.add("Transpose", self.name, perm=order)
        return Symbol(self.add, name, _blank(self).transpose(order).shape)

    def reshape(self, *shape: int) -> "Symbol":
        return self.shaped(_blank(self).reshape(shape).shape)

    def shaped(self, shape: tuple[int, ...]) -> "Symbol":
        return Symbol(self.add, self.add("Reshape", self.name, np.array(shape, np.int64)), shape)

    def clip(self, min: float | None = None, max: float | None = None) -> Any:
        values: Any = self
        values = values if min is None else np.maximum(values, min)
        return values if max is None else np.minimum(values, max)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> "Symbol":
        return self._reduced("ReduceSum", axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> "Symbol":
        return self._reduced("ReduceMax", axis, keepdims)

    def _reduced(self, op: str, axis: Axes, keepdims: bool) -> "Symbol":
        axes = np.arange(len(self.shape)) if axis is None else np.ravel(axis)
        name = self.add(op, self.name, axes, keepdims=int(keepdims))
        return Symbol(self.add, name, _blank(self).sum(axis, keepdims=keepdims).shape)

    def _named(self, value: Any) -> str:
        if isinstance(value, Symbol):
            return value.name
        return self.add.shared(np.asarray(value, np.float32))


def _blank(value: Any) -> NDArray[np.float32]:
    return np.zeros(getattr(value, "shape", ()), np.float32)
