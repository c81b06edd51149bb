"""The Gaussians' features, as running averages or as parameters, and a queue of background."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cave_training.features import ranks

SMOOTHING = 0.06  # of a volume's diagonal


class Keys(NamedTuple):
    """The banks at one moment."""

    gaussians: Tensor
    queue: Tensor


class Banks(nn.Module):
    averages: Tensor  # classes, K, C: each Gaussian's feature, before it is given unit length
    queue: Tensor  # Q, C

    def __init__(self, classes: int, gaussians: int, queue: int, channels: int) -> None:
        super().__init__()
        # The start is so faint that the first sighting replaces it. A rare Gaussian would otherwise
        # stay half random, and K-Means would spend a concept on it alone.
        self.register_buffer("averages", 1e-6 * torch.randn(classes, gaussians, channels))
        self.register_buffer("queue", normalize(torch.randn(queue, channels), dim=1))

    @property
    def gaussians(self) -> Tensor:
        return normalize(self.averages, dim=2)

    @torch.no_grad()
    def blend(self, labels: Tensor, features: Tensor, facing: Tensor, momentum: float) -> None:
        """Average `features` (B, K, C) into the Gaussians seen, weighted by how they face us."""
        total = torch.zeros_like(self.averages).index_add(0, labels, features * facing[..., None])
        views = torch.zeros_like(total[..., 0]).index_add(0, labels, (facing > 0).float())[
            ..., None
        ]
        ranks.add_up([total, views])
        blended = momentum * self.averages + (1 - momentum) * total / views.clamp(min=1)
        self.averages = torch.where(views > 0, blended, self.averages)

    @torch.no_grad()
    def enqueue(self, cells: Tensor) -> None:
        self.queue = torch.cat([ranks.joined(cells), self.queue])[: len(self.queue)]


class LearntBanks(Banks):
    """Banks whose Gaussians are a smooth field over each volume, and follow the gradient.

    Averages can only keep differences that the features already have, and so lose the faint ones.
    """

    smoothing: Tensor  # classes, K, K
    belongs: Tensor  # classes, K, parts: 1 at each Gaussian's part

    def __init__(self, places: Tensor, queue: int, channels: int, parts: int = 0) -> None:
        """Start a field in which Gaussians at close `places` (classes, K, 3) get like features.

        With `parts`, so do those of one part, which may differ sharply from the next.
        """
        classes, gaussians, _ = places.shape
        super().__init__(classes, gaussians, queue, channels)
        self.field = nn.Parameter(torch.randn(classes, gaussians, channels) / 10)
        self.common = nn.Parameter(torch.randn(classes, 1, channels) / 10)
        self.offsets = nn.Parameter(torch.randn(classes, parts, channels) / 10) if parts else None
        if parts:
            self.register_buffer("belongs", torch.zeros(classes, gaussians, parts))
        # The kernel is cut off, as its tail would be denormals, which a CPU multiplies slowly.
        gaps = torch.cdist(places, places) / SMOOTHING
        kernel = normalize((-(gaps**2) / 2).exp() * (gaps < 5), dim=2)
        self.register_buffer("smoothing", kernel, persistent=False)

    @property
    def gaussians(self) -> Tensor:
        features = self.smoothing @ self.field + self.common
        if self.offsets is not None:
            features = features + self.belongs @ self.offsets
        return normalize(features, dim=2)
