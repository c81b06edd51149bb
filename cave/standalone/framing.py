"""Add `Framing.frame` and `Frame.draw` to a graph, for the whole of a photo of any size."""

import numpy as np
from onnx import TensorProto

from cave.graph.builder import Operand
from cave.graph.standard import Standard
from cave.photos.framing import MAX_VIEW_SIDE, Framing
from cave.photos.tiling import TiledFraming


class GraphFraming:
    """Sizes are (height, width), and in doubles, so that they round as Python's do."""

    def __init__(self, add: Standard, photo: str, framing: Framing) -> None:
        """Frame `photo`, which is (1, H, W, 3) in floats."""
        self._add, self._photo, self._framing = add, photo, framing
        self.size = add("Cast", add("Shape", photo, start=1, end=3), to=TensorProto.DOUBLE)
        self._tile = self._exact([framing.height, framing.width])
        self._framed: Operand = np.array(False)

    def canvas(self) -> str:
        """Return the canvas (1, H, W, 3). A photo that has already been framed stays as it is."""
        add, framing, size = self._add, self._framing, self.size
        if isinstance(framing, TiledFraming):
            canvas, scale = self._tiled(framing)
        else:
            canvas, fit = self._tile, add("Div", self._tile, size)
            most = add("Mul", add("ReduceMin", fit), self._exact(framing.max_stretch))
            scale = add("Min", fit, most)
        half = self._exact(2)
        origin = add("Sub", add("Div", size, half), add("Div", add("Div", canvas, scale), half))
        start = add("Round", add("Mul", add("Neg", origin), scale))
        start = add("Min", add("Max", start, self._exact(0)), add("Sub", canvas, self._exact(1)))
        stop = add("Min", add("Round", add("Mul", add("Sub", size, origin), scale)), canvas)
        stop = add("Max", stop, add("Add", start, self._exact(1)))
        placed = add("Sub", stop, start)

        # The service shrinks a large photo in two steps, unless it is read in several tiles.
        shrink = add("Min", add("Div", self._exact(MAX_VIEW_SIDE), add.most(size)), self._exact(1))
        view = add("Max", add("Round", add("Mul", size, shrink)), self._exact(1))
        several = add("Greater", add.most(add("Sub", canvas, self._tile)), self._exact(0))
        pixels = self._resized(self._photo, add("Where", several, placed, view))
        pixels, padding = self._resized(pixels, placed), np.array(framing.padding, float)
        margins = self._whole(add("Concat", start, add("Sub", canvas, stop), axis=0))
        # Every axis gets its pads, since ONNX Runtime's optimiser may overlook Pad's `axes`.
        margins = add("Pad", add.reshape(margins, 2, 2), np.array([0, 1, 0, 1]))
        pixels = add("Pad", add("Sub", pixels, padding), add.reshape(margins, 8))
        for x0, y0, x1, y1 in framing.unread:
            corners = (add("Min", self._exact(each), size) for each in ([y0, x0], [y1, x1]))
            low, high = (
                add("Round", add("Add", add("Mul", each, add("Div", placed, size)), start))
                for each in corners
            )
            outside = add("Or", self._outside(canvas, low, high), self._framed)
            pixels = add("Mul", pixels, add.floats(outside))
        return add("Add", pixels, padding)

    def _tiled(self, framing: TiledFraming) -> tuple[str, str]:
        add, size, side = self._add, self.size, self._exact(framing.side)
        step = add("Sub", self._tile, self._exact(framing.overlap))

        def canvas_for(scale: str) -> str:
            more = add("Div", add("Sub", add("Mul", size, scale), self._tile), step)
            more = add("Cast", add("Sub", more, self._exact(5e-7)), to=TensorProto.FLOAT)
            more = add("Cast", add("Relu", add("Ceil", more)), to=TensorProto.DOUBLE)
            return add("Add", self._tile, add("Mul", more, step))

        # A framed photo is a whole number of tiles, and has padding or else the usual long side.
        spare = add.most(add("Sub", canvas_for(self._exact(1)), size))
        ends = add("Gather", add.reshape(self._photo, -1, 3), np.array([0, -1]))
        gaps = add.most(add("Abs", add("Sub", ends, np.array(framing.padding, float))))
        padded = add("Less", add("ReduceMin", gaps, keepdims=0), 0.5)
        usual = add("Less", add("Abs", add("Sub", add.most(size), side)), self._exact(0.5))
        self._framed = add("And", add("Less", spare, self._exact(0.5)), add("Or", padded, usual))
        scale = add("Div", side, add("Min", add.most(size), self._exact(framing.longest)))
        scale = add("Where", self._framed, self._exact(1), scale)
        return canvas_for(scale), scale

    def _outside(self, canvas: str, low: str, high: str) -> str:
        """Mark the pixels (H, W, 1) that lie outside a box."""
        add, lines = self._add, []
        for axis, shape in enumerate([(-1, 1, 1), (-1, 1)]):
            length, first, last = (add("Gather", x, np.array(axis)) for x in (canvas, low, high))
            places = add("Range", self._exact(0), length, self._exact(1))
            inside = add("And", add("Not", add("Less", places, first)), add("Less", places, last))
            lines.append(add.reshape(inside, *shape))
        return add("Not", add("And", *lines))

    def _resized(self, pixels: str, size: str) -> str:
        """Resize as Pillow does: across and then down, rounding to whole levels after each."""
        add = self._add
        planes = add("Transpose", pixels, perm=(0, 3, 1, 2))
        for axis in 3, 2:
            lengths = add("Shape", planes)
            new = add("Gather", self._whole(size), np.array([axis - 2]))
            sizes = add("Where", np.arange(4) == axis, new, lengths)
            planes = add(
                "Resize", planes, "", "", sizes, mode="linear", antialias=1, exclude_outside=1
            )
            planes = add("Floor", add("Add", planes, 0.5))
        return add("Transpose", planes, perm=(0, 2, 3, 1))

    def _exact(self, value: float | list[int]) -> str:
        return self._add.constant(np.array(value, float), np.float64)

    def _whole(self, value: Operand) -> str:
        return self._add("Cast", value, to=TensorProto.INT64)
