"""The views that every rival learns from: the first of the model's own, through its backbone."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_max_pool2d
from torch.utils.data import default_collate
from torchvision.transforms.v2 import ColorJitter

from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN
from cave.progress import Progress, report
from cave_research.rivals import siglip
from cave_research.rivals.base import CachedViews
from cave_training.features.backbones.base import Taps
from cave_training.features.backbones.registry import rebuilt_network
from cave_training.features.reader import FeatureCache, FeatureReader
from cave_training.learners.volumes.views import View, ViewSampler

AT_ONCE = 32
MOST_EMBEDDED = 1500  # SigLIP costs three times what the backbone does
_MEAN, _DEVIATION = (torch.tensor(v)[:, None, None] for v in (IMAGENET_MEAN, IMAGENET_DEVIATION))


class Frozen(nn.Module):
    def __init__(self, bundle: Bundle, work: Path | None) -> None:
        super().__init__()
        network, self.cache = rebuilt_network(StoredNetwork.of(bundle)), FeatureCache(work)
        self._reader = FeatureReader(network, self.cache)
        self.backbone, self.stride = self._reader.backbone, network.stride

    def forward(self, images: Tensor) -> Tensor:
        return self._deepest(self.backbone(images))

    def cells(self, images: Tensor) -> Tensor:
        """Return the backbone's cells (B, h, w, C), in float16 on the CPU."""
        return self._deepest(self._reader(images)).permute(0, 2, 3, 1).half().cpu().contiguous()

    def _deepest(self, taps: Taps) -> Tensor:
        """Return the last activations (B, C, h, w) that are not pooled to a single cell."""
        return [tap for tap in taps if tap.shape[2:] != (1, 1)][-1]


def draw(
    sampler: ViewSampler,
    count: int,
    frozen: Frozen,
    twins: bool = False,
    embed: Callable[[Tensor], Tensor] | None = None,
) -> CachedViews:
    """Draw `count` views, and cache their cells.

    With `embed`, the guides are its vectors for the first views.
    """
    cells, counted, labels, others, guides = (list[Tensor]() for _ in range(5))
    for images, votes, label in _labelled(sampler, count):
        found = frozen.cells(images)
        cells.append(found.flatten(1, 2))
        counted.append(adaptive_max_pool2d(votes.float(), found.shape[1:3]).flatten(1) > 0)
        if twins:
            others.append(frozen.cells(_recoloured(images, len(labels))).flatten(1, 2))
        if embed and sum(map(len, labels)) < MOST_EMBEDDED:
            pictures = images * _DEVIATION + _MEAN
            kept = frozen.cache.filled(siglip.REVISION, pictures, lambda new: zip(embed(new)))
            guides.append(torch.stack([vector for _, (vector,) in kept]).float())
        labels.append(label)
    extras = (torch.cat(each) if each else None for each in (others, guides))
    return CachedViews(torch.cat(cells), torch.cat(counted), torch.cat(labels), *extras)


def _labelled(sampler: ViewSampler, count: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield batches of `count` views in all that show an object.

    A rival has no class for the background, so views of only background are skipped.
    """
    start, total = 0, count
    while count:
        drawn = sampler.__getitems__(list(range(start, start := start + AT_ONCE)))
        if views := [view for view in drawn if np.any(view.votes)][:count]:
            batch: View = default_collate(views)
            count -= len(views)
            yield batch.image, batch.votes, batch.label
            report(Progress("Drawing views", total - count, total))


def _recoloured(images: Tensor, seed: int) -> Tensor:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        jitter = ColorJitter(0.4, 0.4, 0.4)
        pictures = torch.stack(
            [jitter((image * _DEVIATION + _MEAN).clip(0, 1)) for image in images]
        )
    return (pictures - _MEAN) / _DEVIATION
