"""A concept's colour follows from its index alone, so it is the same in every picture."""

import colorsys

import numpy as np
from PIL import ImageColor

from cave.arrays import Floats

# Concepts are numbered by falling importance, so the commonest get the first seven: Okabe and
# Ito's colours, which people with any kind of colour vision can tell apart.
_COLOURS = (
    *("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7"),
    *("#7b3fe4", "#8fd400", "#e6195e", "#00e0d0", "#8c4a1a", "#ff4de1", "#2233cc"),
    *("#ffb199", "#5c7a00", "#b9a3ff", "#8a1060", "#9cf5a8", "#005a5e"),
)


def colour(index: int) -> str:
    if index < len(_COLOURS):
        return _COLOURS[index]
    channels = colorsys.hsv_to_rgb(
        index * 0.618034 % 1, 0.55 + index % 3 * 0.2, 1 - index % 4 * 0.12
    )
    return "#" + "".join(f"{round(channel * 255):02x}" for channel in channels)


def rgb(index: int) -> Floats:
    return np.array(ImageColor.getrgb(colour(index)), np.float32)
