"""PIP-Net (Nauta et al., 2023): shared prototypes that are present or not, on a scoring sheet."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cave_research.rivals.base import (
    BATCH,
    Batch,
    CachedViews,
    Evidence,
    Rival,
    best,
    step,
    wide,
)

PRESENT, SHRINK, SHEET_RATE = 0.1, 1e-3, 0.05


class PipNet(Rival):
    TRIED = (5e-3, 1.5e-3, 5e-4)

    def __init__(self, channels: int, classes: int, concepts: int) -> None:
        super().__init__(channels, classes, concepts)
        self.add_on = nn.Linear(channels, classes * concepts)
        self.sheet = nn.Parameter(1 + 0.1 * torch.randn(classes, classes * concepts))

    def shares(self, cells: Tensor) -> Tensor:
        """Return each prototype's share of each cell (B, n, P), for which they compete."""
        return wide(self.add_on, cells).softmax(dim=2)

    def forward(self, cells: Tensor, counted: Tensor) -> Tensor:
        presences = best(self.shares(cells), counted).values
        return self._logits(presences * (presences >= PRESENT))

    def evidence(self, cells: Tensor, counted: Tensor, label: int) -> Evidence:
        shares = self.shares(cells)
        presences, weights = best(shares, counted).values[0], self.sheet[label]
        ids = ((presences >= PRESENT) & (weights > SHRINK)).nonzero()[:, 0]
        return Evidence(ids, shares[0].T[ids], (presences * weights)[ids])

    def fit(self, views: CachedViews, epochs: int, setting: float) -> None:
        unlabelled = math.ceil(epochs / 6)
        optimiser = torch.optim.AdamW(self.add_on.parameters(), setting, weight_decay=0)
        for epoch in range(1, unlabelled + 1):
            for batch in views.batches(self.device, shuffle=True):
                _, align, spread = self._both(views, batch)
                step(optimiser, epoch / unlabelled * align + 5 * spread)

        optimiser.add_param_group({"params": [self.sheet], "lr": SHEET_RATE})
        steps = epochs * math.ceil(len(views.labels) / BATCH)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for epoch in range(epochs):
            self.add_on.requires_grad_(epoch > 0)  # In the first epoch the sheet learns alone.
            for batch in views.batches(self.device, shuffle=True):
                presences, align, spread = self._both(views, batch)
                wrong = cross_entropy(self._logits(presences), batch.labels.repeat(2))
                step(optimiser, 5 * align + 2 * spread + 2 * wrong)
                schedule.step()
                self.sheet.data.sub_(SHRINK).clamp_(min=0)

    def _both(self, views: CachedViews, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the presences in both colourings of a batch, and two losses.

        The first loss is how far the colourings disagree, and the second how far prototypes go
        unused.
        """
        assert views.twins is not None
        one, other = map(self.shares, (batch.cells, views.twins[batch.numbers].to(self.device)))
        # Holding each side fixed in turn, and averaging, has this value and half its gradient.
        agreement = -((one * other).sum(dim=2)[batch.counted] + 1e-12).log().mean()
        presences = torch.stack([best(each, batch.counted).values for each in (one, other)])
        spread = -(presences.sum(dim=1).tanh() + 1e-8).log().mean()
        return presences.flatten(0, 1), (agreement + agreement.detach()) / 2, spread

    def _logits(self, presences: Tensor) -> Tensor:
        return (presences @ self.sheet.T).square().log1p()
