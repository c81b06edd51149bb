"""Concept heatmaps drawn over the photo, and the legend that goes under them."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from cave.arrays import Bools, Floats
from cave.pictures.lettering import FAINT_INK, badge, write
from cave.pictures.palette import colour

MIN_PICTURE_WIDTH, MAX_PICTURE_HEIGHT = 480, 720


def draw_overlay(view: Image.Image, maps: Mapping[int, Floats], notice: str = "") -> Image.Image:
    """Tint each pixel with its strongest concept, over a faded photo. Maps have `view`'s size."""
    picture = view.copy()
    places: list[tuple[int, tuple[float, float]]] = []
    radius = max(7.0, min(max(view.size) / 45, min(view.size) / 8))
    if maps:
        levels = [_levels(values) for values in maps.values()]
        level = functools.reduce(np.maximum, levels)
        tint = Image.new("RGB", view.size)
        for index, own in zip(maps, levels, strict=True):
            leads = own == level
            tint.paste(colour(index), mask=Image.fromarray(leads))
            places.append((index, _peak(own, leads, radius, [place for _, place in places])))
        opacity = Image.fromarray((((level - 0.15) / 0.65).clip(0, 1) * 190).astype(np.uint8))
        faded = Image.blend(view, view.convert("L").convert("RGB"), 0.75)
        picture = Image.composite(tint, faded, opacity)
    draw = ImageDraw.Draw(picture)
    for index, place in reversed(places):
        badge(draw, place, index, radius)
    if notice:
        size = max(9.0, min(view.width / 24, view.height / 4))
        draw.rectangle((0, 0, view.width, size * 1.8), "black")
        write(draw, (size / 2, size * 0.9), notice, size, view.width - size, "white")
    return picture


def add_legend(
    overlay: Image.Image, title: str, subtitle: str, rows: Sequence[tuple[int, str, float]]
) -> Image.Image:
    """`rows` are (concept index, name, share of the logit)."""
    grow = max(1.0, min(MIN_PICTURE_WIDTH / overlay.width, MAX_PICTURE_HEIGHT / overlay.height))
    overlay = overlay.resize((round(overlay.width * grow), round(overlay.height * grow)))
    width = max(overlay.width, MIN_PICTURE_WIDTH)
    unit = width / 32
    height = overlay.height + round(unit * (4.6 + 1.7 * len(rows)))
    picture = Image.new("RGB", (width, height), "white")
    picture.paste(overlay, ((width - overlay.width) // 2, 0))

    draw, top = ImageDraw.Draw(picture), overlay.height
    write(draw, (unit, top + 1.5 * unit), title, 1.3 * unit, 30 * unit)
    write(draw, (unit, top + 3.1 * unit), subtitle, 0.88 * unit, 30 * unit, FAINT_INK)
    largest = max((share for _, _, share in rows), default=1)
    for rank, (index, name, share) in enumerate(rows):
        y, end = top + unit * (4.9 + 1.7 * rank), unit * (17 + 11 * share / largest)
        badge(draw, (1.7 * unit, y), index, 0.75 * unit)
        write(draw, (3 * unit, y), name, unit, 13.5 * unit)
        draw.rectangle((17 * unit, y - 0.4 * unit, end, y + 0.4 * unit), colour(index))
        write(draw, (end + 0.4 * unit, y), f"{share:.0%}", unit, 3.5 * unit)
    return picture


def _levels(values: Floats) -> Floats:
    """A map scaled to 0..1 by a high percentile, so that one hot pixel cannot dim the rest."""
    step = max(1, max(values.shape) // 128)
    top = float(np.percentile(values[::step, ::step], 99.5)) or float(values.max()) or 1.0
    return values / np.float32(top)


def _peak(
    values: Floats, leads: Bools, radius: float, taken: list[tuple[float, float]]
) -> tuple[float, float]:
    """The strongest place for a badge that is inside the picture and clear of the others."""
    step = max(1, int(radius))
    ahead, overall = (np.array(Image.fromarray(v).reduce(step)) for v in (values * leads, values))
    coarse = ahead + overall / 100
    height, width = values.shape
    y, x = (np.indices(coarse.shape) + 0.5) * step
    x, y = x.clip(radius, width - radius), y.clip(radius, height - radius)
    for other_x, other_y in taken:
        coarse[np.hypot(x - other_x, y - other_y) < 2 * radius] = -1
    best = coarse.argmax()
    return float(x.flat[best]), float(y.flat[best])
