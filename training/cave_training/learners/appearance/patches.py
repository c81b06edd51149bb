"""Views of each object, as the backbone's patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cave.arrays import Bools, Floats
from cave.engine import view_of
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN, network_input
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Framing
from cave.photos.grid import Grid
from cave_training.backbones.base import PatchBackbone
from cave_training.backbones.features import FeatureReader
from cave_training.data.dataset import Object

BATCH = 8
CLOSER = 0.7  # of the box's sides, in every view but the first

View = tuple[Object, int]  # its number among the object's views


class Patches(NamedTuple):
    """One view's, row by row."""

    tokens: Floats  # n, the taps side by side
    colours: Floats  # n, 3
    inside: Bools  # the object's box
    outside: Bools  # the photo around it
    summary: Floats


@dataclass(frozen=True)
class PatchReader:
    features: FeatureReader
    framing: Framing
    seed: int
    flip: bool

    def read(self, views: Sequence[View]) -> Iterator[Patches]:
        for start in range(0, len(views), BATCH):
            drawn = [self._draw(*view) for view in views[start : start + BATCH]]
            found = self.features.entries(image for image, _, _ in drawn)
            for (image, inside, outside), (_, stored) in zip(drawn, found, strict=True):
                tokens, summary = (tap.flatten(0, 1).float().numpy() for tap in stored)
                means = torch.nn.functional.avg_pool2d(image, self._patch).flatten(1).T.numpy()
                colours = means * IMAGENET_DEVIATION + IMAGENET_MEAN
                yield Patches(tokens, colours, inside.ravel(), outside.ravel(), summary[0])

    @property
    def _patch(self) -> int:
        assert isinstance(self.features.backbone, PatchBackbone)
        return self.features.backbone.patch

    def _draw(self, item: Object, number: int) -> tuple[Tensor, Bools, Bools]:
        random = np.random.default_rng([self.seed, int(item.scene.sha256[:8], 16), number])
        box = item.box
        if number:
            size = np.ceil(np.multiply(box.size, CLOSER))
            corner = box[:2] + random.random(2) * (box.size - size)
            box = Box(*np.concatenate([corner, corner + size]).astype(int).tolist())
        frame = self.framing.frame(item.scene.size, box)
        image = network_input(frame.canvas(view_of(Photo(item.scene.path), frame)))
        grid = Grid(frame, self._patch)
        inside = grid.cells_in(item.box.shared_with(frame.region))
        layers = image, inside, grid.cells_in(frame.region) & ~inside
        if number % 2 and self.flip:
            layers = image[..., ::-1].copy(), layers[1][:, ::-1], layers[2][:, ::-1]
        return torch.from_numpy(layers[0]), layers[1], layers[2]
