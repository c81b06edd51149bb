"""Run a model of close-ups. The finder's tokens stand in for cells, but are never scored."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cave.arrays import Floats, unit
from cave.close_ups.extractor import Pass, ShotExtractor
from cave.close_ups.finder import TILES, Found, Look
from cave.close_ups.head import CloseUpHead, CloseUpMatch
from cave.close_ups.shots import Shot
from cave.close_ups.tracer import ShotTracer, on_canvas
from cave.close_ups.windows import paste, shrunk
from cave.engine import Engine, Reading, Recall
from cave.graph.threads import one_blas_thread
from cave.head.match import Match
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame
from cave.photos.grid import Grid

BLUR = 2  # Resizing to the canvas mixes pixels that are up to this far apart on it.


@dataclass(frozen=True)
class CloseUpReading(Reading):
    match: CloseUpMatch
    found: Found
    masks: Floats  # slots, H, W: how much of each pixel it shows
    passes: list[Pass]  # if it is traceable

    @cached_property
    def pooled(self) -> Floats:
        return pooled_of(self.found.looks[0])

    def feature(self, label: int, concept: int) -> Floats:
        return unit(self.match.features[concept, 0])

    def box(self, label: int, concept: int) -> Box:
        """Return the box around what the concept's close-up shows. No other pixel reaches it."""
        frame, shown = self.frame, self.masks[concept] > 0
        xs, ys = (np.flatnonzero(shown.any(axis=axis)) for axis in (0, 1))
        corners = np.array([(xs[0] - BLUR, ys[0] - BLUR), (xs[-1] + 1 + BLUR, ys[-1] + 1 + BLUR)])
        low, high = frame.to_photo(corners).tolist()
        box = Box(*(math.floor(x) - 1 for x in low), *(math.ceil(x) + 1 for x in high))
        return box.shared_with(frame.region)


