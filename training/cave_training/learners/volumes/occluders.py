"""Cover part of an object with pieces of background photos."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from cave.arrays import Floats
from cave.photos.decoding import Photo
from cave_training.data.dataset import Scene

MOST_PHOTOS, THUMBNAIL = 512, (160, 160)


class Occluders:
    """Ellipses and irregular polygons. Upright rectangles are left for evaluation."""

    def __init__(self, backgrounds: Sequence[Scene]) -> None:
        self.photos = [Photo(s.path).crop(s.whole, THUMBNAIL) for s in backgrounds[:MOST_PHOTOS]]

    def cover(self, canvas: Image.Image, box: Floats, random: np.random.Generator) -> Image.Image:
        """Hide 15 to 70% of `box` (2, 2), on `canvas` itself. Returns the hidden pixels."""
        hidden = Image.new("L", canvas.size)
        x0, y0, x1, y1 = map(int, box.ravel())
        share = random.uniform(0.15, 0.7)
        for _ in range(24):
            sides = (box[1] - box[0]) * random.uniform(0.25, 0.65) * random.uniform(0.75, 1.25, 2)
            width, height = (max(2, int(side)) for side in sides)
            left, top = map(int, random.uniform(box[0], box[1]) - sides / 2)
            shape = _shape(width, height, random)
            canvas.paste(self._patch(width, height, random), (left, top), shape)
            hidden.paste(255, (left, top), shape)
            if np.asarray(hidden.crop((x0, y0, x1 + 1, y1 + 1))).mean() >= 255 * share:
                break
        return hidden

    def _patch(self, width: int, height: int, random: np.random.Generator) -> Image.Image:
        photo = self.photos[random.integers(len(self.photos))]
        side = photo.width * random.uniform(0.35, 1)
        x, y = random.uniform(0, photo.width - side, 2)
        return photo.resize((width, height), Image.Resampling.BILINEAR, (x, y, x + side, y + side))


def _shape(width: int, height: int, random: np.random.Generator) -> Image.Image:
    mask = Image.new("L", (width, height))
    if random.random() < 0.3:
        ImageDraw.Draw(mask).ellipse((0, 0, width, height), fill=255)
        return mask
    corners = int(random.integers(3, 8))
    angles = (np.arange(corners) + random.uniform(0, 0.6, corners)) * 2 * np.pi / corners
    angles += random.uniform(0, 2 * np.pi)
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0) * (width, height)
    ImageDraw.Draw(mask).polygon(points.ravel().tolist(), fill=255)
    return mask
