"""The backbone's reading of each photo, kept in the feature cache."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cave.arrays import Bools, Floats
from cave.engine import view_of
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN, network_input
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.grid import Grid
from cave_training.backbones.base import Taps
from cave_training.backbones.devices import best_device, in_bfloat16
from cave_training.backbones.dinov2 import Dinov2Network
from cave_training.backbones.features import FeatureCache
from cave_training.data.dataset import Object
from cave_training.recipes import Recipe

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


class PatchReader:
    def __init__(self, network: Dinov2Network, recipe: Recipe, folder: Path) -> None:
        self._device, self._recipe, self._network = best_device(), recipe, network
        self._backbone, self._patch = (
            network.frozen_backbone().to(self._device),
            network.backbone.patch,
        )
        identity = f"{network.checksum} {network.backbone.taps}"
        self._cache = FeatureCache(folder, identity, recipe.cache_gb * 1e9)

    def read(self, views: Sequence[View]) -> Iterator[Patches]:
        for start in range(0, len(views), BATCH):
            drawn = [self._draw(*view) for view in views[start : start + BATCH]]
            found = self._taps([image for image, _, _ in drawn])
            for (image, inside, outside), stored in zip(drawn, found, strict=True):
                tokens, summary = (tap.flatten(1).T.float().numpy() for tap in stored)
                means = torch.nn.functional.avg_pool2d(image, self._patch).flatten(1).T.numpy()
                colours = means * IMAGENET_DEVIATION + IMAGENET_MEAN
                yield Patches(tokens, colours, inside.ravel(), outside.ravel(), summary[0])

    @torch.no_grad()
    def features(self, image: Floats) -> Floats:
        """As the served network gives them, but for rounding."""
        taps = self._taps([torch.from_numpy(image)])[0]
        return self._network.decoder(*(tap[None].float() for tap in taps))[0].numpy()

    def _taps(self, images: list[Tensor]) -> list[Taps]:
        paths = list(map(self._cache.path, images))
        return self._cache.filled(paths, lambda new: self._run([images[n] for n in new]))

    @torch.no_grad()
    def _run(self, images: list[Tensor]) -> list[Taps]:
        with in_bfloat16(self._device):
            return list(zip(*self._backbone(torch.stack(images).to(self._device)), strict=True))

    def _draw(self, item: Object, number: int) -> tuple[Tensor, Bools, Bools]:
        random = np.random.default_rng([self._recipe.seed, int(item.scene.sha256[:8], 16), number])
        box = item.box
        if number:
            size = np.ceil(np.multiply(box.size, CLOSER))
            corner = box[:2] + random.random(2) * (box.size - size)
            box = Box(*np.concatenate([corner, corner + size]).astype(int).tolist())
        frame = self._recipe.framing.frame(item.scene.size, box)
        image = network_input(frame.canvas(view_of(Photo(item.scene.path), frame)))
        grid = Grid(frame, self._patch)
        inside = grid.cells_in(item.box.shared_with(frame.region))
        layers = image, inside, grid.cells_in(frame.region) & ~inside
        if number % 2 and self._recipe.views.flip:
            layers = image[..., ::-1].copy(), layers[1][:, ::-1], layers[2][:, ::-1]
        return torch.from_numpy(layers[0]), layers[1], layers[2]
