"""Coloured discs on grey clutter, in a folder for each class."""

import numpy as np
from PIL import ImageDraw

from tests.support.photos import blobs

ODD = "it's <b>$green"
COLOURS = {
    "red": (200, 30, 30),
    ODD: (30, 170, 40),
    "yellow": (230, 210, 30),
    "pink": (240, 90, 230),
}


def drawn(name, seed, sticker=False):
    random = np.random.default_rng(seed)
    photo = blobs(seed, (112, 112)).convert("L").convert("RGB")
    draw, colour = ImageDraw.Draw(photo), COLOURS[name] + random.integers(-20, 20, 3)
    draw.circle(random.integers(45, 67, 2).tolist(), random.integers(25, 33), tuple(colour))
    if sticker:
        draw.rectangle((0, 0, 27, 27), (20, 40, 230))
    return photo


def lay_out(root, name, seeds, sticker=False):
    (root / name).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        drawn(name, seed, sticker).save(root / name / f"{seed}.png")
    return root / name
