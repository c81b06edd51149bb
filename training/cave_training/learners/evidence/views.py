"""The altered views that are learnt from beside the plain one: shifted, mirrored and covered."""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

from cave.arrays import Bools, Floats
from cave.close_ups.finder import Finder, Found
from cave.close_ups.shots import Shot, Sizes
from cave.extractor.network import network_input

FEW, MANY = 400, 1200  # objects: up to the first each has three views, and beyond the second one
SHIFT, GROWTH = 0.06, 0.12  # deviations of a window's place and log size, relative to its side
COVERED, RECTANGLE = (0.2, 0.5), (0.15, 0.4)  # of the canvas's area, and of its sides
STICKERS = 0.15  # the share of scraps that are a drawn label
_PHOTOS = (
    *("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "camera.png", "coins.png"),
    *("page.png", "motorcycle_left.png", "logo.png", "clock_motion.png", "color.png"),
)


class Change(IntEnum):
    """What a view does to its photo. Every altered view also has its windows shifted."""

    PLAIN = 0
    SHIFTED = 1
    MIRRORED = 2
    COVERED = 3


def view_count(wanted: int, objects: int) -> float:
    """Return the views for each object. With 1.5, every other object has a covered one."""
    return wanted or (3 if objects <= FEW else 1.5 if objects <= MANY else 1)


def changes_of(key: int, count: float, flip: bool) -> list[Change]:
    """List an object's views. Its `key` decides which change comes first, so that all are tried."""
    turns = Change.MIRRORED if flip else Change.SHIFTED, Change.COVERED
    own = int(count) if key % 2 else math.ceil(count)
    return [Change.PLAIN, *(turns[(key + view) % 2] for view in range(1, own))]


def altered(
    finder: Finder,
    image: Floats,
    found: Found,
    sizes: Sizes,
    change: Change,
    random: np.random.Generator,
) -> list[Shot]:
    """Return the close-ups of one view. The finder's passes are not repeated for it."""
    if change == Change.COVERED:
        scraps, hidden = covered(image, random)
        # The finder cuts some of what covers an object out of its outline, and misses some.
        if finder.outlines and random.random() < 0.5:
            found = found._replace(outline=found.outline * ~hidden)
        else:
            image = scraps
    if change != Change.PLAIN:  # This is drawn last, so that a new slot changes no other's view.
        (low, high), draws = (
            np.hsplit(found.windows, 2),
            random.normal(size=(len(found.windows), 3)),
        )
        middle = (low + high) / 2 + SHIFT * draws[:, :2] * (high - low)
        reach = (high - low) / 2 * np.exp(GROWTH * draws[:, 2:])
        found = found._replace(windows=np.hstack([middle - reach, middle + reach], dtype="f"))
    shots = finder.cut_out(image, found, sizes)
    return list(map(_mirrored, shots)) if change == Change.MIRRORED else shots


def with_hole(found: Found, holes: Sequence[Bools], random: np.random.Generator) -> Found:
    """Cut another photo's mark out of an unmarked one, or the hole would give its class away."""
    if found.marking is not None and found.marking.any():
        return found
    return found._replace(outline=found.outline * ~holes[int(random.integers(len(holes)))])


def covered(image: Floats, random: np.random.Generator) -> tuple[Floats, Bools]:
    """Paste scraps of everyday photos over a copy of `image` (3, H, W), and mark where they are."""
    image, hidden = image.copy(), np.zeros(image.shape[1:], bool)
    wanted = random.uniform(*COVERED)
    while hidden.mean() < wanted:
        height, width = np.ceil(random.uniform(*RECTANGLE, 2) * hidden.shape).astype(int).tolist()
        y, x = random.integers(np.subtract(hidden.shape, (height, width)) + 1)
        place = np.s_[y : y + height, x : x + width]
        make = _sticker if random.random() < STICKERS else _scrap
        image[:, *place], hidden[place] = network_input(make(random, (width, height))), True
    return image, hidden


def _mirrored(shot: Shot) -> Shot:
    kept = shot.kept.reshape(shot.side, -1)[:, ::-1]
    return shot._replace(image=shot.image[..., ::-1], kept=kept.ravel())


def _scrap(random: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    photo = _everyday()[random.integers(len(_everyday()))]
    sides = np.multiply(photo.size, random.uniform(0.4, 1, 2))
    x, y = random.random(2) * (photo.size - sides)
    region = x, y, x + sides[0], y + sides[1]
    scrap = np.asarray(photo.resize(size, Image.Resampling.BILINEAR, region))
    channels = random.permutation(3) if random.random() < 0.5 else slice(None)
    return Image.fromarray(scrap[:, :: random.choice((1, -1)), channels])


def _sticker(random: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    paper, ink = map(tuple, random.integers(0, 256, (2, 3)).tolist())
    sticker = Image.new("RGB", size, paper)
    text = "".join(map(chr, random.integers(ord("0"), ord("z"), random.integers(2, 8))))
    middle, height = (size[0] / 2, size[1] / 2), max(4, min(size) * random.uniform(0.2, 0.6))
    ImageDraw.Draw(sticker).text(middle, text, ink, anchor="mm", font_size=height)
    return sticker


@cache
def _everyday() -> list[Image.Image]:
    """Load everyday photos that are installed with scikit-image, so that nothing is downloaded."""
    photos = [Image.open(Path(data.__file__).with_name(name)).convert("RGB") for name in _PHOTOS]
    return [photo.reduce(2) for photo in photos]
