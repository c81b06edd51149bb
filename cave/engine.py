"""Run a model: canvas ─ extractor ─▶ cells ─ head ─▶ match ─ tracer ─▶ maps.

Serving, calibration, the atlas and evaluation all go through here, so what is measured is what
is served.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from cave.arrays import Floats, unit
from cave.errors import OptionError
from cave.extractor.network import network_input
from cave.extractor.runtime import Extractor
from cave.graph.threads import one_blas_thread
from cave.head.base import CellHead, Head
from cave.head.match import Match, Nearest
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame, Framing
from cave.photos.grid import Grid
from cave.photos.tiling import Tile, TiledFraming
from cave.tracer.runtime import Tracer, Trail

FAINT = 0.02  # about one grey level, as the network is given it
Recall = Callable[[Any], Any]  # stands in for the extractor, with features that training kept


@dataclass(frozen=True)
class Reading:
    grid: Grid
    image: Floats  # what the network read
    view: Image.Image  # the frame's region; at its `view_size`, if the reading is traceable
    features: Floats  # C, h, w
    trail: Trail | None  # if it is traceable, and took one pass
    match: Match
    seconds: dict[str, float]  # by stage

    @property
    def frame(self) -> Frame:
        return self.grid.frame

    @property
    def pooled(self) -> Floats | None:
        """The backbone's summary of the canvas, if it was kept."""
        return self.trail.pooled if self.trail else None

    def feature(self, label: int, concept: int) -> Floats:
        """Return the unit vector by which what a concept matched is compared with its examples."""
        cells = self.features.reshape(len(self.features), -1)
        return unit(cells[:, self.match.best_cell(label, concept)])

    def box(self, label: int, concept: int) -> Box:
        """Return the box in the photo around all that a concept matched."""
        return self.grid.bounds(self.match.cells(label, concept))


@dataclass(frozen=True)
class Engine(ABC):
    framing: Framing
    extractor: Extractor
    head: Head

    @abstractmethod
    def read(
        self,
        photo: Photo,
        place: Box | Frame,
        traceable: bool = True,
        recall: Recall | None = None,
    ) -> Reading:
        """Read `place` in `photo`. Unless `traceable`, it is faster, and may batch or `recall`."""

    @abstractmethod
    def maps(
        self, reading: Reading, label: int, concepts: Sequence[int], exact: bool = False
    ) -> Floats:
        """Return each concept's relevance on the canvas, as (n, H, W)."""

    @abstractmethod
    def closer(self, reading: Reading) -> Match:
        """Return the match that best shows the extent of the object in the reading's box."""

    @abstractmethod
    def known_answer(self, image: Floats) -> tuple[Floats, Floats, Floats]:
        """Return features, logits and two maps for any canvas, even if no concept matches it."""

    def all_maps(self, reading: Reading, label: int) -> dict[int, Floats]:
        """Return the map of each of the class's concepts that was paid, by its index."""
        present = np.flatnonzero(reading.match.contributions[label]).tolist()
        return dict(zip(present, self.maps(reading, label, present), strict=True))

    def passes(self, size: tuple[int, int], box: Box | None = None) -> int:
        """Return how many canvases it takes to read a photo of that size, or its `box`."""
        return 1

    def framed(
        self, photo: Photo, place: Box | Frame, traceable: bool
    ) -> tuple[Frame, Floats, Image.Image]:
        """Return a reading's frame, image and view."""
        frame = self.framing.frame(photo.size, place)
        view = frame.view(photo)
        image = network_input(frame.canvas(view))
        if traceable and view.size != frame.view_size:
            view = photo.crop(frame.region, frame.view_size, frame.framing.levels)
        return frame, image, view


