"""Text and numbered badges, shared by overlays and renders."""

import functools
import os
from pathlib import Path

import numpy as np
from PIL import ImageColor, ImageDraw, ImageFont

from cave.errors import OptionError, quoted
from cave.pictures.palette import colour
from cave.text import without_overrides

FONT = Path(__file__).with_name("font") / "SourceSansPro-Regular.otf"  # its licence is beside it
INK, FAINT_INK = "#1c1c1c", "#5f5f5f"


def own_font() -> str:
    """Return the user's font file, if any, for scripts other than Latin, Greek and Cyrillic."""
    return os.environ.get("CAVE_FONT", "")


def font(size: int) -> ImageFont.FreeTypeFont:
    return _font(own_font() or str(FONT), max(size, 6))


@functools.lru_cache(maxsize=32)
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    try:
        return ImageFont.truetype(path, size)
    except OSError:
        raise OptionError(
            f"CAVE_FONT is {quoted(path, 200)}: give the path of a .ttf, .otf or .ttc file"
        ) from None


def write(
    draw: ImageDraw.ImageDraw,
    place: tuple[float, float],
    text: str,
    size: float,
    room: float,
    fill: str = INK,
    anchor: str = "lm",
) -> None:
    """Draw one line of text, cut short if it is wider than `room`."""
    face, text = font(round(size)), " ".join(without_overrides(text).split())
    kept = len(text)
    while kept and face.getlength(text) > room:
        kept -= 1
        text = text[:kept] + "..."
    draw.text(place, text, fill, face, anchor)


def badge(
    draw: ImageDraw.ImageDraw,
    place: tuple[float, float],
    index: int,
    radius: float,
    mark: str | None = None,
    fill: str | None = None,
) -> None:
    """Draw a concept's number on its colour, to tell concepts apart where colour cannot."""
    fill = fill or colour(index)
    draw.circle(place, radius, fill, "white", max(1, round(radius / 8)))
    ink = "black" if np.array(ImageColor.getcolor(fill, "L")) > 130 else "white"
    draw.text(place, mark or str(index), ink, font(round(radius * 1.25)), "mm")
