"""Give a colour its everyday name."""

import colorsys
from functools import cache

import numpy as np

from cave.arrays import Floats

LEVELS = 32
_TINTS = np.array([(1, 1, 1), (1.06, 0.94, 1), (0.94, 1.06, 1)])  # as other light would give
_HUES = {
    15: "red",
    42: "orange",
    68: "yellow",
    170: "green",
    255: "blue",
    330: "purple",
    361: "red",
}


def colour_names(colours: Floats) -> list[str | None]:
    """None near a border between two words, where people would not agree."""
    return [_name(*levels) for levels in (colours.clip(0, 1) * LEVELS).round().tolist()]


@cache
def _name(*levels: float) -> str | None:
    colour = np.array(levels) / LEVELS
    words = {colour_word(*(colour * tint)) for tint in _TINTS}
    return words.pop() if len(words) == 1 else None


def colour_word(red: float, green: float, blue: float) -> str:
    hue, saturation, value = colorsys.rgb_to_hsv(*np.clip([red, green, blue], 0, 1))
    if value < 0.2:
        return "dark"
    if saturation < 0.25:
        return "white" if value > 0.65 else "grey"
    word = next(name for end, name in _HUES.items() if 360 * hue < end)
    if word == "red" and saturation < 0.45 and value > 0.6:
        return "pink"
    return "brown" if word == "orange" and (value < 0.6 or saturation < 0.5) else word
