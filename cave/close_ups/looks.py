"""Show a close-up as it was scored, and say what colours it has and where on the object it is."""

import numpy as np
from PIL import Image

from cave.arrays import Bools, Floats, Ints
from cave.close_ups.engine import CloseUpReading
from cave.close_ups.finder import WHOLE
from cave.close_ups.windows import crop
from cave.colours import shares_of
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN

SIDE, CHECK = 128, 8  # pixels along a picture, and along a square of what was left out
BOARD = np.float32(0.8 + 0.08 * ((np.indices((SIDE, SIDE)) // CHECK).sum(axis=0) % 2))
SAMPLES = 80  # Colours are read at about this many pixels along the object.
RIM, ALIKE = 12, 0.08  # how many of those the background may reach in, and how near in RGB
MOST_RIM = 0.75  # of a close-up
REACH = 0.22  # of a part's window: the deviation of the weights that favour its middle
MIDDLE = 0.36, 0.64  # of the object's extent


def picture_of(reading: CloseUpReading, slot: int) -> Image.Image:
    """Draw the close-up, with a chequerboard for all that it leaves out."""
    mask, window = reading.masks[slot], reading.found.windows[slot]
    cover = crop(mask, window, (SIDE, SIDE))
    planes = crop(reading.image * mask, window, (SIDE, SIDE)) * IMAGENET_DEVIATION[:, None, None]
    planes += IMAGENET_MEAN[:, None, None] * cover + BOARD * (1 - cover)
    return Image.fromarray((255 * planes.clip(0, 1)).astype(np.uint8).transpose(1, 2, 0))


def colours_of(reading: CloseUpReading) -> list[dict[str, float]]:
    """Return each colour's share of each close-up. A part's middle counts most, as in its score."""
    windows, found = reading.found.windows, []
    step = max(1, int((windows[WHOLE, 2:] - windows[WHOLE, :2]).max() / SAMPLES))
    masks = reading.masks[:, ::step, ::step]
    pixels = (
        reading.image[:, ::step, ::step].transpose(1, 2, 0) * IMAGENET_DEVIATION + IMAGENET_MEAN
    )
    rim = background(pixels, reading.found.outline[::step, ::step] + masks.max(axis=0) < 0.5)
    for mask, window, located in zip(masks, windows, reading.match.located, strict=True):
        own = mask > 0.9 * mask.max()
        # If little would be left, the object just has the colour of its background.
        rows, columns = np.nonzero(own & ~rim if rim[own].sum() < MOST_RIM * own.sum() else own)
        offsets = (step * np.transpose([columns, rows]) - window[:2]) / (
            window[2:] - window[:2]
        ) - 0.5
        weights = np.exp(-(offsets**2).sum(axis=1) / (2 * REACH**2) * located)
        found.append(shares_of(pixels[rows, columns], weights))
    return found


def background(pixels: Floats, outside: Bools) -> Bools:
    """Flood in from `outside` through its own colours, since an outline has a rim of background."""
    flooded, width = np.pad(outside, 1).ravel(), outside.shape[1] + 2
    colours = np.pad(pixels, ((1, 1), (1, 1), (0, 0))).reshape(-1, 3)
    left = np.flatnonzero(np.pad(~outside, 1))
    for step in (1, -1, width, -width) * RIM:
        beside = left[flooded[left + step]]
        reached = beside[(np.abs(colours[beside] - colours[beside + step]) < ALIKE).all(axis=1)]
        flooded[reached], colours[reached] = True, colours[reached + step]
        left = left[~flooded[left]]
    return flooded.reshape(-1, width)[1:-1, 1:-1]


def place_of(reading: CloseUpReading, slot: int) -> str:
    """Say where the close-up's middle is, within the object as the photo shows it."""
    if slot == WHOLE:
        return "all over"
    window, on = reading.found.windows[slot], reading.masks.max(axis=0) > 0.5
    x, y = (
        _third((window[axis] + window[axis + 2]) / 2, np.flatnonzero(on.any(axis=axis)))
        for axis in (0, 1)
    )
    return f"{('top', '', 'bottom')[y]} {('left', '', 'right')[x]}".strip() or "middle"


def _third(place: float, extent: Ints) -> int:
    if not len(extent):
        return 1
    return int(np.searchsorted(MIDDLE, (place - extent[0]) / (extent[-1] + 1 - extent[0])))
