"""Text and numbered badges, shared by overlays and renders."""

import functools

from PIL import ImageDraw, ImageFont

from cave.pictures.palette import colour, rgb

INK, FAINT_INK = "#1c1c1c", "#5f5f5f"


@functools.lru_cache(maxsize=32)
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(size, 6))


def write(
    draw: ImageDraw.ImageDraw,
    place: tuple[float, float],
    text: str,
    size: float,
    room: float,
    fill: str = INK,
    anchor: str = "lm",
) -> None:
    """One line of text, cut short if it is wider than `room`."""
    face, text = font(round(size)), " ".join(text.split())
    kept = len(text)
    while kept and face.getlength(text) > room:
        kept -= 1
        text = text[:kept] + "..."
    draw.text(place, text, fill, face, anchor)


def badge(draw: ImageDraw.ImageDraw, place: tuple[float, float], index: int, radius: float) -> None:
    """A concept's number on its colour: the number tells concepts apart where colour cannot."""
    draw.circle(place, radius, colour(index), "white", max(1, round(radius / 8)))
    ink = "black" if rgb(index) @ (0.299, 0.587, 0.114) > 130 else "white"
    draw.text(place, str(index), ink, font(round(radius * 1.25)), "mm")
