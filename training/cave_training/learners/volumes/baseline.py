"""A plain classifier to compare with: one linear layer on the pooled, frozen backbone.

It learns from the very views that CAVE learns from, at almost no cost, and changes nothing else.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cave.arrays import Floats

GAIN = 0.1  # with so many standardised inputs, the decoder's learning rate would be too high


class Baseline(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        # A plain mean, since the backbone never changes. A moving one lags in a short run.
        self.norm = nn.BatchNorm1d(channels, affine=False, momentum=None, eps=1e-3)
        self.linear = nn.Linear(channels, classes)

    def loss(self, coarse: Tensor, labels: Tensor, labelled: Tensor) -> Tensor:
        logits = GAIN * self.linear(self.norm(coarse.mean(dim=(2, 3), dtype=torch.float32)))
        return (functional.cross_entropy(logits, labels, reduction="none") * labelled).mean()

    @torch.no_grad()
    def folded(self) -> dict[str, Floats]:
        """`weight` and `bias` that apply directly to the pooled features."""
        mean, variance = self.norm.running_mean, self.norm.running_var
        assert mean is not None and variance is not None
        weight = GAIN * self.linear.weight / (variance + self.norm.eps).sqrt()
        bias = GAIN * self.linear.bias - weight @ mean
        return {"weight": weight.cpu().numpy(), "bias": bias.cpu().numpy()}
