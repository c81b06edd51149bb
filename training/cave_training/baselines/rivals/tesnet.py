"""TesNet (Wang et al., 2021): a class is an orthonormal basis, far from the other classes'."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cave_training.baselines.rivals.base import best
from cave_training.baselines.rivals.protopnet import ProtoPNet

ORTHONORMAL, APART = 1e-4, 1e-7


class TesNet(ProtoPNet):
    WIDTH = 64

    def scores(self, embedded: Tensor) -> Tensor:
        return embedded @ normalize(self.prototypes, dim=1).T

    def pooled(self, embedded: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.scores(embedded)
        cosines = scores / embedded.norm(dim=2, keepdim=True).clamp(min=1e-12)
        return best(scores, counted).values, -best(cosines, counted).values

    def penalty(self) -> Tensor:
        bases = self.prototypes.view(self.classes, self.concepts, -1)
        skew = bases @ bases.mT - torch.eye(self.concepts, device=self.device)
        gaps = torch.pdist((bases.mT @ bases).flatten(1)) / 2**0.5
        return ORTHONORMAL * skew.abs().sum() - APART * gaps.sum()
