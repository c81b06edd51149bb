"""Where a network's cells lie in the photo."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cave.arrays import Bools, Floats
from cave.photos.box import Box
from cave.photos.framing import Frame


@dataclass(frozen=True)
class Grid:
    frame: Frame
    stride: int  # canvas pixels to a cell

    @cached_property
    def centres(self) -> Floats:
        """The cells' centres (h, w, 2), in the photo's pixels."""
        framing = self.frame.framing
        rows, columns = np.indices((framing.height // self.stride, framing.width // self.stride))
        return self.frame.to_photo((np.stack([columns, rows], axis=-1) + 0.5) * self.stride)

    @cached_property
    def counted(self) -> Bools:
        """The cells that pay into the logits."""
        frame = self.frame
        cells = self.cells_in(frame.box if frame.framing.counted == "box" else frame.region)
        return cells & ~self.under(frame.framing.unread)

    def cells_in(self, box: Box) -> Bools:
        """Mark the cells centred in `box`, or its nearest row or column if it is thinner."""
        inside = []
        for axis, line in enumerate((self.centres[0, :, 0], self.centres[:, 0, 1])):
            low, high = box[axis], box[axis + 2]
            hit = (line >= low) & (line < high)
            hit[np.abs(line - (low + high) / 2).argmin()] = True
            inside.append(hit)
        return np.outer(inside[1], inside[0])

    def under(self, boxes: Sequence[Box]) -> Bools:
        """Mark the cells that are centred in any of the `boxes`."""
        xs, ys = self.centres[0, :, 0], self.centres[:, 0, 1]
        cells = np.zeros((len(ys), len(xs)), bool)
        for x0, y0, x1, y1 in boxes:
            cells[slice(*np.searchsorted(ys, (y0, y1))), slice(*np.searchsorted(xs, (x0, x1)))] = (
                True
            )
        return cells

    def runs(self, cells: Bools) -> list[Box]:
        """Return the marked cells as boxes in the photo, one for each run along a row."""
        edges, region = np.diff(np.pad(cells, ((0, 0), (1, 1))).astype(int)), self.frame.region
        starts, ends = np.argwhere(edges > 0), np.argwhere(edges < 0) + np.array([1, 0])
        corners = np.stack([starts, ends], axis=1)[..., ::-1] * self.stride
        pixels = self.frame.to_photo(corners).clip(region[:2], region[2:]).round().astype(int)
        return [box for row in pixels.reshape(-1, 4).tolist() if (box := Box(*row)).area]

    def bounds(self, cells: Bools) -> Box:
        """Return the box in the photo that holds the marked cells."""
        rows, columns = (indices.tolist() for indices in cells.nonzero())
        return self.box_of(min(columns), rows[0], max(columns) + 1, rows[-1] + 1)

    def box_of(self, left: int, top: int, right: int, bottom: int) -> Box:
        """Return the box in the photo between those edges of the columns and rows."""
        xs, ys = self._edges
        return Box(*map(math.floor, (xs[left], ys[top])), *map(math.ceil, (xs[right], ys[bottom])))

    @cached_property
    def _edges(self) -> list[list[float]]:
        """The edges of the columns and of the rows, in the photo's pixels."""
        frame = self.frame
        steps = np.arange(max(self.centres.shape[:2]) + 1)[:, None] * self.stride
        return list(frame.to_photo(steps).clip(frame.region[:2], frame.region[2:]).T.tolist())
