"""Name a kind of appearance by its colour, which is all that is known of it without a model."""

import colorsys
from collections import Counter
from collections.abc import Mapping

import numpy as np

from cave_training.export.atlas.examples import Examples

PATCHES, AGREEING = 8, 0.6
_HUES = {
    15: "red",
    42: "orange",
    68: "yellow",
    170: "green",
    255: "blue",
    330: "purple",
    361: "red",
}


def colour_words(concepts: Mapping[int, Examples]) -> dict[int, str]:
    """For each concept whose best cells mostly agree on one."""
    words = {}
    for index, found in concepts.items():
        seen = Counter(colour_word(*found.colours[scene]) for scene in found.best(PATCHES))
        if seen and (top := seen.most_common(1)[0])[1] >= AGREEING * seen.total():
            words[index] = f"{top[0]} area"
    return words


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
