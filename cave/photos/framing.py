"""Place a photo on the network's canvas, and carry coordinates and maps back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, field_validator

from cave.arrays import Floats
from cave.graph.threads import one_blas_thread
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.depth import Levels

MAX_VIEW_SIDE = 1024
BAND = 32  # rows of a resizing matrix that are multiplied at once, without the zeros beside them
Bands = list[tuple[int, Floats]]  # each with its first column


class Framing(BaseModel):
    """How a bundle wants photos placed. Training and serving both go through `frame`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    height: int = Field(ge=32)
    width: int = Field(ge=32)
    fill: float = Field(gt=0, le=1)
    """The share of the canvas that a box spans."""
    max_stretch: float = Field(ge=1)
    """How far the aspect ratio may bend to fill the canvas."""
    padding: tuple[int, int, int]
    """The colour beyond the photo's edge."""
    counted: Literal["box", "photo"]
    """The cells that pay: those in the `box`, or all on the `photo`."""
    levels: Levels | None = Field(None, exclude_if=lambda levels: levels is None)
    """The values that are black and white in a photo of over eight bits. Training fits them."""

    @field_validator("levels")
    @classmethod
    def _rising(cls, levels: Levels | None) -> Levels | None:
        if levels and not 0 < levels[1] - levels[0] < np.inf:
            raise ValueError("give the value of black, and then a higher one for white")
        return levels

    @property
    def unread(self) -> Sequence[Box]:
        """The regions of a photo that are painted as padding, and count for nothing."""
        return ()

    def frame(self, size: tuple[int, int], box: "Box | Frame") -> "Frame":
        """Centre `box`, of a photo of `size`, on the canvas. A frame is already placed."""
        if isinstance(box, Frame):
            return box
        # A margin that the photo cannot supply would only be padding.
        extent_x = min(box.width / self.fill, size[0])
        extent_y = min(box.height / self.fill, size[1])
        fit_x, fit_y = self.width / extent_x, self.height / extent_y
        most = min(fit_x, fit_y) * self.max_stretch
        scale = min(fit_x, most), min(fit_y, most)
        centre = (
            min(max(box.centre[0], extent_x / 2), size[0] - extent_x / 2),
            min(max(box.centre[1], extent_y / 2), size[1] - extent_y / 2),
        )
        return self.window(size, box, centre, scale)

    def window(
        self,
        size: tuple[int, int],
        box: Box,
        centre: tuple[float, float],
        scale: tuple[float, float],
    ) -> "Frame":
        """Put the photo's point `centre` in the middle, at `scale` canvas pixels to its one."""
        x0, x1, left, right = _span(size[0], self.width, centre[0], scale[0])
        y0, y1, top, bottom = _span(size[1], self.height, centre[1], scale[1])
        return Frame(self, box, Box(x0, y0, x1, y1), Box(left, top, right, bottom))


def view_size(size: tuple[int, int]) -> tuple[int, int]:
    shrink = min(1.0, MAX_VIEW_SIDE / max(size))
    width, height = (max(1, round(side * shrink)) for side in size)
    return width, height


def _span(photo: int, canvas: int, centre: float, scale: float) -> tuple[int, int, int, int]:
    """Return, along one axis, the whole photo pixels in view and the canvas pixels they cover."""

    def whole(start: float, stop: float, limit: int) -> tuple[int, int]:
        first = min(max(round(start), 0), limit - 1)
        return first, max(min(round(stop), limit), first + 1)

    origin = centre - canvas / scale / 2
    first, last = whole(origin, origin + canvas / scale, photo)
    start, stop = -origin * scale, (photo - origin) * scale
    return first, last, *whole(start, stop, canvas)


