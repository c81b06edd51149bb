"""Run a model: canvas ─ extractor ─▶ cells ─ head ─▶ match ─ tracer ─▶ maps.

Serving, calibration, the atlas and evaluation all go through here, so what is measured is what
is served.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from cave.arrays import Floats
from cave.extractor.network import network_input
from cave.extractor.runtime import Extractor
from cave.graph.threads import one_blas_thread
from cave.head.base import Head
from cave.head.match import Match, Nearest
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame, Framing
from cave.photos.grid import Grid
from cave.photos.tiling import Tile, TiledFraming
from cave.tracer.runtime import Tracer, Trail

Recall = Callable[[Floats], Floats]  # stands in for the extractor, with features that training kept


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


@dataclass(frozen=True)
class Engine:
    framing: Framing
    extractor: Extractor
    head: Head
    tracer: Tracer

    def read(
        self,
        photo: Photo,
        place: Box | Frame,
        traceable: bool = True,
        recall: Recall | None = None,
    ) -> Reading:
        """Read `place` in `photo`. Unless `traceable`, it is faster, and may batch or `recall`."""
        start = time.perf_counter()
        frame = self.framing.frame(photo.size, place)
        view = frame.view(photo)
        image = network_input(frame.canvas(view))
        if traceable and view.size != frame.view_size:
            view = photo.crop(frame.region, frame.view_size)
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
        match = self.head.match(features, grid.counted, grid.under(photo.hidden))
        if frame.box.area < self.head.calibration.least_area:
            match = replace(match, too_small=True)
        seconds = {"decode": decoded - start, "forward": time.perf_counter() - decoded}
        return Reading(grid, image, view, features, trail, match, seconds)

    def passes(self, size: tuple[int, int]) -> int:
        """Return how many forward passes it takes to read a whole photo of that size."""
        if not isinstance(framing := self.framing, TiledFraming):
            return 1
        canvas = framing.frame(size, Box(0, 0, *size)).framing
        return len(list(framing.tiles((canvas.height, canvas.width), self.extractor.stride)))

    def maps(
        self, reading: Reading, label: int, concepts: Sequence[int], exact: bool = False
    ) -> Floats:
        """Return each concept's relevance on the canvas, as (n, H, W).

        They follow their class's routes, unless `exact`: then each takes a pass of its own.
        """
        match = reading.match.of(label)
        parts = [match.payments * match.cells(label, concept) for concept in concepts]
        reading = replace(reading, match=match)
        if exact and parts:
            return np.array([self.trace(reading, part) for part in parts])
        return self._trace(reading, match.paid_to(label), np.array(parts))

    def all_maps(self, reading: Reading, label: int) -> dict[int, Floats]:
        """Return the map of each of the class's concepts that won a cell, by its index."""
        present = np.flatnonzero(reading.match.contributions[label]).tolist()
        return dict(zip(present, self.maps(reading, label, present), strict=True))

    def trace(self, reading: Reading, payments: Floats) -> Floats:
        """Return the exact relevance (H, W) of any (h, w) selection of the match's payments."""
        return self._trace(reading, payments, payments[None])[0]

    @one_blas_thread
    def _trace(self, reading: Reading, whole: Floats, parts: Floats) -> Floats:
        nearest = reading.match.nearest
        if not (tiles := self._tiles(reading.image)):
            assert reading.trail, "the reading must be traceable"
            directions = self.head.directions(nearest, reading.features)
            return self.tracer.trace(
                reading.trail, directions, whole, parts, self.head.parts_shown(nearest)
            )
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
                maps[:, *pixels] += self.tracer.trace(
                    trail, directions, *paid, self.head.parts_shown(near)
                )
        return maps

    def _tiles(self, image: Floats) -> list[Tile]:
        """List the canvas's tiles. There are none if the network can read it whole."""
        if isinstance(self.framing, TiledFraming) and image.shape[1:] != self.extractor.canvas:
            return list(self.framing.tiles(image.shape[1:], self.extractor.stride))
        return []
