"""Outline each defect in the photo, and measure it where that can be done truly."""

from typing import NamedTuple

import numpy as np
from contourpy import contour_generator
from PIL import Image

from cave.answers import Finding
from cave.arrays import Bools, Floats
from cave.engine import Reading
from cave.head.base import Defect, Head
from cave.head.match import region_around, widened
from cave.photos.box import Box
from cave.photos.decoding import Photo

LARGE = 60  # A defect of this many cells is more than a speck that lies in it.
MARGIN = 3  # cells around a defect, which show what is normal there
MOST_PIXELS = 160  # along the side of that window
DISTINCT = 5.0  # Its pixels stand out by this many of the surroundings' deviations,
LEAST_CONTRAST = 12.0  # and by this many grey levels, or its edge cannot be seen.
EDGE = 0.45  # of its greatest contrast
MOST_CORNERS = 100


class Shape(NamedTuple):
    outline: Floats  # n, 2; in the photo
    area: float
    measured: bool


def findings_of(head: Head, reading: Reading, photo: Photo) -> tuple[Finding, ...] | None:
    """Place the head's defects in the photo, or return None if there is no normal class."""
    if (defects := head.defects(reading.match)) is None:
        return None
    found = []
    for defect in defects:
        shape = _by_pixels(defect, reading, photo) or _by_cells(defect, reading)
        region = reading.frame.region
        points = shape.outline.clip(region[:2], region[2:])
        low, high = np.floor(points.min(axis=0)), np.ceil(points.max(axis=0))
        box = Box(*low.astype(int).tolist(), *np.maximum(high, low + 1).astype(int).tolist())
        corners = points[:: 1 + len(points) // MOST_CORNERS].round(1).tolist()
        outline = tuple((x, y) for x, y in corners)
        area, label = max(1, min(round(shape.area), box.area)), head.classes[defect.label]
        found.append(
            Finding(label, box, area, defect.probability, defect.novel, outline, shape.measured)
        )
    return tuple(found)


def _by_cells(defect: Defect, reading: Reading) -> Shape:
    """Outline the cells. They also see what lies around them, so their area is no size."""
    points = _contour(defect.cells, defect.height) * reading.grid.stride
    outline = reading.frame.to_photo(points)
    return Shape(outline, _area(outline), False)


def _by_pixels(defect: Defect, reading: Reading, photo: Photo) -> Shape | None:
    """Find the pixels that stand out from plain surroundings, if there are such."""
    grid = reading.grid
    around = widened(defect.cells, MARGIN)
    window, cells = grid.bounds(around), np.ix_(around.any(axis=1), around.any(axis=0))
    shrink = min(1, MOST_PIXELS / max(window.size))
    width, height = (max(1, round(side * shrink)) for side in window.size)
    pixels = _smoothed(
        np.asarray(photo.crop(window, (width, height), grid.frame.framing.levels), np.float32)
    )
    inside, near = (
        np.asarray(Image.fromarray(mask[cells]).resize((width, height)))
        for mask in (defect.cells, widened(defect.cells))
    )
    if near.all() or not inside.any():
        return None
    contrast = np.abs(pixels - np.median(pixels[~near], axis=0)).max(axis=2)
    noise, peak = np.quantile(contrast[~near], 0.68), (contrast * inside).max()
    if peak < max(DISTINCT * noise, LEAST_CONTRAST):
        return None
    heights = contrast - max(EDGE * peak, 2.5 * noise)
    own = region_around(heights > 0, int((contrast * inside).argmax()), corners=True)
    if (own & ~near).sum() > 0.1 * own.sum():  # It runs on into something else, such as an edge.
        return None
    if defect.cells.sum() >= LARGE and own.sum() < 0.1 * inside.sum() and _is_thick(defect.cells):
        return None  # That is only a speck in a large defect.
    scale = np.divide(window.size, (width, height))
    return Shape(_contour(own, heights) * scale + window[:2], own.sum() * scale.prod(), True)


def _contour(own: Bools, heights: Floats) -> Floats:
    """Return the outer line (n, 2) of the marked squares, where `heights` pass through 0."""
    low = -float(heights[own].max())
    values = np.pad(
        np.where(own, heights.clip(min=1e-6), heights.clip(low, -1e-6)), 1, constant_values=low
    )
    # Squares that touch only at a corner are one shape, which the finer grid keeps together.
    values = np.asarray(
        Image.fromarray(values.astype(np.float32)).resize(
            [2 * n for n in values.shape[::-1]], Image.Resampling.BILINEAR
        )
    )
    joined = np.pad(own, 1).repeat(2, axis=0).repeat(2, axis=1)
    joined |= (np.roll(joined, 1, 0) & np.roll(joined, 1, 1)) | (
        np.roll(joined, 1, 0) & np.roll(joined, -1, 1)
    )
    values = np.where(joined, values.clip(min=1e-6), values.clip(max=-1e-6))
    lines = [
        np.asarray(line) for line in contour_generator(z=values, line_type="Separate").lines(0)
    ]
    return (max(lines, key=_area)[:-1] + 0.5) / 2 - 1


def _area(points: Floats) -> float:
    x, y = points.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


def _is_thick(cells: Bools) -> bool:
    """Tell a patch from a line, which its cells make far wider than it is."""
    return bool((~widened(~cells, 2)).any())


def _smoothed(pixels: Floats) -> Floats:
    padded = np.pad(pixels, ((1, 1), (1, 1), (0, 0)), mode="edge")
    beside = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    return pixels / 2 + beside / 8
