"""The finder outlines the object and locates its parts. None of its features is scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from cave.arrays import Bools, Floats, Weights
from cave.close_ups.outline import along_edges, main_blobs, object_scores
from cave.close_ups.shots import Read, Shot, Sizes
from cave.close_ups.windows import (
    TINY,
    around,
    bounds,
    centres,
    crop,
    paste,
    places,
    ramp,
    shrunk,
    sources,
    square,
)

WHOLE = 0  # the slot of the whole object's close-up
# Without an object, these shares of the photo are read: all of it, its corners and its centre.
TILES = np.array([
    (0, 0, 1, 1), (0, 0, 0.6, 0.6), (0.4, 0, 1, 0.6),
    (0, 0.4, 0.6, 1), (0.4, 0.4, 1, 1), (0.2, 0.2, 0.8, 0.8),
], np.float32)  # fmt: skip
EDGE = 0.38, 0.5  # Between these scores a pixel fades from grey to its own colour.
MARGIN = 1.1  # The second look is this many of the first one's patches wider than the object.
PART_SIDE, WHOLE_SIDE = 0.66, 1.08  # of the root of the object's area, and of its longer side
LEAST_SIDE = 12.0  # pixels on the canvas
SOFTNESS = 0.1  # A patch belongs to each part by a softmax of its cosines, divided by this.
PART_REACH = 0.094  # of a look's side: the deviation over which a part's patches back each other
SHOWN = 0.15  # A close-up's patch becomes a token if the outline covers this share of it.
FOCUS = 0.17  # of a part's window: the deviation of the weights that favour its middle

ROUND = 0.52  # likewise: its corners beyond this radius are not read, as they show other parts


class Look(NamedTuple):
    window: Floats
    shot: Shot
    class_token: Floats
    tokens: Floats  # n × n, C; less the usual token, and 0 where the patch was not read


class Found(NamedTuple):
    """All that the finder decides. Once it is fixed, a close-up depends only on its own pixels."""

    outline: Floats  # H, W: from 0, where a pixel turns grey, to 1; without any marking
    marking: Floats | None  # H, W: likewise, for a model that has one
    windows: Floats  # slots, 4
    strengths: Floats  # slots: how clearly each was found, where 1 is just enough to be read
    looks: list[Look]
    scores: Floats  # n, n: how far each patch of the first look is on an object


@dataclass(frozen=True)
class Finder:
    """A finder with the `weights` that docs/bundle.md lists. It has a slot for each close-up."""

    weights: Weights

    @property
    def outlines(self) -> bool:
        """Whether the photos show an object. If not, each is read whole."""
        return "hidden" in self.weights

    @property
    def fixed(self) -> int:
        """The number of first slots whose windows follow from the object's bounds alone."""
        return 1 if self.outlines else len(TILES)

    @property
    def marking(self) -> int | None:
        """The slot of the marks, such as a sticker, which are cut out of every other close-up."""
        return int(self.weights["marking"][0]) if "marking" in self.weights else None

    @property
    def residual(self) -> Bools:
        """Mark the slots that take only what the parts cannot explain."""
        slots = np.arange(len(self.weights["parts"]))
        return np.asarray((slots == WHOLE) | (slots == self.marking))

    def find(self, read: Read, image: Floats, allowed: Floats, sizes: Sizes) -> Found:
        """Find the object in `image` (3, H, W), among the pixels (H, W) that are `allowed`."""
        shape, everything = (allowed.shape[0], allowed.shape[1]), around(allowed.shape)
        first = sizes._replace(look=sizes.glance) if self.outlines else sizes
        looks = [self.look(read, image, allowed, everything, first)]
        outline, scores = allowed, looks[0].shot.kept.reshape(first.look, -1)
        if self.outlines:
            scores = self.scores(looks[0])
            on = self._with_included(looks[0], firmly_on(scores))
            window, room = zoom(on, everything, allowed)
            looks.append(last := self.look(read, image, room, window, sizes))
            own = self.scores(last)
            kept = last.shot.kept.reshape(*own.shape)
            refined = along_edges(
                self._with_included(last, own * main_blobs(own)), kept, last.shot.image
            )
            outline = paste(ramp(refined, *EDGE), window, shape) * room
        if "avoided" in self.weights:
            outline = outline * (1 - self._like(looks[-1], "avoided", shape))
        marking = None
        if self.marking is not None:
            marking = outline * self._like(looks[-1], "marks", shape)
            outline = outline * (marking <= 0)
        windows, strengths = self._windows(looks[-1], outline, marking, sizes)
        return Found(outline, marking, windows, strengths, looks, scores)

    def look(self, read: Read, image: Floats, room: Floats, window: Floats, sizes: Sizes) -> Look:
        """Read the patches of a window that lie in `room` (H, W)."""
        shares = crop(room, window, (sizes.look, sizes.look)).reshape(-1)
        kept = (shares > 0.3 * shares.max()) * np.float32(1)
        shot = Shot(crop(image, window, sizes.shape(sizes.look)), kept)
        (tokens,) = read([shot])
        patches = (tokens[1:] - self.weights["mean"]) * kept.reshape(-1, 1)
        return Look(window, shot, tokens[0], patches)

    def scores(self, look: Look) -> Floats:
        """Score each patch (n, n) of a look from 0, for background, to 1."""
        weights = self.weights
        hidden = (_unit(look.tokens) @ weights["hidden"] + weights["lift"]).clip(min=0)
        odds = hidden @ weights["output"] + weights["shift"]
        scores = object_scores(odds, look.tokens, look.shot.kept, weights["ground"])
        return scores.reshape(look.shot.side, -1)

    def shapes(self, tokens: Floats) -> Floats:
        """Return unit vectors that say which part a token is on, and little of whose it is."""
        return _unit((tokens - self.weights["centre"]) @ self.weights["projection"])

    def cut_out(self, image: Floats, found: Found, sizes: Sizes) -> list[Shot]:
        """Return each slot's close-up. Pixels turn grey before they are resized, so none leaks."""
        plain, shots = _masked(image, found.outline), []
        for slot in range(found.windows.shape[0]):
            side, planes = sizes.look if slot == WHOLE else sizes.part, plain
            if found.marking is not None and slot == self.marking:
                planes = _masked(image, found.marking)
            planes = crop(planes, found.windows[slot], sizes.shape(side))
            kept = (shrunk(planes[3], sizes.patch) > SHOWN) * np.float32(1)
            kept, focus = kept.reshape(-1) * (found.strengths[slot] >= 1), np.ones(side**2, "f")
            if slot >= self.fixed and slot != self.marking:
                radii = np.linalg.norm(places(side) / side - 0.5, axis=1)
                kept, focus = kept * (radii < ROUND), np.exp(-((radii / FOCUS) ** 2) / 2)
            shots.append(Shot(planes[:3], kept, focus))
        return shots

    def masks(self, found: Found, shots: Sequence[Shot], sizes: Sizes) -> Floats:
        """Return how much of each pixel (slots, H, W) the close-ups show."""
        masks = []
        for slot, shot in enumerate(shots):
            mask = found.marking if slot == self.marking else found.outline
            assert mask is not None
            kept = shot.kept.reshape(shot.side, -1)
            masks.append(mask * sources(kept, found.windows[slot], sizes.patch, mask.shape))
        return np.stack(masks)

    def _like(self, look: Look, name: str, shape: tuple[int, int]) -> Floats:
        """Mark the pixels (H, W) of the patches that are like any of the vectors called `name`."""
        # It reaches a little beyond those patches, or a mark's rim would stay in view.
        return ramp(paste(self._matches(look, name), look.window, shape), 0.02, 0.1)

    def _with_included(self, look: Look, scores: Floats) -> Floats:
        if "included" not in self.weights:
            return scores
        return np.maximum(scores, self._matches(look, "included"))

    def _matches(self, look: Look, name: str) -> Floats:
        likeness = (_unit(look.tokens) @ self.weights[name].T).max(axis=1)
        return ramp(likeness, 0.95, 1.05).reshape(look.shot.side, -1)

    def _windows(
        self, look: Look, outline: Floats, marking: Floats | None, sizes: Sizes
    ) -> tuple[Floats, Floats]:
        step = (look.window[2] - look.window[0]) / sizes.look
        cover = crop(outline, look.window, (sizes.look, sizes.look))
        if self.outlines:
            box = bounds(ramp(cover, 0.15, 0.4)) * step + look.window[[0, 1, 0, 1]]
        else:
            box = bounds(outline)
        size = np.maximum(box[2:] - box[:2], LEAST_SIDE)
        if self.outlines:
            fixed = square((box[:2] + box[2:]) / 2, WHOLE_SIDE * size.max()).reshape(1, 4)
        else:
            fixed = box[[0, 1, 0, 1]] + TILES * size[[0, 1, 0, 1]]
        spots, strengths = self._parts(look, ramp(cover, 0, 0.35).reshape(-1, 1), sizes)
        located = square(spots * step + look.window[:2], PART_SIDE * np.sqrt(size[0] * size[1]))
        windows = np.concatenate([fixed, located[self.fixed :]])
        slots = np.arange(windows.shape[0])
        if marking is not None:
            edges = bounds(marking)
            side = np.maximum((edges[2:] - edges[:2]).max(), LEAST_SIDE)
            own = (slots == self.marking).reshape(-1, 1)
            windows = windows * ~own + square((edges[:2] + edges[2:]) / 2, side) * own
        return windows, strengths + ((slots < self.fixed) | (slots == self.marking))

    def _parts(self, look: Look, cover: Floats, sizes: Sizes) -> tuple[Floats, Floats]:
        """Return each slot's place in the look, in patches, and its strength there."""
        parts = self.weights["parts"]  # A slot that is no part has zeros.
        cosines = self.shapes(look.tokens) @ parts.T
        odds = np.exp(cosines / SOFTNESS)
        shares = odds / (odds @ self.weights["rivals"]) * cosines.clip(min=0) * cover
        backing = _nearness(sizes.look) @ shares
        # Only the strongest place counts, or two wings would put the window between them.
        weights = shares * (backing / (backing.max(axis=0) + TINY)) ** 3 + TINY**2
        weights = weights / weights.sum(axis=0)
        strengths = (weights * cosines * cover).sum(axis=0) / self.weights["least"]
        return weights.T @ places(sizes.look), strengths


