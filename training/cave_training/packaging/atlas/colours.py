"""Give a colour its everyday name."""

import colorsys
from collections import Counter
from functools import cache

import numpy as np

from cave.arrays import Floats

LEVELS = 32
MOSTLY = 0.6  # This share of a concept's score must come from cells of one colour.
_TINTS = np.array([(1, 1, 1), (1.06, 0.94, 1), (0.94, 1.06, 1)])  # These mimic other lighting.
_HUES = {
    15: "red",
    42: "orange",
    68: "yellow",
    170: "green",
    255: "blue",
    330: "purple",
    361: "red",
}


def main_colour(colours: Floats, shares: Floats) -> str | None:
    """Name the colour of some cells, if most of their `shares` agree on one."""
    words = Counter[str | None]()
    for levels, share in zip((colours.clip(0, 1) * LEVELS).round().tolist(), shares, strict=True):
        words[_name(*levels)] += share
    word, most = words.most_common(1)[0]
    return word if most >= MOSTLY else None


@cache
def _name(*levels: float) -> str | None:
    """Name a colour, unless it is near a border between two words, where people would disagree."""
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