@dataclass(frozen=True)
class Frame:
    """One placement: `region` of the photo is stretched over `placed` on the canvas."""

    framing: Framing
    box: Box
    region: Box
    placed: Box

    @property
    def view_size(self) -> tuple[int, int]:
        """The size of maps and overlays: the region's, unless that is too large."""
        return view_size(self.region.size)

    @property
    def draft_size(self) -> tuple[int, int]:
        """The size that is enough to draw the canvas: the view's, unless the region is large."""
        shrink = 1.5 * self.scale.max()
        if shrink * max(self.region.size) >= MAX_VIEW_SIDE or self.view_size == self.region.size:
            return self.view_size
        width, height = (max(1, round(side * shrink)) for side in self.region.size)
        return width, height

    @property
    def source_size(self) -> tuple[int, int] | None:
        """The size to draw the canvas from, if a view's is not enough."""
        return None

    @property
    def scale(self) -> Floats:
        return np.divide(self.placed.size, self.region.size)

    def to_canvas(self, points: Floats) -> Floats:
        return (points - self.region[:2]) * self.scale + self.placed[:2]

    def to_photo(self, points: Floats) -> Floats:
        return (points - self.placed[:2]) / self.scale + self.region[:2]

    def view(self, photo: Photo) -> Image.Image:
        """Decode the region, at a size that is enough to draw the canvas from."""
        size = self.source_size or (self.draft_size if photo.drafts else self.view_size)
        return photo.crop(self.region, size, self.framing.levels)

    def draw(self, photo: Photo) -> Image.Image:
        """Draw the photo's canvas. Training and serving both do it this way."""
        return self.canvas(self.view(photo))

    def canvas(self, view: Image.Image) -> Image.Image:
        """Draw `view`, a picture of the region at any size, in its place."""
        canvas = Image.new("RGB", (self.framing.width, self.framing.height), self.framing.padding)
        canvas.paste(view.resize(self.placed.size, Image.Resampling.BILINEAR), self.placed[:2])
        for box in self.framing.unread:
            if (shown := box.shared_with(self.region)).area:
                corners = self.to_canvas(np.reshape(shown, (2, 2))).round().astype(int)
                canvas.paste(self.framing.padding, Box(*corners.ravel().tolist()))
        return canvas

    @one_blas_thread
    def to_view(self, values: Floats) -> tuple[Floats, float]:
        """Resize a canvas map to the view, keeping sums. Return it and the sum on the padding."""
        x0, y0, x1, y1 = self.placed
        rows, columns = self._spreads
        beyond = values.copy()
        beyond[y0:y1, x0:x1] = 0
        wide = _banded(columns, values[y0:y1, x0:x1].T)
        return _banded(rows, wide.T), float(beyond.sum(dtype=np.float64))

    @cached_property
    def _spreads(self) -> tuple[Bands, Bands]:
        width, height = self.view_size
        return _spread(self.placed.height, height), _spread(self.placed.width, width)


def _banded(bands: Bands, values: Floats) -> Floats:
    return np.concatenate([band @ values[start : start + band.shape[1]] for start, band in bands])


@lru_cache(maxsize=64)
def _spread(source: int, target: int) -> Bands:
    """Return a (target, source) resizing matrix whose columns add up to 1, which keeps sums.

    A source pixel is a tent on the line, and each target pixel takes the part that lies over it.
    Mirroring at the two ends keeps a flat map flat.
    """
    edges = np.linspace(0, source, target + 1)[:, None]
    centres = np.arange(source) + 0.5

    def below(x: Floats) -> Floats:
        x = x.clip(-1, 1)
        return 0.5 + x - x * np.abs(x) / 2

    total = below(edges - centres) + below(edges + centres) + below(edges - 2 * source + centres)
    bands = np.split(np.diff(total, axis=0).astype(np.float32), range(BAND, target, BAND))
    used = [np.flatnonzero(np.abs(band).max(axis=0) > 1e-12) for band in bands]
    return [
        (own[0], band[:, own[0] : own[-1] + 1].copy())
        for band, own in zip(bands, used, strict=True)
    ]
