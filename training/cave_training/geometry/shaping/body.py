"""A symmetric shape: a side profile that is inflated to some width, and perhaps a pair of wings.

Free voxels fit a few rough outlines as well, but they come out lumpy or hollow.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt, gaussian_filter
from scipy.spatial.distance import cdist
from torch import Tensor, nn
from torch.nn import functional

from cave.arrays import Floats

CELLS = 32  # along the profile's grid, which spans -1 to 1 in y and z
LEVELS = {8: 1.0, 16: 0.7, 32: 0.5}  # The profile's dents are a sum of such grids, so weighted.
START = 0.3, 0.5, 0.35  # half of the width, the length and the height
REACH = 0.1  # Only so far inside its edge does the profile take a gradient.
CHORD, THICKNESS = 0.22, 0.035  # A wing's chord is a share of its span.


class Shape(NamedTuple):
    """A solid. Its `planes` (3, z, y) hold the depth in the profile, and the local radius and
    half-width there."""

    planes: Tensor
    power: float  # of a cross-section: 2 is round, and more is boxy
    wings: Tensor | None  # their sweep, y, z and log half-span

    def field(self, points: Tensor) -> Tensor:
        """Return how deep each of `points` (..., 3) is inside, roughly. It is negative outside."""
        places = points[..., 1:].reshape(1, 1, -1, 2)
        found = functional.grid_sample(self.planes[None], places, "bilinear", "border", True)
        depth, radius, width = found.view(3, *points.shape[:-1])
        outward, across = (1 - depth / radius).clamp(min=1e-3), points[..., 0].abs() / width + 1e-3
        norm = _norm(outward, across, self.power)
        body = (1 - norm) * (outward + across) / (outward / radius + across / width)
        if self.wings is None:
            return body
        (sweep, y, z, span), x = self.wings, points[..., 0]
        offsets = torch.stack([x, points[..., 1] - y - sweep * x.abs(), points[..., 2] - z], dim=-1)
        radii = span.exp() * torch.tensor([1, CHORD, 0]) + torch.tensor([0, 0, THICKNESS])
        norm = (offsets / radii).norm(dim=-1) + 1e-4
        return torch.maximum(body, (1 / norm - 1) * offsets.norm(dim=-1))


class Body(nn.Module):
    """The numbers that are fitted. `boxiness` runs from 0, as a bird's, to 1, as a bus's."""

    def __init__(self, boxiness: float, winged: bool) -> None:
        super().__init__()
        self.boxiness = boxiness
        self.sizes = nn.Parameter(torch.tensor(START).log())
        self.dents = nn.ParameterList(torch.zeros(1, 1, n, n) for n in LEVELS)
        self.wings = nn.Parameter(torch.tensor([0, 0, -0.05, -0.35])) if winged else None
        self.measure()

    @property
    def power(self) -> float:
        return float(2 * 4**self.boxiness)

    @property
    def log_ratio(self) -> Tensor:
        """The log of the width over that of the largest ball that fits in the profile."""
        return self.sizes[0] - self._radii.max().log()

    def dent(self) -> Tensor:
        levels = zip(self.dents, LEVELS.values(), strict=True)
        return torch.stack([weight * enlarged(each[0, 0], CELLS) for each, weight in levels]).sum(0)

    @torch.no_grad()
    def measure(self) -> None:
        """Measure the profile's true depths. That has no gradient, and need not be frequent."""
        profile = self._profile()
        depths = _depths(enlarged(profile, 2 * CELLS - 1).numpy())[::2, ::2]
        self._correction = torch.tensor(depths, dtype=torch.float32) - profile
        self._radii = torch.tensor(_radii(depths), dtype=torch.float32)

    def shape(self) -> Shape:
        moving = self._profile() + self._correction
        depths = moving.detach()
        depths = depths + (moving - depths) * (-(depths.clamp(min=0) / REACH).square()).exp()
        return self._inflated(depths, self._radii)

    def with_profile(self, profile: Tensor) -> Shape:
        """Inflate another, finer profile, which is positive inside, in the same way."""
        depths = gaussian_filter(_depths(gaussian_filter(profile.numpy(), 0.5)), 0.5)
        return self._inflated(*torch.tensor(np.array([depths, _radii(depths)])).float())

    def _inflated(self, depths: Tensor, radii: Tensor) -> Shape:
        # A round body is thin where its profile is, as a bill is, but a box keeps its full width.
        shares = (radii / radii.max()) ** (1 - self.boxiness) ** 2
        planes = torch.stack([depths, shares * radii.max(), shares * self.sizes[0].exp()])
        return Shape(planes, self.power, self.wings)

    def _profile(self) -> Tensor:
        line, (_, length, height) = torch.linspace(-1, 1, CELLS).abs(), self.sizes.exp()
        norm = _norm(line / length + 1e-3, line[:, None] / height + 1e-3, self.power)
        return (1 - norm) * torch.minimum(length, height) + self.dent()


def enlarged(plane: Tensor, side: int) -> Tensor:
    return functional.interpolate(plane[None, None], side, mode="bicubic", align_corners=True)[0, 0]


def _norm(first: Tensor, second: Tensor, power: float) -> Tensor:
    return (first.pow(power) + second.pow(power)).pow(1 / power)


def _depths(profile: Floats) -> Floats:
    """Turn a profile that is positive inside into signed distances from its edge."""
    step, inside = 2 / (len(profile) - 1), profile > min(0, profile.max() - 0.02)
    whole = np.where(inside, distance_transform_edt(inside), 1 - distance_transform_edt(~inside))
    depths = (whole - 0.5) * step
    # Beside the edge, the slope tells the distance more finely than whole cells do.
    fine = profile / (np.hypot(*np.gradient(profile, step)) + 1e-3)
    return np.where(np.abs(depths) < 1.5 * step, fine.clip(-1.5 * step, 1.5 * step), depths)


def _radii(depths: Floats) -> Floats:
    """Return the radius of the ball, of those that fit in the profile, that is thickest there."""
    step, inside = 2 / (len(depths) - 1), depths >= min(0, depths.max())
    spots, radii = np.argwhere(inside) * step, depths[inside].clip(min=step / 2)
    thickest = np.zeros(depths.shape)
    thickest[inside] = radii[(radii**2 - cdist(spots, spots, "sqeuclidean")).argmax(axis=1)]
    nearest = distance_transform_edt(~inside, return_distances=False, return_indices=True)
    return np.asarray(np.maximum(gaussian_filter(thickest[*nearest], 1), depths))
