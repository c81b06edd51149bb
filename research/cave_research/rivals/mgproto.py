"""MGProto (Wang et al., 2025): a class is a mixture of Gaussians over patches, fitted by EM."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from cave_research.rivals.base import CachedViews, Evidence, Rival, best, push, step, wide

WIDTH, QUEUE, ROUNDS, RANKS = 64, 800, 3, 20
MINING, SMOOTHING, MOMENTUM, KEPT = 0.2, 0.1, 0.99, 0.8
MEAN_RATE = 3e-3


class MGProto(Rival):
    TRIED = (3e-3, 1e-3, 1e-2)
    priors: Tensor

    def __init__(self, channels: int, classes: int, concepts: int) -> None:
        super().__init__(channels, classes, concepts)
        self.first, self.second = nn.Linear(channels, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.means = nn.Parameter(normalize(torch.rand(classes, concepts, WIDTH), dim=2))
        self.register_buffer("priors", torch.full((classes, concepts), 1 / concepts))

    def embed(self, cells: Tensor) -> Tensor:
        return normalize(self.second(wide(self.first, cells)), dim=2)

    def densities(self, embedded: Tensor) -> Tensor:
        """Return the log densities (B, n, P), through which no gradient reaches the means."""
        return _log_density(embedded, self.means.detach().flatten(0, 1))

    def forward(self, cells: Tensor, counted: Tensor) -> Tensor:
        return self._logits(best(self.densities(self.embed(cells)), counted).values)

    def evidence(self, cells: Tensor, counted: Tensor, label: int) -> Evidence:
        maps = _log_density(self.embed(cells), self.means[label]).exp()
        importances = best(maps, counted).values[0] * self.priors[label]
        ids = self.priors[label].nonzero()[:, 0]
        return Evidence(ids, maps[0].T[ids], importances[ids])

    def fit(self, views: CachedViews, epochs: int, setting: float) -> None:
        add_on = torch.optim.Adam([*self.first.parameters(), *self.second.parameters()], setting)
        means = torch.optim.Adam([self.means], MEAN_RATE)
        schedule = torch.optim.lr_scheduler.StepLR(add_on, max(1, round(0.8 * epochs)))
        queues = [self.means.new_empty(0, WIDTH)] * self.classes
        for epoch in range(epochs):
            warm = epoch >= min(math.ceil(epochs / 12), epochs - 1)
            for cells, counted, labels, _ in views.batches(self.device, shuffle=True):
                embedded = self.embed(cells)
                top, places = best(self.densities(embedded), counted)
                loss = cross_entropy(self._logits(top), labels)
                if warm:
                    loss = loss + MINING * self._mining(embedded, counted, labels, top)
                step(add_on, loss)
                places = places.unflatten(1, self.priors.shape)
                for own, label, place in zip(embedded, labels.tolist(), places, strict=True):
                    matched = own.detach()[place[label].unique()]
                    queues[label] = torch.cat([queues[label], matched])[-QUEUE:]
                for _ in range(ROUNDS if warm else 0):
                    self.em_round(queues, means)
            schedule.step()

        owners = torch.arange(self.classes, device=self.device).repeat_interleave(self.concepts)
        seen = ((batch, self.embed(batch.cells)) for batch in views.batches(self.device))
        push(self.means.data.flatten(0, 1), owners, ((b, z, self.densities(z)) for b, z in seen))
        dropped = self.concepts - math.ceil(KEPT * self.concepts)
        self.priors.scatter_(1, self.priors.topk(dropped, largest=False).indices, 0)

    def em_round(self, queues: list[Tensor], optimiser: torch.optim.Optimizer) -> None:
        """Move each class's means one step towards its queued cells, and update its priors."""
        cells = nn.utils.rnn.pad_sequence(queues, batch_first=True)
        real = cells.any(dim=2, keepdim=True)
        weights = real / real.sum(dim=1, keepdim=True).clamp(min=1)
        joint = _log_density(cells, self.means) + self.priors.log()[:, None]
        shares = normalize(joint.detach().softmax(dim=2) + SMOOTHING, p=1, dim=2) * weights
        crowding = (_log_density(self.means, self.means) / math.pi).exp().mean(dim=(1, 2))
        step(optimiser, crowding.sum() - (shares * joint).sum())
        self.priors = normalize(self.priors.lerp(shares.sum(dim=1), 1 - MOMENTUM), p=1, dim=1)

    def _mining(self, embedded: Tensor, counted: Tensor, labels: Tensor, top: Tensor) -> Tensor:
        """Return the loss that makes the true class also win with its lower-ranked cells.

        Those are each prototype's second-best cell, its third-best, and so on.
        """
        own = _log_density(embedded, self.means.detach()[labels])
        ranks = min(RANKS, own.shape[1])
        ranked = own.masked_fill(~counted[..., None], -1e4).topk(ranks, dim=1).values[:, 1:]
        true = (ranked + self.priors[labels].log()[:, None]).logsumexp(dim=2)
        others = self._logits(top).scatter(1, labels[:, None], -torch.inf).logsumexp(dim=1)
        exists = torch.arange(1, ranks, device=self.device) < counted.sum(dim=1, keepdim=True)
        losses = nn.functional.softplus(others[:, None] - true)
        return (losses * exists).sum() / exists.sum().clamp(min=1)

    def _logits(self, top: Tensor) -> Tensor:
        return (top.unflatten(1, self.priors.shape) + self.priors.log()).logsumexp(dim=2)


def _log_density(points: Tensor, means: Tensor) -> Tensor:
    lengths = points.square().sum(dim=-1, keepdim=True) + means.square().sum(dim=-1).unsqueeze(-2)
    return -math.pi * (lengths - 2 * points @ means.mT)
