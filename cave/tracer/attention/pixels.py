"""Share each patch's relevance among the pixels around it, so that a map follows edges.

A transformer reads a patch as a whole. So detail finer than a patch comes from the photo's
colours, and not from the model.
"""

from functools import lru_cache

import numpy as np
from PIL import Image

from cave.arrays import Floats
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN

COLOURS = 12  # in the canvas's palette
TOLERANCE = 0.09  # the distance in RGB, from 0 to 1, within which a pixel shares in a colour
REACH = 0.6  # how far a patch's relevance spreads, as a deviation in patches
SURROUNDINGS = 1.5  # over how many patches a colour's usual relevance is judged, likewise
CONTRAST = 1.5  # the power of that usual relevance, by which a patch's colours share its own
TINY = 1e-12


def to_pixels(image: Floats, whole: Floats, parts: Floats) -> Floats:
    """Maps (n, H, W) with the sums of `parts` (n, rows, columns), which are parts of `whole`.

    A patch's relevance is divided among its colours, in favour of those that are relevant all
    around it: the object's, and not the background's. Each colour's share then goes to the
    pixels of that colour nearby.
    """
    (rows, columns), (height, width) = whole.shape, image.shape[1:]
    members = _memberships(image)  # colours, H, W
    amounts = (
        _pooling(rows, height) @ members @ _pooling(columns, width).T
    )  # colours, rows, columns
    down, across = _bell(rows, rows, SURROUNDINGS), _bell(columns, columns, SURROUNDINGS)
    level = (whole / max(whole.max(), TINY)).astype(np.float32)
    usual = (down @ (level * amounts) @ across.T) / (down @ amounts @ across.T + TINY)
    shares = amounts * (usual**CONTRAST + TINY)
    shares /= shares.sum(axis=0)

    down, across = _bell(height, rows, REACH), _bell(width, columns, REACH)
    room = down.T @ members @ across  # colours, rows, columns: the pixels that a share can go to
    weights = shares / np.maximum(room, TINY)
    maps = np.empty((len(parts), height, width), np.float32)
    for values, part in zip(maps, parts.astype(np.float32), strict=True):
        spread = (down @ (part * weights)).reshape(-1, columns) @ across.T
        np.einsum("chw,chw->hw", spread.reshape(members.shape), members, out=values)
    return maps


def _memberships(image: Floats) -> Floats:
    """How far each pixel belongs to each colour of the palette. They add up to 1."""
    pixels = (image * IMAGENET_DEVIATION[:, None, None] + IMAGENET_MEAN[:, None, None]).clip(0, 1)
    sample = (pixels[:, 1::4, 1::4].transpose(1, 2, 0) * 255).round().astype(np.uint8)
    palette = np.reshape(Image.fromarray(sample).quantize(COLOURS).getpalette() or [], (-1, 3))
    colours = palette.astype(np.float32) / 255
    closeness = (colours / TOLERANCE**2) @ pixels.reshape(3, -1)
    closeness -= (colours**2).sum(axis=1, keepdims=True) / (2 * TOLERANCE**2)
    closeness -= closeness.max(axis=0)
    # Cut off, because the tail would be denormal numbers, which a CPU multiplies slowly.
    members = np.exp(np.maximum(closeness, -12, out=closeness), out=closeness)
    members *= 1 / members.sum(axis=0)
    return members.reshape(-1, *image.shape[1:])


@lru_cache(maxsize=16)
def _pooling(patches: int, pixels: int) -> Floats:
    side = pixels // patches
    return np.repeat(np.eye(patches, dtype=np.float32), side, axis=1) / side


@lru_cache(maxsize=16)
def _bell(points: int, patches: int, deviation: float) -> Floats:
    """(points, patches): Gaussian weights. Mirroring at the two ends keeps a flat map flat."""
    places = (np.arange(points)[:, None] + 0.5) * patches / points
    centres = np.arange(patches) + 0.5
    gaps = np.abs([places - centres, places + centres, places + centres - 2 * patches]) / deviation
    return (np.exp(-(gaps**2) / 2) * (gaps < 4)).sum(axis=0).astype(np.float32)
