"""The conditions that a photo is scored under. Each is seeded by the photo, not by its row."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from cave.arrays import Bools, Floats
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.depth import Levels
from cave_training.data.dataset import Object, PhotoFile
from cave_training.data.masks import read_masks
from cave_training.evaluation.options import OCCLUSIONS

Random = np.random.Generator

CLEAN, WHOLE, BY_CAMERA = "boxed", "whole", "camera_framed"
REMOVALS = ("object_removed", "background_removed")
GREY = (124, 116, 104)  # ImageNet's mean, which the network reads as zero


@dataclass(frozen=True)
class Case:
    photo: Photo
    box: Box
    hidden: Bools | None = None  # what our occluders cover


class Conditions:
    def __init__(
        self, occluders: Sequence[PhotoFile], seed: int, levels: Levels | None = None
    ) -> None:
        self.occluders, self.seed, self.levels = occluders, seed, levels

    def case(self, item: Object, name: str) -> Case:
        photo = Photo(item.photo.path)
        if name in (CLEAN, WHOLE, BY_CAMERA):
            return Case(photo, item.photo.whole if name == WHOLE else item.box)
        identity = f"{item.photo.sha256} {item.box} {name}"
        random = np.random.default_rng([self.seed, zlib.crc32(identity.encode())])
        image = photo.crop(item.photo.whole, item.photo.size, self.levels)
        if name in CORRUPTIONS:
            return Case(Photo(CORRUPTIONS[name](image, max(item.box.size), random)), item.box)
        shape = read_masks(item).whole
        if name in REMOVALS:
            image.paste(GREY, mask=Image.fromarray(shape if name == "object_removed" else ~shape))
            return Case(Photo(image), item.box)
        hidden = self._occlude(image, shape, item.box, OCCLUSIONS[name], random)
        return Case(Photo(image), item.box, hidden)

    def _occlude(
        self, image: Image.Image, shape: Bools, box: Box, level: tuple[float, float], random: Random
    ) -> Bools:
        """Hide `level` of `shape` by pasting upright rectangles, which training never uses."""
        hidden, total, covered = np.zeros_like(shape), shape.sum(), 0
        wanted = random.uniform(level[0], level[1] - 0.05) * total
        shrink = 1.0
        for _ in range(200):
            if covered >= wanted:
                break
            width, height = (max(1, int(s * shrink * random.uniform(0.25, 0.45))) for s in box.size)
            x = int(random.integers(box.x0, box.x1 - width + 1))
            y = int(random.integers(box.y0, box.y1 - height + 1))
            place = np.s_[y : y + height, x : x + width]
            more = (shape[place] & ~hidden[place]).sum()
            if covered + more > level[1] * total:
                shrink *= 0.8
                continue
            image.paste(self._patch((width, height), random), (x, y))
            hidden[place], covered = True, covered + more
        return hidden

    def _patch(self, size: tuple[int, int], random: Random) -> Image.Image:
        if not self.occluders:
            return Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8)).resize(size)
        photo = self.occluders[int(random.integers(len(self.occluders)))]
        return Photo(photo.path).crop(photo.whole, size)


def fog(image: Image.Image, scale: int, random: Random) -> Image.Image:
    """Add a patchy light grey fog, which leaves 25 to 55% of the contrast."""
    clear = Image.fromarray(random.uniform(0.25, 0.55, (5, 5)).astype(np.float32)).resize(
        image.size
    )
    share = np.asarray(clear)[..., None]
    return _picture(np.asarray(image) * share + 215 * (1 - share))


def snow(image: Image.Image, scale: int, random: Random) -> Image.Image:
    """Add a white haze, and 500 slanting flakes to each square of the object's size."""
    flakes, length = Image.new("L", image.size), max(scale / 40, 2)
    count = int(500 * image.width * image.height / (40 * length) ** 2)
    slant, draw = random.uniform(-0.6, 0.6), ImageDraw.Draw(flakes)
    for x, y, share in random.uniform((0, 0, 0.4), (*image.size, 1.4), (count, 3)):
        end = x + slant * length * share, y + length * share
        draw.line((x, y, *end), 230, max(1, round(scale / 160)))
    hazy = _picture(np.asarray(image) * 0.75 + 60)
    hazy.paste("white", mask=flakes.filter(ImageFilter.GaussianBlur(scale / 400)))
    return hazy


def blur(image: Image.Image, scale: int, random: Random) -> Image.Image:
    """Blur with a Gaussian whose standard deviation is 1% of the object's long side."""
    return image.filter(ImageFilter.GaussianBlur(scale / 100))


def low_light(image: Image.Image, scale: int, random: Random) -> Image.Image:
    """Dim the photo to a twentieth of its light, and add a sensor's shot noise."""
    light = (np.asarray(image, np.float32) / 255) ** 2.2 / 20
    return _picture(255 * (random.poisson(light * 2000) / 2000) ** (1 / 2.2))


def _picture(values: Floats) -> Image.Image:
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


CORRUPTIONS: dict[str, Callable[[Image.Image, int, Random], Image.Image]] = {
    function.__name__: function for function in (fog, snow, blur, low_light)
}