def firmly_on(scores: Floats) -> Floats:
    return ramp(scores, 0.4, 0.6) * main_blobs(scores)


def zoom(on: Floats, window: Floats, allowed: Floats) -> tuple[Floats, Floats]:
    """Return the window of a closer look at the patches that are `on`, and the pixels to read."""
    step = (window[2] - window[0]) / on.shape[0]
    box = bounds(on) * step + window[[0, 1, 0, 1]]
    middle, reach = (box[:2] + box[2:]) / 2, (np.abs(box[2:] - box[:2]) + MARGIN * step) / 2
    limits = bounds(allowed)
    low, high = np.maximum(middle - reach, limits[:2]), np.minimum(middle + reach, limits[2:])
    across, down = (
        ramp(np.minimum(centres(length) - low[axis], high[axis] - centres(length)), -1, 1)
        for axis, length in enumerate(allowed.shape[::-1])
    )
    side = np.maximum((high - low).max(), LEAST_SIDE)
    return square((low + high) / 2, side), allowed * across * down.reshape(-1, 1)


def _masked(image: Floats, mask: Floats) -> Floats:
    """Return the image with its mask as a fourth plane. The network's input is 0 for grey."""
    return np.concatenate([image * mask, mask.reshape(1, *mask.shape)])


def _unit(vectors: Floats) -> Floats:
    return vectors / np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True) + TINY)


@cache
def _nearness(side: int) -> Floats:
    squares = ((places(side)[:, None] - places(side)) ** 2).sum(axis=2)
    return np.exp((-squares / (2 * (PART_REACH * side) ** 2)).clip(min=-20))