@dataclass(frozen=True)
class CellEngine(Engine):
    """An engine that scores the cells of one pass over the canvas, or over each of its tiles."""

    head: CellHead
    tracer: Tracer

    def read(
        self,
        photo: Photo,
        place: Box | Frame,
        traceable: bool = True,
        recall: Recall | None = None,
    ) -> Reading:
        start = time.perf_counter()
        frame, image, view = self.framed(photo, place, traceable)
        decoded = time.perf_counter()
        extract, trail = recall or self.extractor, None
        if tiles := self._tiles(image):
            assert isinstance(self.framing, TiledFraming)
            parts = (extract(np.ascontiguousarray(image[:, *tile.pixels])) for tile in tiles)
            features = self.framing.stitched(parts, image.shape[1:], self.extractor.stride)
        else:
            trail = self.tracer.forward(image) if traceable else None
            features = trail.features if trail else extract(image)
        grid = Grid(frame, self.extractor.stride)
        if not grid.counted.any():
            raise OptionError("all of that lies in the regions that this model ignores")
        match = self.head.match(features, grid.counted, grid.under(photo.hidden))
        if frame.box.area < self.head.calibration.least_area:
            match = replace(match, too_small=True)
        seconds = {"decode": decoded - start, "forward": time.perf_counter() - decoded}
        return Reading(grid, image, view, features, trail, match, seconds)

    def passes(self, size: tuple[int, int], box: Box | None = None) -> int:
        return self.framing.count(size, box) if isinstance(self.framing, TiledFraming) else 1

    def maps(
        self, reading: Reading, label: int, concepts: Sequence[int], exact: bool = False
    ) -> Floats:
        """Return maps that follow their class's routes, or if `exact` take a pass each."""
        match = reading.match.of(label)
        parts = [match.payments * match.cells(label, concept) for concept in concepts]
        reading = replace(reading, match=match)
        if exact and parts:
            return np.array([self.trace(reading, part) for part in parts])
        if self.head.local:
            return _on_pixels(parts, reading)
        return self._trace(reading, match.paid_to(label), np.array(parts))

    def closer(self, reading: Reading) -> Match:
        return self.head.match(reading.features, reading.grid.cells_in(reading.frame.region))

    def known_answer(self, image: Floats) -> tuple[Floats, Floats, Floats]:
        trail = self.tracer.forward(image)
        cells = trail.features.shape[1:]
        left = np.indices(cells)[1] < cells[1] // 2
        halves = np.array([half / half.sum() for half in (left, ~left)], np.float32)
        directions = unit(trail.features.transpose(1, 2, 0))
        maps = self.tracer.trace(trail, directions, halves.sum(axis=0), halves)
        return trail.features, self.head.match(trail.features, np.ones(cells, bool)).logits, maps

    def trace(self, reading: Reading, payments: Floats) -> Floats:
        """Return the exact relevance (H, W) of any (h, w) selection of the match's payments."""
        return self._trace(reading, payments, payments[None])[0]

    @one_blas_thread
    def _trace(self, reading: Reading, whole: Floats, parts: Floats) -> Floats:
        nearest = reading.match.nearest
        if not (tiles := self._tiles(reading.image)):
            assert reading.trail, "the reading must be traceable"
            directions = self.head.directions(nearest, reading.features)
            return self.tracer.trace(reading.trail, directions, whole, parts)
        # A trail is large, so a tile that was paid is read again.
        maps = np.zeros((len(parts), *reading.image.shape[1:]), np.float32)
        for pixels, cells, own in tiles if len(parts) else ():
            kept = np.zeros_like(whole[cells])
            kept[own] = 1
            if (parts[:, *cells] * kept).any():
                trail = self.tracer.forward(np.ascontiguousarray(reading.image[:, *pixels]))
                near = Nearest._make(values[cells] for values in nearest)
                paid = whole[cells] * kept, parts[:, *cells] * kept
                directions = self.head.directions(near, trail.features)
                maps[:, *pixels] += self.tracer.trace(trail, directions, *paid)
        return maps

    def _tiles(self, image: Floats) -> list[Tile]:
        """List the canvas's tiles. There are none if the network can read it whole."""
        if isinstance(self.framing, TiledFraming) and image.shape[1:] != self.extractor.canvas:
            return list(self.framing.tiles(image.shape[1:], self.extractor.stride))
        return []


def _on_pixels(parts: Sequence[Floats], reading: Reading) -> Floats:
    """Share each part's payments among the pixels around their cells, most to those that stand out.

    A cell is wider than a small defect, and its neighbours see that defect too.
    """
    (x0, y0, x1, y1), stride = reading.frame.placed, reading.grid.stride
    maps = np.zeros((len(parts), *reading.image.shape[1:]), np.float32)
    planes = reading.image[:, y0:y1, x0:x1]
    gaps = [_blurred(plane, 2) - _blurred(plane, 3 * stride) for plane in planes]
    contrast = (np.abs(gaps).max(axis=0) + FAINT) ** 2
    for values, part in zip(maps, parts, strict=True):
        spread = _blurred(part.repeat(stride, 0).repeat(stride, 1), 2 * stride)[y0:y1, x0:x1]
        weights = spread * contrast
        values[y0:y1, x0:x1] = weights * (part.sum() / max(weights.sum(dtype=float), 1e-30))
    return maps


def _blurred(values: Floats, reach: int) -> Floats:
    picture, smooth = Image.fromarray(values.astype(np.float32)), Image.Resampling.BILINEAR
    small = [max(1, side // reach) for side in picture.size]
    return np.asarray(picture.resize(small, smooth).resize(picture.size, smooth))
