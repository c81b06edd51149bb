"""Concept heatmaps drawn over the photo."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from cave.answers import Finding
from cave.arrays import Floats
from cave.photos.box import Box
from cave.pictures.lettering import badge, write
from cave.pictures.palette import colour

NEAREST, BILINEAR = Image.Resampling.NEAREST, Image.Resampling.BILINEAR
FULL = 0.8  # Beyond this share of a map's top, its tint hardly grows.
FADED = 0.5  # This much of the photo's colour goes. Some must stay, since it may be the reason.
TINTED = 256  # px along the long side, at which the smooth maps are tinted
MIN_BADGED = 100  # px; badges would bury a smaller picture


def draw_overlay(
    view: Image.Image,
    maps: Mapping[int, Floats],
    notice: str = "",
    marks: Mapping[int, str] | None = None,
    together: bool = False,
) -> Image.Image:
    """Tint each pixel with its strongest concept, over a faded photo. Maps have `view`'s size.

    `marks` stand on the badges in the numbers' place, and an empty one leaves its badge out.
    Maps that go `together` share one scale.
    """
    picture, step = view.copy(), max(1, round(max(view.size) / TINTED))
    places: list[tuple[int, tuple[float, float]]] = []
    radius = max(7.0, min(max(view.size) / 45, min(view.size) / 8))
    if maps:
        middles = [slice(min(step // 2, side - 1), None, step) for side in view.size[::-1]]
        maps = {index: np.ascontiguousarray(values[*middles]) for index, values in maps.items()}
        tops = [_top(values) for values in maps.values()]
        scales = [max(tops)] * len(tops) if together else tops
        sums = np.array([values.sum() for values in maps.values()])
        strengths = np.ones(len(sums)) if together else strength(sums / max(sums.max(), 1e-30))
        levels = [
            np.tanh(values / np.float32(top * FULL)) * np.float32(gain)
            for values, top, gain in zip(maps.values(), scales, strengths, strict=True)
        ]
        level = functools.reduce(np.maximum, levels)
        tint = Image.new("RGB", level.shape[::-1])
        for index, own in zip(maps, levels, strict=True):
            leads = own == level
            tint.paste(colour(index), mask=Image.fromarray(leads))
            if place := _peak(own * leads, step, radius, [place for _, place in places]):
                places.append((index, place))
        opacity = Image.fromarray((((level - 0.15) / 0.65).clip(0, 1) * 190).astype(np.uint8))
        faded = Image.blend(view, view.convert("L").convert("RGB"), FADED)
        tint, opacity = tint.resize(view.size, NEAREST), opacity.resize(view.size, BILINEAR)
        picture = Image.composite(tint, faded, opacity)
    draw = ImageDraw.Draw(picture)
    for index, place in reversed(places if max(view.size) >= MIN_BADGED else []):
        if (mark := (marks or {}).get(index)) != "":
            badge(draw, place, index, radius, mark)
    if notice:
        size = max(9.0, min(view.width / 24, view.height / 4))
        draw.rectangle((0, 0, view.width, size * 1.8), "black")
        write(draw, (size / 2, size * 0.9), notice, size, view.width - size, "white")
    return picture


def draw_findings(picture: Image.Image, findings: Sequence[Finding], region: Box) -> None:
    """Outline and number the findings on a `picture` of `region`, and leave them in view."""
    draw, radius = ImageDraw.Draw(picture), max(7.0, max(picture.size) / 45)
    for number, each in enumerate(findings, 1):
        points = (np.array(each.outline) - region[:2]) * picture.size / region.size
        low, high = points.min(axis=0), points.max(axis=0)
        if (high - low).max() < 2 * radius:  # A line would cover so small a defect.
            middle = (low + high) / 2
            turns = np.linspace(0, 2 * np.pi, 24)[:, None]
            points = middle + 1.6 * radius * np.hstack([np.cos(turns), np.sin(turns)])
        for ink, width in ("white", 4), ("red", 2):
            draw.line(np.vstack([points, points[:1]]).ravel().tolist(), ink, width, "curve")
        place = (points[points.sum(axis=1).argmin()] - radius).clip(radius).tolist()
        draw.circle(place, radius, "red", "white")
        write(draw, (place[0], place[1]), str(number), 1.25 * radius, 2 * radius, "white", "mm")


def strength(share: Floats) -> Floats:
    """Return the paint's strength for a share of the top score, as the page's `marks.js` does."""
    return 0.25 + 0.75 * np.sqrt(share)


def _top(values: Floats) -> float:
    """Return a high percentile to scale a map by, so that one hot pixel cannot dim the rest."""
    step = max(1, max(values.shape) // 128)
    some = values[::step, ::step].ravel()
    # A sort is quicker than a partition here, since most of a map may be zeros.
    return float(np.sort(some)[int(0.995 * (len(some) - 1))]) or float(values.max()) or 1.0


def _peak(
    values: Floats, scale: int, radius: float, taken: list[tuple[float, float]]
) -> tuple[float, float] | None:
    """Find a badge's strongest place clear of the others, or None instead of a wrong one."""
    step = max(1, int(radius / scale))
    coarse = np.array(Image.fromarray(values).reduce(step))
    height, width = (side * scale for side in values.shape)
    y, x = ((np.arange(side) + 0.5) * step * scale for side in coarse.shape)
    x, y = x.clip(radius, width - radius), y.clip(radius, height - radius)
    least = 0.2 * coarse.max()
    for other_x, other_y in taken:
        coarse[(x - other_x) ** 2 + (y[:, None] - other_y) ** 2 < 4 * radius**2] = -1
    row, column = divmod(int(coarse.argmax()), coarse.shape[1])
    return (float(x[column]), float(y[row])) if coarse[row, column] > least else None
