"""A linear layer: fold its neighbours into it, and add it to a graph at any precision."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from cave.arrays import Floats
from cave.extractor.network import Precision
from cave.graph.builder import MICROSOFT, Builder

LARGEST = 63  # seven bits: without VNNI, a CPU's sum of two eight-bit products can overflow


class Linear(NamedTuple):
    weight: Floats  # inputs, outputs
    bias: Floats

    def scaled(self, scale: Floats) -> "Linear":
        return Linear(self.weight * scale, self.bias * scale)

    def after_norms(self, *norms: tuple[Floats, Floats]) -> "Linear":
        """Fold in the gain and shift of the layer norms whose outputs it reads side by side.

        The norms' centring goes in too. It changes no output, and a gradient then needs none.
        """
        gains, shifts = map(np.array, zip(*norms, strict=True))
        weight = self.weight.reshape(*gains.shape, -1) * gains[..., None]
        weight -= weight.mean(axis=1, keepdims=True)
        return Linear(weight.reshape(self.weight.shape), self.bias + shifts.ravel() @ self.weight)

    def __call__(
        self,
        add: Builder,
        x: str,
        precision: Precision = "fp32",
        uneven: bool = False,
        output: str = "",
    ) -> str:
        return add("Add", self.product(add, x, precision, uneven), self.bias, output=output)

    def product(
        self,
        add: Builder,
        x: str,
        precision: Precision = "fp32",
        uneven: bool = False,
        output: str = "",
    ) -> str:
        """Add the product of `x` and the weight to the graph, without the bias.

        In int8 the rows of `x` share one scale. If they are `uneven`, a few would take all of
        it, and in fp16 a small gradient would vanish, so each is first brought to the same size.
        """
        if precision == "fp32":
            # A MatMul would be fused with the next Add into a Gemm with a bias, which is slower.
            return add("Gemm", x, self.weight, output=output)
        if uneven:
            peaks = add("Add", add("ReduceMax", add("Abs", x), np.array([1])), 1e-30)
            even = self.product(add, add("Div", x, peaks), precision)
            return add("Mul", even, peaks, output=output)
        if precision == "fp16":
            half = add(
                "Gemm",
                add("Cast", x, to=TensorProto.FLOAT16),
                add.constant(self.weight, np.float16),
            )
            return add("Cast", half, to=TensorProto.FLOAT, output=output)
        steps = np.maximum(np.abs(self.weight).max(axis=0), 1e-30) / LARGEST
        levels = np.round(self.weight / steps).astype(np.int8)
        return add("DynamicQuantizeMatMul", x, levels, steps, output=output, domain=MICROSOFT)

    def back(self, add: Builder, gradient: str, precision: Precision = "fp32") -> str:
        """Add the nodes that turn the gradient at the layer's output into that at its input."""
        return self._replace(weight=self.weight.T).product(add, gradient, precision, uneven=True)
