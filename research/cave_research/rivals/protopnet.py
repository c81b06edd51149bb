"""ProtoPNet (Chen et al., 2019), and TesNet (Wang et al., 2021), which varies it.

In the first, a class is a set of training patches to be near to. In the second it is an
orthonormal basis, far from the other classes'.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from cave_research.rivals.base import (
    BATCH,
    CachedViews,
    Evidence,
    Rival,
    best,
    push,
    step,
    wide,
)

CLUSTER, SEPARATION, SPARSITY = 0.8, 0.08, 1e-4
LAST_EPOCHS, LAST_RATE = 20, 1e-4
ORTHONORMAL, APART = 1e-4, 1e-7


class ProtoPNet(Rival):
    TRIED = (3e-3, 1e-3, 1e-2)
    WIDTH = 128
    owners: Tensor

    def __init__(self, channels: int, classes: int, concepts: int) -> None:
        super().__init__(channels, classes, concepts)
        self.first = nn.Linear(channels, self.WIDTH)
        self.rest = nn.Sequential(nn.ReLU(), nn.Linear(self.WIDTH, self.WIDTH), nn.Sigmoid())
        self.prototypes = nn.Parameter(torch.rand(classes * concepts, self.WIDTH))
        self.register_buffer("owners", torch.arange(classes).repeat_interleave(concepts))
        self.last = nn.Parameter(torch.where(self._own(torch.arange(classes)), 1, -0.5))

    def embed(self, cells: Tensor) -> Tensor:
        return self.rest(wide(self.first, cells))

    def scores(self, embedded: Tensor) -> Tensor:
        """Return each cell's similarity to each prototype, as (B, n, P)."""
        return _similarity(self._distances(embedded))

    def pooled(self, embedded: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
        """Return each prototype's score (B, P), and the distance that the losses read."""
        least = -best(-self._distances(embedded), counted).values
        return _similarity(least), least

    def penalty(self) -> Tensor | float:
        return 0.0

    def forward(self, cells: Tensor, counted: Tensor) -> Tensor:
        return self.pooled(self.embed(cells), counted)[0] @ self.last.T

    def evidence(self, cells: Tensor, counted: Tensor, label: int) -> Evidence:
        scores, ids = self.scores(self.embed(cells)), (self.owners == label).nonzero()[:, 0]
        importances = best(scores, counted).values[0] * self.last[label]
        return Evidence(ids - ids[0], scores[0].T[ids], importances[ids])

    def fit(self, views: CachedViews, epochs: int, setting: float) -> None:
        add_on = [*self.first.parameters(), *self.rest.parameters()]
        optimiser = torch.optim.Adam([self.prototypes], setting)
        optimiser.add_param_group({"params": add_on, "weight_decay": 1e-3})
        schedule = torch.optim.lr_scheduler.StepLR(optimiser, max(1, round(0.8 * epochs)))
        for _ in range(epochs):
            for cells, counted, labels, _ in views.batches(self.device, shuffle=True):
                scores, distances = self.pooled(self.embed(cells), counted)
                own = self._own(labels)
                near, far = (
                    distances.masked_fill(out, torch.inf).amin(dim=1).mean() for out in (~own, own)
                )
                loss = cross_entropy(scores @ self.last.detach().T, labels) + self.penalty()
                step(optimiser, loss + CLUSTER * near - SEPARATION * far)
            schedule.step()
        embedded = ((batch, self.embed(batch.cells)) for batch in views.batches(self.device))
        push(self.prototypes, self.owners, ((b, z, self.scores(z)) for b, z in embedded))
        self._fit_last(views)

    def _fit_last(self, views: CachedViews) -> None:
        with torch.no_grad():
            batches = views.batches(self.device)
            scores = torch.cat([self.pooled(self.embed(b.cells), b.counted)[0] for b in batches])
        labels = views.labels.to(self.device)
        others = ~self._own(torch.arange(self.classes, device=self.device))
        optimiser = torch.optim.Adam([self.last], LAST_RATE)
        for _ in range(LAST_EPOCHS):
            for rows in torch.randperm(len(labels)).split(BATCH):
                loss = cross_entropy(scores[rows] @ self.last.T, labels[rows])
                step(optimiser, loss + SPARSITY * self.last[others].abs().sum())

    def _own(self, labels: Tensor) -> Tensor:
        return labels[:, None] == self.owners

    def _distances(self, embedded: Tensor) -> Tensor:
        lengths = embedded.square().sum(dim=2, keepdim=True) + self.prototypes.square().sum(dim=1)
        return (lengths - 2 * embedded @ self.prototypes.T).relu()


def _similarity(distances: Tensor) -> Tensor:
    return ((distances + 1) / (distances + 1e-4)).log()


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
