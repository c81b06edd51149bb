"""Drawn plates with defects, for models with a normal class."""

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from cave_training import train


def plate(kind, seed, size=(140, 112), at=None):
    """A grained plate, and the place of its defect."""
    random = np.random.default_rng(seed)
    grain = gaussian_filter(random.normal(size=size[::-1]), (3, 1))
    photo = Image.fromarray((random.uniform(110, 150) + 60 * grain).astype(np.uint8)).convert("RGB")
    draw, (x, y) = ImageDraw.Draw(photo), at or random.integers(20, np.subtract(size, 20)).tolist()
    if kind == "hole":
        draw.circle((x, y), 9, "black")
    elif kind == "scratch":
        draw.line((x - 14, y - 8, x + 14, y + 8), "white", 3)
    elif kind == "rust":
        draw.regular_polygon((x, y, 16), 3, fill=(200, 80, 10))
    return photo, np.array([x, y])


def lay_out(root, counts, first=0, **how):
    for number, (kind, count) in enumerate(counts.items()):
        (root / kind).mkdir(parents=True)
        for seed in range(first + 100 * number, first + 100 * number + count):
            plate(kind, seed, **how)[0].save(root / kind / f"{seed}.png")
    return root


def trained_on(data, work, size=140, **more):
    changes = {"backbone": work / "backbone", "framing.size": size} | more
    return train(data, data.with_name(f"{data.name}-model"), normal="Good", set=changes, work=work)
