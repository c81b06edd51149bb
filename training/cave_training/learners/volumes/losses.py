"""The paper's contrastive loss, and ours on the concept vote, the boxes and the viewpoint."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from cave.geometry import pose
from cave.geometry.camera import rotations
from cave.geometry.volume import Volume
from cave.head.boxes import FARTHEST, GAIN, Boxes
from cave_training.features.backbones.base import CHANNELS
from cave_training.learners.volumes.banks import Banks, Keys
from cave_training.learners.volumes.views import View

VOTE_POWER, VOTE_FLOOR = 1.5, 0.005
MOST_LOGITS = 2**26  # held at once: 268 MB, where a batch of ImageNet3D has 3.6 billion
HIDDEN = 192
BEYOND = 0.2  # of the canvas: how far outside it a side is asked for
CONCENTRATION = 30  # spreads the target about 10° around the label


def sample_features(features: Tensor, points: Tensor, size: tuple[int, int]) -> Tensor:
    """Sample unit features (B, K, C) at `points` (B, K, 2) on a canvas `size` (width, height)."""
    return functional.normalize(sample_cells(features, points, size), dim=2)


def sample_cells(features: Tensor, points: Tensor, size: tuple[int, int]) -> Tensor:
    """Sample the features (B, K, C) at `points` (B, K, 2), without normalising them."""
    grid = 2 * points[:, None] / points.new_tensor(size) - 1
    sampled = functional.grid_sample(features, grid, padding_mode="border", align_corners=False)
    return sampled[:, :, 0].transpose(1, 2)


def contrastive(
    features: Tensor,  # n, C: one cell for each visible Gaussian
    labels: Tensor,  # n
    gaussians: Tensor,  # n: which of its class's Gaussians each one is
    neighbours: Tensor,  # n, K: the Gaussians of its class that fall close to it
    banks: Banks | Keys,
    temperature: float,
    queue_weight: float,
) -> Tensor:
    """Return loss F.1: a cell must pick its Gaussian over background and all but its neighbours."""
    count = banks.gaussians.shape[1]
    keys = torch.cat([banks.gaussians.flatten(0, 1), banks.queue])
    queued = len(banks.queue)

    def part(features: Tensor, labels: Tensor, gaussians: Tensor, neighbours: Tensor) -> Tensor:
        rows = torch.arange(len(features), device=features.device)[:, None]
        own = labels[:, None] * count + torch.arange(count, device=features.device)
        bias = features.new_zeros(len(features), len(keys))
        bias[:, -queued:] = math.log(queue_weight)
        bias[rows, own] = torch.where(neighbours & (own % count != gaussians[:, None]), -1e4, 0.0)
        logits = torch.addmm(bias, features / temperature, keys.T)
        return functional.cross_entropy(logits, labels * count + gaussians, reduction="sum")

    inputs, size = (features, labels, gaussians, neighbours), max(1, MOST_LOGITS // len(keys))
    if len(features) <= size:
        return part(*inputs) / max(len(features), 1)
    # Each chunk's logits are dropped, and computed again for its gradient.
    chunks = zip(*(tensor.split(size) for tensor in inputs), strict=True)
    totals = [checkpoint(part, *chunk, use_reentrant=False) for chunk in chunks]
    return torch.stack(totals).sum() / len(features)


def repulsion(cells: Tensor, banks: Banks | Keys) -> Tensor:
    """Return the mean cosine of background `cells` (n, C) to the Gaussians."""
    return (cells @ banks.gaussians.mean(dim=(0, 1))).sum() / max(len(cells), 1)


def concept_loss(
    features: Tensor,
    concepts: Tensor,
    members: Tensor,
    temperature: float,
    parts: Tensor | None = None,
) -> Tensor:
    """Return the loss for each Gaussian's cell (n, C) to pick its concept among (n, D, C).

    The cell and vote losses accept any concept of the right class. Without this one, a
    single concept comes to win the whole object. With the concepts' `parts` (n, D), the choice is
    only among those of one part, since labels know the part better than the volume does.
    """
    logits = torch.einsum("nc,ndc->nd", features, concepts) / temperature
    if parts is not None:
        logits = logits.masked_fill(parts != parts.gather(1, members.clamp(min=0)[:, None]), -1e4)
    total = functional.cross_entropy(logits, members, ignore_index=-1, reduction="sum")
    return total / max(len(features), 1)


def winner_odds(cells: Tensor, concepts: Tensor, background: Tensor, temperature: float) -> Tensor:
    """Return the log probability that each class, or background, wins a cell in a soft match."""
    best = (cells @ concepts.flatten(0, 1).T).unflatten(-1, concepts.shape[:2]).max(dim=-1).values
    if len(background):
        rest = (cells @ functional.normalize(background, dim=1).T).max(dim=-1, keepdim=True).values
    else:
        rest = torch.full_like(best[..., :1], -1)
    return (torch.cat([best, rest], dim=-1) / temperature).log_softmax(dim=-1)  # B, h, w, N + 1


def cell_loss(odds: Tensor, allowed: Tensor) -> Tensor:
    """Return the loss for each cell to go to one of the winners that its labels allow."""
    return -odds.masked_fill(~allowed, -1e4).logsumexp(dim=-1).mean()


def vote_loss(odds: Tensor, votes: Tensor, labels: Tensor) -> Tensor:
    """Return the loss for the counted cells to elect the class, as `Calibration` judges logits."""
    counts = votes.sum(dim=(1, 2))
    # The vote is sharper than the cell loss, or many near misses could pass for a win.
    wins = (2 * odds).softmax(dim=-1)[..., :-1]
    shares = (wins * votes[..., None]).sum(dim=(1, 2)) / counts.clamp(min=1)[:, None]
    losses = functional.cross_entropy(
        VOTE_POWER * (shares + VOTE_FLOOR).log(), labels, reduction="none"
    )
    return (losses * (counts > 0)).mean()


class BoxLoss(nn.Module):
    """The loss that trains `cave.head.boxes` to tell an object from a neighbour of its class."""

    def __init__(self) -> None:
        super().__init__()
        last = nn.Linear(HIDDEN, 4)
        nn.init.constant_(last.bias, -1)
        self.layers = nn.Sequential(nn.Linear(CHANNELS + 2, HIDDEN), nn.ReLU(), last)

    def forward(self, cells: Tensor, places: Tensor, winners: Tensor, boxes: Tensor) -> Tensor:
        """Return the negative log of the boxes' overlap, for `cells` (B, n, C) at `places` (n, 2).

        A cell answers for the object of its winning class whose centre is nearest. `boxes`
        (B, M, 5) are corners as shares of the canvas, and a class.
        """
        corners = boxes[:, None, :, :4].clamp(-BEYOND, 1 + BEYOND)
        at = places[:, None]
        sides = torch.cat([at - corners[..., :2], corners[..., 2:] - at], dim=3)  # B, n, M, 4
        mine = (boxes[:, None, :, 4] == winners[..., None]) & (sides > 0).all(dim=3)
        near, far = (
            pick(sides[..., :2], sides[..., 2:]) for pick in (torch.minimum, torch.maximum)
        )
        central, choice = torch.where(mine, (near / far).prod(dim=3), 0).max(dim=2)
        used = central > 0
        wanted = sides[used][torch.arange(int(used.sum())), choice[used]]
        inputs = torch.cat([GAIN * cells, (places - 0.5).expand(len(cells), -1, -1)], dim=2)
        given = self.layers(inputs[used]).clamp(max=FARTHEST).exp()
        shared = _area(torch.minimum(given, wanted))
        overlaps = shared / (_area(given) + _area(wanted) - shared)
        # Without these weights, a large object's many cells would drown the small objects.
        weights = _area(wanted).clamp(min=0.01).rsqrt()
        return -(weights * overlaps.clamp(min=1e-3).log()).sum() / weights.sum().clamp(min=1)

    def served(self) -> Boxes:
        return Boxes({name: v.cpu().numpy() for name, v in self.layers.state_dict().items()})


def _area(sides: Tensor) -> Tensor:
    return (sides[:, :2] + sides[:, 2:]).prod(dim=1)


class ViewpointLoss(nn.Module):
    """A loss on the viewpoint, as the losses on cells accept features that tell only the height."""

    entries: Tensor  # classes, T × K: each Gaussian's place in a (spots, K) table
    weights: Tensor  # classes, T, K
    aspects: Tensor  # classes, T
    sights: Tensor  # T, 3
    spots: Tensor

    def __init__(self, volumes: list[Volume]) -> None:
        super().__init__()
        found = [pose.outlines(volume, pose.GRID) for volume in volumes]
        spots, weights, aspects = map(np.array, zip(*found, strict=True))
        count = spots.shape[2]
        for name, values in {
            "entries": (spots * count + np.arange(count)).reshape(len(volumes), -1),
            "weights": weights,
            "aspects": aspects,
            "sights": rotations(pose.GRID)[:, 2].astype(np.float32),
            "spots": pose.SPOTS.astype(np.float32),
        }.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def forward(
        self, features: Tensor, gaussians: Tensor, batch: View, size: tuple[int, int]
    ) -> Tensor:
        known = batch.sight.any(dim=1)
        low, high = batch.corners[:, :1], batch.corners[:, 1:]
        cells = sample_features(features, low + self.spots * (high - low), size)[known]
        labels = batch.label[known]
        cosines = (cells @ gaussians[labels].mT).flatten(1).gather(1, self.entries[labels])
        weights = self.weights[labels]
        scores = pose.SHARPNESS * (cosines.view_as(weights) * weights).sum(dim=2)
        misfit = (self.aspects[labels] - batch.aspect[known, None]) / pose.ASPECT_SPREAD
        targets = (CONCENTRATION * batch.sight[known] @ self.sights.T).softmax(dim=1)
        total = functional.cross_entropy(scores - misfit**2 / 2, targets, reduction="sum")
        return total / max(len(labels), 1)
