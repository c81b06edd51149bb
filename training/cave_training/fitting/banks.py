"""The Gaussians' features and the queue of background cells: averages, not parameters."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize


class Banks(nn.Module):
    gaussians: Tensor  # classes, K, C
    queue: Tensor  # Q, C

    def __init__(self, classes: int, gaussians: int, queue: int, channels: int) -> None:
        super().__init__()
        self.register_buffer(
            "gaussians", normalize(torch.randn(classes, gaussians, channels), dim=2)
        )
        self.register_buffer("queue", normalize(torch.randn(queue, channels), dim=1))

    @torch.no_grad()
    def blend(self, labels: Tensor, features: Tensor, facing: Tensor, momentum: float) -> None:
        """Move each Gaussian towards its `features` (B, K, C), the more so the more it faces us."""
        total = torch.zeros_like(self.gaussians).index_add(0, labels, features * facing[..., None])
        views = torch.zeros_like(total[..., 0]).index_add(0, labels, (facing > 0).float())
        mean = total / views.clamp(min=1)[..., None]
        self.gaussians = normalize(momentum * self.gaussians + (1 - momentum) * mean, dim=2)

    @torch.no_grad()
    def enqueue(self, cells: Tensor) -> None:
        self.queue = torch.cat([cells, self.queue])[: len(self.queue)]
