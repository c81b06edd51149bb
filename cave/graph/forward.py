"""The forward graph: the network, and then each cell's nearest concept."""

from collections.abc import Sequence

import numpy as np

from cave.graph.builder import Builder, Graph, Shape
from cave.graph.network import FEATURES, IMAGE, Network

VECTORS, OWNERS = "cave/vectors", "cave/owners"
NEAREST, COSINES, RIVALS = "cave/nearest", "cave/cosines", "cave/rivals"


def tapped(name: str) -> str:
    """The output that holds the activation `name`, as (1, h, w, C)."""
    return f"cave/tap/{name}"


def forward_graph(network: Network, taps: Sequence[str] = ()) -> Graph:
    """From IMAGE (n, 3, H, W), unit VECTORS (k, C) and the class that OWNERS gives each.

    It returns FEATURES, and for each cell the NEAREST vector, its cosine, and the best cosine of
    any other owner's.
    """
    add = Builder(network.opset)
    for layer in network.layers:
        inputs = (network.constants.get(name, name) for name in layer.inputs)
        add(layer.op, *inputs, output=layer.output, **layer.attributes)
        if layer.output in taps:
            add("Transpose", layer.output, perm=(0, 2, 3, 1), output=tapped(layer.output))

    cells, last = add("Transpose", FEATURES, perm=(0, 2, 3, 1)), np.array([3])
    products = add("MatMul", cells, add("Transpose", VECTORS))  # n, h, w, k
    lengths = add("Clip", add("ReduceL2", cells, last, keepdims=0), 1e-12)
    add("ArgMax", products, axis=3, keepdims=0, output=NEAREST)
    winner = add("Unsqueeze", add("Gather", OWNERS, NEAREST), last)
    others = add("Where", add("Equal", winner, OWNERS), -1e20, products)
    for name, values in ((COSINES, products), (RIVALS, others)):
        add("Div", add("ReduceMax", values, last, keepdims=0), lengths, output=name)
    shapes: dict[str, Shape] = {
        IMAGE: ("n", *network.shapes[IMAGE][1:]),
        VECTORS: ("k", network.shapes[FEATURES][1]),
        OWNERS: ("k",),
    }
    return add.finish(shapes, [NEAREST, COSINES, RIVALS, FEATURES, *map(tapped, taps)])
