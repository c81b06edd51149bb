"""Fit the gate, by how well ridge regression then labels photos that it has not seen.

The regression's loss on its own photos is near zero whatever the gate, so it could teach nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cave.arrays import Bools, Floats, Ints, Weights
from cave.progress import track
from cave_training.features.devices import best_device
from cave_training.learners.centroids import centroids_of
from cave_training.learners.evidence.backdrop import backdrop_of, rim
from cave_training.learners.evidence.features import Channels
from cave_training.learners.evidence.sample import Sample

INPUTS, POOLED = 64, 192  # of the last block's main directions: the gate's, and the regression's
USUAL, SAMPLED = 64, 6000  # centroids, and the cells that they are found in
STEPS, RATE, DECAY, RIDGE = 36, 0.1, 0.003, 0.3
COVERED = 0.4  # the loss for a gate that lies on the rectangles; off a labelled object it is 1
BACKDROP = 2  # the loss for a gate on the backdrop, which may tell the class only in these photos
SUMMARY = 64  # of the class token's main directions


class Aim(NamedTuple):
    """The weights of a gate's losses."""

    name: str
    label: float
    summary: float  # how well the gated mean gives the class token, which needs no label
    evenness: float
    error: float = 0  # of the labels, squared; a few easy photos leave no other loss to learn from


def aims(photos: int) -> list[Aim]:
    """Return the aims to try. With fewer photos they favour even gates, as narrow ones overfit."""
    return [
        Aim("labels", 1, 0, max(45 / photos, 0.06), max(600 / photos - 4, 0)),
        Aim("summary", 0.5, 5, 0.06 * max(300 / photos, 1) ** 0.5),
    ]


def fit_gates(
    views: Sample,
    channels: Channels,
    grid: tuple[int, int],
    trials: Sequence[tuple[Aim, Bools]],
    seed: int,
) -> Weights:
    """Fit a `gate` (trials, C) and a `pull` for each trial, from its aim and its chosen views."""
    random, device = np.random.default_rng(seed), best_device()
    local = slice(channels.context.start)
    bare = np.argwhere(views.counted & (views.covered == 0))
    usual = centroids_of(views.cells[*random.permutation(bare)[:SAMPLED].T, local], USUAL, seed)
    some = np.flatnonzero(_chequered(views.cells.shape[1]))
    inputs, pooled = channels.strongest(INPUTS), channels.strongest(POOLED)
    values, given, clusters = [], [], []
    for own in views.cells:
        cells = torch.from_numpy(own[some, local]).float()
        nearest, cluster = (cells @ torch.from_numpy(usual).T).max(dim=1, keepdim=True)
        clusters.append(cluster.ravel().numpy())
        given.append(torch.cat([cells[:, inputs], nearest], dim=1))
        values.append(torch.cat([cells[:, channels.colour], cells[:, pooled]], dim=1))
    given_, values_ = torch.stack(given).to(device), torch.stack(values).to(device)
    del given, values
    spread = given_[::3].std(dim=(0, 1)).clamp(min=1e-4)
    given_ /= spread

    backdrop = _backdrop(views, np.array(clusters), some, grid)
    losses = [_Loss(views, some, backdrop, aim, rows, device) for aim, rows in trials]
    barred = torch.from_numpy(~views.counted[:, None, some]).to(device) * -1e4
    weights = torch.zeros(len(trials), len(spread), device=device, requires_grad=True)
    sharpness = torch.full((len(trials),), 2.0, device=device, requires_grad=True)
    optimiser = torch.optim.Adam([weights, sharpness], RATE)
    for _ in track(range(STEPS), "Finding the evidence"):
        logs = ((given_ @ weights.T).mT + barred).log_softmax(dim=2)  # views, trials, patches
        gates = logs.exp()
        each = zip(gates.unbind(1), logs.unbind(1), (gates @ values_).unbind(1), strict=True)
        total = torch.stack([losses[n](*own, sharpness[n]) for n, own in enumerate(each)]).sum()
        optimiser.zero_grad()
        (total + DECAY * weights.square().sum()).backward()
        optimiser.step()

    found = (weights / spread).detach().cpu().numpy()
    gates_ = np.zeros((len(trials), views.cells.shape[2]), np.float32)
    gates_[:, inputs] = found[:, :-1]
    usual = np.pad(usual, ((0, 0), (0, gates_.shape[1] - usual.shape[1])))
    return {"gate": gates_, "pull": found[:, -1], "usual": usual}


