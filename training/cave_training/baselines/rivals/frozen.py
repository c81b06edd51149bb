"""A model's backbone, with what it made of each canvas kept on disk for every rival."""

from pathlib import Path

from torch import Tensor, nn

from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave_training.backbones.base import Taps
from cave_training.backbones.features import FeatureCache, FeatureReader
from cave_training.backbones.registry import rebuilt_network


class Frozen(nn.Module):
    def __init__(self, bundle: Bundle, work: Path | None) -> None:
        super().__init__()
        network, self.cache = rebuilt_network(StoredNetwork.of(bundle)), FeatureCache(work)
        self._reader = FeatureReader(network, self.cache)
        self.backbone, self.stride = self._reader.backbone, network.stride

    def forward(self, images: Tensor) -> Tensor:
        return self._deepest(self.backbone(images))

    def cells(self, images: Tensor) -> Tensor:
        """(B, h, w, C), in float16 on the CPU."""
        return self._deepest(self._reader(images)).permute(0, 2, 3, 1).half().cpu().contiguous()

    def _deepest(self, taps: Taps) -> Tensor:
        """(B, C, h, w): the last activations that still have places."""
        return [tap for tap in taps if tap.shape[2:] != (1, 1)][-1]
