"""A model's backbone, with what it made of each canvas kept on disk for every rival."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave_training.backbones.devices import best_device, in_bfloat16
from cave_training.backbones.features import FeatureCache
from cave_training.backbones.registry import rebuilt_network
from cave_training.folders import work_folder

CACHE_BYTES = 8e9


class Frozen(nn.Module):
    def __init__(self, bundle: Bundle, work: Path | None) -> None:
        super().__init__()
        network = rebuilt_network(StoredNetwork.of(bundle))
        self.backbone, self.stride = network.frozen_backbone(), network.stride
        self._cache = FeatureCache(
            work_folder(work) / "rivals", bundle.manifest.version, CACHE_BYTES
        )

    def forward(self, images: Tensor) -> Tensor:
        """(B, C, h, w): the deepest activations that still have places."""
        return [tap for tap in self.backbone(images) if tap.shape[2:] != (1, 1)][-1]

    def cells(self, images: Tensor) -> Tensor:
        """(B, h, w, C), in float16."""
        return self.kept(images, "cells", self._cells)

    def kept(self, images: Tensor, kind: str, compute: Callable[[Tensor], Tensor]) -> Tensor:
        paths = [(p := self._cache.path(image)).with_stem(f"{p.stem}-{kind}") for image in images]
        found = self._cache.filled(paths, lambda new: zip(compute(images[new])))
        return torch.stack([taps[0] for taps in found])

    @torch.no_grad()
    def _cells(self, images: Tensor) -> Tensor:
        device = best_device()
        with in_bfloat16(device):
            return self(images.to(device)).permute(0, 2, 3, 1)
