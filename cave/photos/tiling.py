"""A canvas that is larger than the network's, and is read in overlapping tiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from pydantic import Field

from cave.arrays import Floats
from cave.photos.box import Box
from cave.photos.framing import Frame, Framing

Span = tuple[slice, slice]  # rows and columns


class Tile(NamedTuple):
    pixels: Span  # of the canvas
    cells: Span  # of the canvas
    own: Span  # of the tile's cells: those that are nearer its middle than another tile's


class TiledFraming(Framing):
    """A framing in tiles, which keeps the aspect ratio. `height` and `width` are a tile's."""

    side: int = Field(ge=32)  # canvas pixels along a photo's long side
    longest: int = Field(ge=1)  # a longer photo is taken to show more, and not to be finer
    overlap: int = Field(ge=0)  # the pixels that two tiles share, which make whole patches
    ignored: tuple[Box, ...] = ()  # in a photo's pixels

    @property
    def unread(self) -> Sequence[Box]:
        return self.ignored

    def frame(self, size: tuple[int, int], box: Box | Frame) -> Frame:
        """Frame `box` at its photo's scale, since size tells a defect from the grain."""
        if isinstance(box, Frame):
            return box
        scale, tile = self.side / min(max(size), self.longest), np.array([self.width, self.height])
        step = tile - self.overlap
        more = np.ceil(((np.multiply(box.size, scale) - tile) / step).round(6)).clip(min=0)
        width, height = (tile + more * step).astype(int).tolist()
        canvas = self.model_copy(update={"width": width, "height": height})
        frame = canvas.window(size, box, box.centre, (scale, scale))
        return _TiledFrame(**vars(frame)) if more.any() else frame

    def count(self, size: tuple[int, int], box: Box | None = None) -> int:
        """Return the number of tiles in which a photo of that size, or its `box`, is read."""
        canvas = self.frame(size, box or Box(0, 0, *size)).framing
        return len(list(self.tiles((canvas.height, canvas.width), 1)))

    def tiles(self, canvas: Sequence[int], stride: int) -> Iterator[Tile]:
        """Yield the tiles of a canvas of that height and width, with cells of `stride` pixels."""
        axes = []
        for length, tile in zip(canvas, (self.height, self.width), strict=True):
            starts = range(0, length - tile + 1, tile - self.overlap)
            seams = [0, *(start + self.overlap // 2 for start in starts[1:]), length]
            axes.append(
                [
                    (
                        slice(start, start + tile),
                        slice(start // stride, (start + tile) // stride),
                        slice((low - start) // stride, (high - start) // stride),
                    )
                    for start, (low, high) in zip(starts, pairwise(seams), strict=True)
                ]
            )
        return (Tile(*zip(*pair, strict=True)) for pair in product(*axes))

    def stitched(self, parts: Iterator[Floats], canvas: Sequence[int], stride: int) -> Floats:
        """Join the features of each tile in turn into the canvas's features (C, h, w)."""
        whole = np.empty(0, np.float32)
        for tile, part in zip(self.tiles(canvas, stride), parts, strict=True):
            if not whole.size:
                whole = np.empty((len(part), *(side // stride for side in canvas)), part.dtype)
            whole[:, *tile.cells][:, *tile.own] = part[:, *tile.own]
        return whole


@dataclass(frozen=True)
class _TiledFrame(Frame):
    @property
    def source_size(self) -> tuple[int, int]:
        return self.placed.size