@dataclass(frozen=True)
class CloseUpEngine(Engine):
    extractor: ShotExtractor
    head: CloseUpHead
    tracer: ShotTracer

    @one_blas_thread
    def read(
        self,
        photo: Photo,
        place: Box | Frame,
        traceable: bool = True,
        recall: Recall | None = None,
    ) -> CloseUpReading:
        start = time.perf_counter()
        frame, image, view = self.framed(photo, place, traceable)
        decoded = time.perf_counter()
        allowed, sizes = allowed_in(frame, photo.hidden), self.extractor.ends.sizes
        found = self.head.finder.find(recall or self.extractor.read, image, allowed, sizes)
        shots, passes, features = self.close_ups(image, found, traceable, recall)
        grid, masks = Grid(frame, sizes.patch), self.head.finder.masks(found, shots, sizes)
        scores = paste(found.scores, found.looks[0].window / sizes.patch, grid.counted.shape)
        match = self.head.placed(
            features,
            shrunk(masks, sizes.patch) > 0,
            found.windows / sizes.patch,
            grid.counted,
            objects=(scores > 0.5) & grid.counted,
            too_small=frame.box.area < self.head.calibration.least_area,
        )
        cells = cells_of(found.looks, grid.counted.shape, sizes.patch)
        seconds = {"decode": decoded - start, "forward": time.perf_counter() - decoded}
        own = found, masks, passes
        return CloseUpReading(grid, image, view, cells, None, match, seconds, *own)

    def close_ups(
        self, image: Floats, found: Found, traceable: bool = False, recall: Recall | None = None
    ) -> tuple[list[Shot], list[Pass], Floats]:
        """Read the close-ups that `found` gives. A slot with nothing to show has zero features."""
        shots = self.head.finder.cut_out(image, found, self.extractor.ends.sizes)
        if traceable:
            passes = self.extractor.passes(shots)
            features = self.extractor.summaries(passes)
        else:
            passes, features = [], (recall or self.extractor.read)(shots)
        shown = np.array([shot.kept.any() for shot in shots])
        return shots, passes, np.array(features) * shown[:, None, None]

    def logits(self, image: Floats, allowed: Floats) -> Floats:
        """Return the logits of a canvas, of which only the `allowed` pixels (H, W) are read."""
        found = self.head.finder.find(
            self.extractor.read, image, allowed, self.extractor.ends.sizes
        )
        return self.head.judged(self.close_ups(image, found)[2])[0].sum(axis=1)

    def maps(
        self, reading: Reading, label: int, concepts: Sequence[int], exact: bool = False
    ) -> Floats:
        """Return each concept's relevance on the canvas. It is exact whatever is asked."""
        assert isinstance(reading, CloseUpReading)
        amounts = {slot: reading.match.contributions[label][slot] for slot in concepts}
        return self.trace(reading, self.head.readout(reading.match.features, label), amounts)

    @one_blas_thread
    def trace(self, reading: Reading, readout: Floats, amounts: dict[int, float]) -> Floats:
        """Trace an amount of each of some slots to the canvas, by its row of a `readout`."""
        assert isinstance(reading, CloseUpReading) and reading.passes, "it must be traceable"
        directions = self.head.directions(reading.match.features, readout)
        wanted = {slot: directions[slot] for slot, amount in amounts.items() if amount}
        shares = self.tracer.trace(reading.passes, wanted, self.head.weights["centre"])
        maps = np.zeros((len(amounts), *reading.image.shape[1:]), np.float32)
        for values, (slot, amount) in zip(maps, amounts.items(), strict=True):
            if amount:
                window, mask = reading.found.windows[slot], reading.masks[slot]
                values += on_canvas(amount * shares[slot], window, mask)
        return maps

    def closer(self, reading: Reading) -> Match:
        return reading.match

    def known_answer(self, image: Floats) -> tuple[Floats, Floats, Floats]:
        """Answer with fixed windows, since the finder's near ties may go either way."""
        slots, (height, width) = self.head.most_concepts, image.shape[1:]
        everywhere = np.ones((height, width), np.float32)
        windows = np.resize(TILES, (slots, 4)) * np.array([width, height] * 2, np.float32)
        found = Found(everywhere, None, windows, np.ones(slots), [], everywhere)
        _, passes, features = self.close_ups(image, found, traceable=True)
        centre = self.head.weights["centre"]
        shares = self.tracer.trace(passes, {n: features[n] - centre for n in (0, 1)}, centre)
        maps = np.array([on_canvas(shares[n], windows[n], everywhere) for n in (0, 1)])
        logits = self.head.judged(features)[0].sum(axis=1)
        return self.extractor(image), logits, maps


def allowed_in(frame: Frame, hidden: Sequence[Box] = ()) -> Floats:
    """Mark with 1 the canvas's pixels that may be read: those that count, and are not hidden."""
    allowed = np.zeros((frame.framing.height, frame.framing.width), np.float32)
    counted = frame.box if frame.framing.counted == "box" else frame.region
    for box, value in [(counted, 1), *((box, 0) for box in hidden)]:
        if (box := box.shared_with(frame.region)).area:
            x0, y0, x1, y1 = frame.to_canvas(np.reshape(box, (2, 2))).round().astype(int).ravel()
            allowed[y0 : max(y1, y0 + value), x0 : max(x1, x0 + value)] = value
    return allowed


def pooled_of(look: Look) -> Floats:
    """Return a look's class token and mean patch, which is what a linear classifier reads."""
    return np.append(look.class_token, look.tokens.sum(axis=0) / max(look.shot.kept.sum(), 1))


def cells_of(looks: Sequence[Look], shape: tuple[int, ...], stride: int) -> Floats:
    """Give each cell (C, h, w) the token of the closest look that read its place."""
    spots = (np.indices(shape)[::-1].reshape(2, -1).T + 0.5) * stride
    cells = np.zeros((len(spots), looks[0].tokens.shape[1]), np.float32)
    for window, shot, _, tokens in looks:
        side = shot.side
        at = np.floor((spots - window[:2]) / (window[2:] - window[:2]) * side).astype(int)
        numbers = at.clip(0, side - 1) @ (1, side)
        read = ((at >= 0) & (at < side)).all(axis=1) & (shot.kept[numbers] > 0)
        cells[read] = tokens[numbers[read]]
    return cells.T.reshape(-1, *shape)