def held_out_predictions(pooled: Tensor, targets: Tensor, blocks: Sequence[Tensor]) -> Tensor:
    """Predict each group of rows by ridge regression on all the others, in closed form.

    Each of `blocks` lists groups of one size, as (groups, size) rows.
    """
    centred, residuals = pooled - pooled.mean(dim=0), torch.zeros_like(targets)
    scatter = centred.T @ centred
    penalty = RIDGE * scatter.trace() / len(scatter) + 1e-6
    solved = centred @ torch.linalg.inv(scatter + penalty * torch.eye(len(scatter)).to(scatter))
    errors = targets - targets.mean(dim=0) - solved @ (centred.T @ targets)
    for rows in blocks:
        leverage = solved[rows] @ centred[rows].mT + 1 / len(pooled)
        rest = 1.0001 * torch.eye(rows.shape[1]).to(scatter) - leverage
        residuals = residuals.index_put((rows,), torch.linalg.solve(rest, errors[rows]))
    return targets - residuals


def blocks_of(groups: Ints) -> list[Tensor]:
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    sizes = sorted(set(map(len, members)))
    return [torch.tensor(np.array([m for m in members if len(m) == size])) for size in sizes]


class _Loss:
    def __init__(
        self,
        views: Sample,
        some: Ints,
        backdrop: Floats,
        aim: Aim,
        rows: Bools,
        device: torch.device,
    ) -> None:
        def tensor(values: Floats | Ints) -> Tensor:
            return torch.from_numpy(values).to(device)

        self.aim, self.rows = aim, tensor(np.flatnonzero(rows))
        self.labels = tensor(np.unique(views.labels[rows], return_inverse=True)[1])
        self.blocks = [block.to(device) for block in blocks_of(views.groups[rows])]
        self.targets = functional.one_hot(self.labels).float()
        self.balance = 1 / self.targets.sum(dim=0)
        if aim.summary:
            tokens = tensor(views.summaries[rows]).chunk(2, dim=1)[0]
            tokens = tokens - tokens.mean(dim=0)
            count = min(SUMMARY, max(2, len(np.unique(views.groups[rows])) // 4))
            axes = torch.linalg.eigh((tokens.T @ tokens).double())[1][:, -count:].float()
            self.targets = torch.cat([self.targets, functional.normalize(tokens @ axes)], dim=1)
        # However few photos have labels, together they have their full weight.
        outside = views.outside[np.ix_(rows, some)]
        told = max(np.isfinite(outside[:, 0]).sum(), 1)
        astray = COVERED * views.covered[np.ix_(rows, some)] + BACKDROP * backdrop[rows]
        self.amiss = tensor(astray / rows.sum() + np.nan_to_num(outside) / told).float()

    def __call__(self, gates: Tensor, logs: Tensor, pooled: Tensor, sharpness: Tensor) -> Tensor:
        gates, aim, classes = gates[self.rows], self.aim, len(self.balance)
        found = held_out_predictions(pooled[self.rows], self.targets, self.blocks)
        logits = found[:, :classes] * sharpness.exp()
        errors = (found - self.targets).square()
        return (
            aim.label * functional.cross_entropy(logits, self.labels, self.balance)
            + aim.error * errors[:, :classes].sum(dim=1).mean()
            + aim.summary * errors[:, classes:].sum(dim=1).mean()
            + aim.evenness * (gates * logs[self.rows]).sum(dim=1).mean()
            + (gates * self.amiss).sum()
        )


def _backdrop(views: Sample, clusters: Ints, some: Ints, grid: tuple[int, int]) -> Floats:
    """Score each view's `some` patches as backdrop, unless labels outline the object instead."""
    seen = views.counted[:, some] & views.plain[:, None]
    on_rim = np.array([rim(each.reshape(grid)).ravel()[some] for each in views.counted])
    by_cluster = backdrop_of(clusters[seen], on_rim[seen], views.labels[seen.nonzero()[0]], USUAL)
    return by_cluster[clusters] * np.isnan(views.outside[:, some])


def _chequered(patches: int) -> Bools:
    """Select a chequered half of the patches, which is enough since neighbours are alike."""
    return np.add(*divmod(np.arange(patches), round(patches**0.5))) % 2 == 0
