"""z⁺ for the layers that move relevance between positions, and the routes that it takes."""

from collections.abc import Callable

import numpy as np

from cave.arrays import Floats
from cave.extractor.convolutional import Layer
from cave.tracer.convolutional import kernels
from cave.tracer.convolutional.walk import Flow, Walk


def from_window(walk: Walk, layer: Layer, flow: Flow, window: kernels.Window, taps: Floats) -> Flow:
    """Apply z⁺ one tap of the kernel at a time, so that what goes to each neighbour is known."""
    add, (before, after) = walk.add, walk.sizes(layer)
    reads, writes = window.links(before, after)
    zero_row, count = np.array([0, 0, 1, 0]), after[0] * after[1]
    padded = add("Pad", walk.activation(layer.inputs[0]), zero_row)
    matrices, shifted = list(map(add.constant, taps)), []
    sums: list[str] = []  # the running sum, once there is one
    for read, matrix in zip(reads, matrices, strict=True):
        shifted.append(add("Gather", padded, read))
        sums = [add("Gemm", shifted[-1], matrix, *sums)]
    shares = add("Pad", add("Div", walk.value(flow), add.cut(sums[0], 0, 0, count)), zero_row)

    amounts = []
    back: list[str] = []
    for inputs, matrix, write in zip(shifted, matrices, writes, strict=True):
        passed = add("Mul", add("Gemm", shares, matrix, transB=1), inputs)
        amounts.append(add.total(passed, 1, keep=False))
        back = [walk.sum([*back, add("Gather", passed, write)])]
    stacked = add.cut(add.reshape(add("Concat", *amounts, axis=0), len(taps), -1), 1, 0, count)
    return Flow(back[0], "", walk.router.spread(flow.maps, stacked, window, before, after))


def from_image(walk: Walk, layer: Layer, flow: Flow, window: kernels.Window, taps: Floats) -> Flow:
    """Find only the routes of z⁺ into the image, whose pixels count as ones and end the walk."""
    add, (before, after) = walk.add, walk.sizes(layer)
    inside = (window.links(before, after)[0][:, :-1] < np.prod(before)).astype(np.float32)
    shares = add("Div", walk.value(flow), np.einsum("kp,kc->pc", inside, taps[:, 0], optimize=True))
    amounts = add("Mul", add("Gemm", taps[:, 0], shares, transB=1), inside)
    return Flow("", "", walk.router.spread(flow.maps, amounts, window, before, after))


def resampled(
    walk: Walk,
    source: str,
    flow: Flow,
    rows: Floats,
    columns: Floats,
    through: Callable[[str], str] | None = None,
) -> Flow:
    """Apply z⁺ to `rows @ a @ columns.T` on each channel, and to any layer `through` after it."""
    add, (h, height), (w, width) = walk.add, rows.shape, columns.shape

    def turned(tensor: str) -> str:
        return add("Transpose", tensor, perm=(1, 0, 2))

    def amounts(gain: str, inputs: str, weights: Floats) -> str:
        return add("Mul", add("MatMul", gain, add("Transpose", inputs, perm=(0, 2, 1))), weights)

    grid = add.reshape(walk.activation(source), height, width, -1)
    narrow = turned(add("MatMul", columns, grid))  # w, H, C
    output = add.reshape(turned(add("MatMul", rows, narrow)), h * w, -1)
    gain = through(output) if through else add("Div", walk.value(flow), output)
    gain = turned(add.reshape(gain, h, w, -1))  # w, h, C
    tall = turned(add("MatMul", rows.T, gain))  # H, w, C
    routes = amounts(gain, narrow, rows), amounts(tall, grid, columns)
    back = add.reshape(add("MatMul", columns.T, tall), height * width, -1)
    return Flow(back, walk.activation(source), walk.router.slide(flow.maps, *routes, rows, columns))
