"""Fit one shape and each photo's camera together, by gradient descent.

The shape must match the outlines, and the finder's tokens must agree where they meet on its
surface. Outlines alone cannot tell a wide object from a wrong direction.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cave.geometry.camera import Pose
from cave_training.geometry.shaping.body import CELLS, Body, Shape
from cave_training.geometry.shaping.cameras import Cameras
from cave_training.geometry.shaping.cutouts import SIDE, TOKENS, Cutout

STEPS = 96
DENTED, SETTLING = 24, 82  # the steps from which the profile is free, and the rates are lower
RAYS = 15  # along each side of a cutout
SAMPLES, DEEPEST = 20, 0.85  # points along a ray, which go so far each way
CHANNELS, FEATURE_CELLS, FEATURE_WEIGHT = 16, 12, 0.7
STRAY = 0.1  # A photo counts less once its error is this far over the median.
BOXY_FILL = 0.68, 0.8  # Outlines that fill this share of their bounds are a box's.
BOXY_RATIO, WIDE_BOXINESS = (1.1, 1.4), 0.6  # So, in part, is a shape that is wider than round.
ROUND, LONGEST = 0.95, 0.8  # the usual width, as a share of a ball's; and the longest half-length


class Fit(NamedTuple):
    body: Body
    cameras: Cameras
    overlaps: Tensor  # of each outline with the shape
    weights: Tensor  # of each photo, after those that fit badly have lost theirs


@torch.enable_grad()
def fit(cutouts: Sequence[Cutout], poses: Sequence[Pose], weights: Tensor, winged: bool) -> Fit:
    """Fit a body to the cutouts, whose `weights` add up to 1."""
    random = torch.Generator().manual_seed(0)
    masks = torch.tensor(np.array([each.mask for each in cutouts]))[:, None].float()
    features, reach = _features(cutouts, masks), _reach(cutouts)
    fill = float(weights.numpy() @ [each.outline.mean() for each in cutouts])
    sideways = float(weights.numpy() @ np.sin(np.radians([p.azimuth for p in poses])) ** 2)
    stiffness = float(np.interp(fill, BOXY_FILL, (0, 1)))
    body, cameras = Body(stiffness, winged), Cameras(poses, weights)
    volume = torch.zeros(1, features.shape[1], FEATURE_CELLS, FEATURE_CELLS, FEATURE_CELLS // 2)
    groups = [
        {"params": body.dents.parameters(), "lr": 0, "eps": 1e-3},
        {"params": [body.sizes], "lr": 0.04},
        {"params": [] if body.wings is None else [body.wings], "lr": 0.02},
        {"params": cameras.parameters(), "lr": 0.012},
        {"params": [volume.requires_grad_()], "lr": 0.1},
    ]
    optimiser = torch.optim.Adam(groups, betas=(0.8, 0.95), fused=True)
    line = (torch.arange(RAYS) + 0.5) / RAYS * 2 - 1
    grid, trusted = torch.cartesian_prod(line, line), weights
    for step in range(STEPS):
        if step == DENTED:
            optimiser.param_groups[0]["lr"] = 0.012
            wide = np.interp(body.log_ratio.exp().item(), BOXY_RATIO, (0, WIDE_BOXINESS))
            body.boxiness = max(stiffness, float(wide) * (not winged))
        if step == SETTLING:
            for group in optimiser.param_groups:
                group["lr"] *= 0.3
        if step % 4 == 0:
            body.measure()
        # Few rays are cast, but others at each step.
        jitter = torch.rand(len(cutouts), 1, 3, generator=random) - 0.5
        pixels = (grid + jitter[..., :2] * 2 / RAYS) * reach
        depths, hits = _cast(body.shape(), *cameras.rays(pixels), float(jitter[0, 0, 2]))
        ours, theirs = (depths * (32 + 48 * step / STEPS)).sigmoid(), sampled(masks, pixels)[:, 0]
        overlaps = (ours * theirs).sum(1) / (ours + theirs - ours * theirs).sum(1)
        squares = (_on_surface(volume, body, hits) - sampled(features, pixels)).square().sum(1)
        shared = theirs * (depths > 0)
        errors = 1 - overlaps + FEATURE_WEIGHT * (squares * shared).sum(1) / (shared.sum(1) + 1)
        if step > DENTED:
            trusted = weights * ((errors.median() - errors) / STRAY).detach().sigmoid()
            trusted = trusted / trusted.sum()
        optimiser.zero_grad()
        (trusted @ (errors + cameras.costs()) + _oddness(body, sideways, stiffness)).backward()
        optimiser.step()
    body.measure()
    return Fit(body, cameras, overlaps.detach(), trusted)


def sampled(planes: Tensor, pixels: Tensor) -> Tensor:
    """Read each cutout's planes (photos, C, h, w) at its `pixels`, as (photos, C, n)."""
    return functional.grid_sample(planes, pixels[:, None], "bilinear", "border", False)[:, :, 0]


