"""The views that are learnt from: each object as it is, closer, mirrored, and partly covered."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from skimage import data

from cave.arrays import Bools, Floats
from cave.extractor.network import network_input
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame, Framing
from cave.photos.grid import Grid
from cave_training.data.dataset import Object
from cave_training.data.masks import read_masks

CLOSER = 0.7  # of the box's sides, from the third view on
COVERED, RECTANGLE = (0.2, 0.5), (0.15, 0.4)  # of the canvas's area, and of its sides
AROUND_POINTS = 0.15  # of their span: how far an object is taken to reach beyond its keypoints
_PHOTOS = (
    *("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "camera.png", "coins.png"),
    *("page.png", "motorcycle_left.png"),
)


class View(NamedTuple):
    """One view of an object. Each array but the image has a value for each patch, row by row."""

    image: torch.Tensor
    counted: Bools
    covered: Floats  # the share under a rectangle
    outside: Floats | None  # the share off the object, where labels tell
    grid: Grid


@dataclass(frozen=True)
class Viewer:
    framing: Framing
    patch: int
    seed: int
    flip: bool
    crowded: frozenset[str] = frozenset()  # the hashes of photos with several objects

    def draw(self, item: Object, number: int) -> View:
        """Draw a view. View 0 is what the service would read, and odd ones are partly covered."""
        random = np.random.default_rng([self.seed, int(item.photo.sha256[:8], 16), number])
        box = item.box
        if number > 1:
            size = np.ceil(np.multiply(box.size, CLOSER))
            corner = box[:2] + random.random(2) * (box.size - size)
            box = Box(*np.concatenate([corner, corner + size]).astype(int).tolist())
        elif number and item.photo.sha256 not in self.crowded:  # so that a box teaches the gate
            box = item.photo.whole
        frame = self.framing.frame(item.photo.size, box)
        pixels = np.array(frame.draw(Photo(item.photo.path)))
        covered = cover(pixels, random) if number % 2 else np.zeros(pixels.shape[:2], bool)
        grid, outside = Grid(frame, self.patch), _outside(item, frame)
        order = np.s_[:, :: -1 if self.flip and number % 4 in (1, 2) else 1]
        return View(
            torch.from_numpy(network_input(Image.fromarray(pixels[order]))),
            grid.counted[order].ravel(),
            self._by_patch(covered[order]),
            None if outside is None else self._by_patch(outside[order]),
            grid,
        )

    def _by_patch(self, mask: Bools) -> Floats:
        return np.asarray(Image.fromarray(mask.astype(np.float32)).reduce(self.patch)).ravel()


def cover(pixels: Floats, random: np.random.Generator) -> Bools:
    """Paste scraps of everyday photos over `pixels`, and return where they are."""
    covered, wanted = np.zeros(pixels.shape[:2], bool), random.uniform(*COVERED)
    while covered.mean() < wanted:
        height, width = np.ceil(random.uniform(*RECTANGLE, 2) * covered.shape).astype(int)
        y, x = random.integers(np.subtract(covered.shape, (height, width)) + 1)
        place = np.s_[y : y + height, x : x + width]
        pixels[place], covered[place] = _scrap(random, (width, height)), True
    return covered


def _scrap(random: np.random.Generator, size: tuple[int, int]) -> Floats:
    photo = _everyday()[random.integers(len(_everyday()))]
    sides = np.multiply(photo.size, random.uniform(0.25, 1, 2))
    x, y = random.random(2) * (photo.size - sides)
    region = x, y, x + sides[0], y + sides[1]
    scrap = np.asarray(photo.resize(size, Image.Resampling.BILINEAR, region))
    step = random.choice((1, -1))
    return scrap[:, ::step, random.permutation(3) if random.random() < 0.5 else slice(None)]


@cache
def _everyday() -> list[Image.Image]:
    """Load everyday photos that are installed with scikit-image, so that nothing is downloaded."""
    return [Image.open(Path(Path(data.__file__).parent, name)).convert("RGB") for name in _PHOTOS]


def _outside(item: Object, frame: Frame) -> Bools | None:
    """Return the canvas's pixels that are off the object, or None if no label tells."""
    if item.outlined:
        mask = Image.fromarray(read_masks(item).whole)
    elif len(item.keypoints) > 2:
        points = np.array([(point.x, point.y) for point in item.keypoints])
        reach = AROUND_POINTS * np.ptp(points, axis=0).max()
        corners = np.concatenate([points.min(axis=0) - reach, points.max(axis=0) + reach])
        mask = Image.new("1", item.photo.size)
        mask.paste(1, tuple(corners.round().astype(int).tolist()))
    else:
        return None
    canvas = Image.new("1", (frame.framing.width, frame.framing.height))
    canvas.paste(mask.crop(frame.region).resize(frame.placed.size), frame.placed[:2])
    return ~np.asarray(canvas)
