"""The concepts' colours. Each follows from an index alone, so it is the same in every picture."""

import colorsys

import numpy as np
from PIL import ImageColor

from cave.arrays import Floats

# Concepts are numbered by falling importance, so the commonest get the first seven, which are
# Okabe and Ito's. The rest were searched for: any two of the 20 differ by 10 or more in CIEDE2000,
# with normal vision and with each of the three dichromacies.
_COLOURS = (
    *("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7"),
    *("#8877ff", "#992244", "#00eeff", "#88bb77", "#cc0099", "#0000ff", "#996644"),
    *("#550099", "#bbeebb", "#006655", "#665500", "#662255", "#004422"),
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