def _cast(shape: Shape, origins: Tensor, steps: Tensor, jitter: float) -> tuple[Tensor, Tensor]:
    """Return how deep each ray goes into the shape, and the point at which it enters."""
    gap = 2 * DEEPEST / SAMPLES
    along = torch.linspace(DEEPEST, -DEEPEST, SAMPLES) + jitter * gap
    with torch.no_grad():  # Only three points of a ray need a gradient.
        values = shape.field(origins[:, :, None] + steps[:, :, None] * along[:, None])
        first = (values > 0).byte().argmax(dim=2).clamp(min=1)
        picked = along[torch.stack([values.argmax(dim=2), first - 1, first])]
    points = origins + steps * picked[..., None]
    # Wings lie beyond the body's features, so only the outlines may move them.
    held = shape._replace(wings=None if shape.wings is None else shape.wings.detach())
    deepest, (before, after) = shape.field(points[0]), held.field(points[1:])
    entry = picked[1] - gap * (-before / (after - before).clamp(min=0.02)).clamp(0, 1)
    return deepest, origins + steps * entry[..., None]


def _on_surface(volume: Tensor, body: Body, points: Tensor) -> Tensor:
    """Return the features (photos, C, n) that the shape has at `points`, the same on each side."""
    shares = points / (1.3 * body.sizes.detach().exp())
    places = torch.cat([2 * shares[..., :1].abs() - 1, shares[..., 1:]], dim=-1)
    found = functional.grid_sample(volume, places[None, None], "bilinear", "border", True)
    return found[0, :, 0].transpose(0, 1)


def _oddness(body: Body, sideways: float, stiffness: float) -> Tensor:
    """Penalise what the photos cannot rule out. `sideways` is 1 if all of them show the side."""
    dent, length = body.dent(), body.sizes[1].exp()
    slopes = (dent.diff(dim=0).square().mean() + dent.diff(dim=1).square().mean()) * CELLS**2
    cost = 0.025 * (1 + 15 * stiffness) * slopes
    # Photos from the front do not show the length, so it is kept short.
    cost = cost + 0.06 * (1 - sideways) ** 2 * length + (length - LONGEST).relu()
    # Photos from the side do not show the width, so it is kept round.
    excess = body.log_ratio - np.log(ROUND)
    unseen = float(np.interp(sideways, (0.85, 0.95), (0, 1)))
    cost = cost + (0.09 * sideways**3 + 0.3 * (body.wings is not None)) * excess.relu().square()
    # A wrong direction makes an outline too wide far more often than too narrow.
    cost = cost + 0.03 * sideways * (1 - unseen) * body.sizes[0] + 0.6 * unseen * excess.square()
    if body.wings is not None:
        sweep, y, _, span = body.wings
        cost = cost + 0.01 * sweep**2 + 0.3 * y**2 + 0.3 * (body.sizes[1] - 0.2 - span).relu() ** 2
    return cost


def _features(cutouts: Sequence[Cutout], masks: Tensor) -> Tensor:
    """Return the main components of the tokens, less each object's own mean, with unit variance."""
    tokens = torch.tensor(np.array([each.tokens for each in cutouts])).float()
    cover = functional.adaptive_avg_pool2d(masks, TOKENS)
    tokens = tokens - (tokens * cover).sum((2, 3), True) / cover.sum((2, 3), True)
    weighted = (tokens * (cover / cover.sum()).sqrt()).transpose(0, 1).flatten(1)
    variances, axes = torch.linalg.eigh(weighted @ weighted.T)
    axes = axes[:, -CHANNELS:] / (variances[-CHANNELS:].sum() + 1e-6).sqrt()
    return torch.einsum("pchw,ck->pkhw", tokens, axes)


def _reach(cutouts: Sequence[Cutout]) -> Tensor:
    """Return how far from each cutout's middle rays are worth casting, in x and y."""
    return torch.tensor([each.outline.shape[::-1] for each in cutouts])[:, None] / SIDE + 0.12
