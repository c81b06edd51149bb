"""A class's contributions as a torch module, for methods that need gradients."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cave.arrays import Bools
from cave.head.matching import Head, Match
from cave_training.backbones.base import TorchNetwork


class ConceptModel(nn.Module):
    """Maps canvases (B, 3, H, W) to the contributions (B, D) of one class's concepts.

    The head itself chooses the winners and sets the price. Only the cosines are taken again.
    """

    def __init__(self, network: TorchNetwork, head: Head, label: int, counted: Bools) -> None:
        super().__init__()
        self.network, self.head, self.label, self.counted = network, head, label, counted
        self.matches: list[Match] | None = None

    def forward(self, image: Tensor) -> Tensor:
        return self.payments(self.network(image)).sum(dim=(2, 3))

    def payments(self, features: Tensor) -> Tensor:
        """(B, D, h, w): what each cell pays each concept."""
        matches, vectors = self.matches or self.match(features), self.head.vectors
        cells = functional.normalize(features, dim=1).permute(0, 2, 3, 1)
        cosines, rival_cosines = (
            (cells * features.new_tensor(vectors[np.array(rows)])).sum(dim=3)
            for rows in zip(*((m.nearest.best, m.nearest.rival) for m in matches), strict=True)
        )
        concepts = range(len(self.head.rows[self.label]))
        won = np.array([[m.cells(self.label, c) for c in concepts] for m in matches])
        prices = self.head.price(cosines, rival_cosines)[:, None]
        return prices * features.new_tensor(won / self.counted.sum())

    def match(self, features: Tensor) -> list[Match]:
        return [self.head.match(each, self.counted) for each in features.detach().cpu().numpy()]

    def fixed_at(self, image: Tensor) -> "ConceptModel":
        """A copy in which every cell keeps the winner that it has for `image`.

        Noise or a faded image would otherwise hand the cells to other concepts, and leave no
        gradient.
        """
        fixed = copy.copy(self)
        with torch.no_grad():
            fixed.matches = self.match(self.network(image))
        return fixed
