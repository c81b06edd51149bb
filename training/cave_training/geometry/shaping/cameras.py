"""Each photo's camera, which may move a little from its rough viewpoint to fit the shape."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cave.geometry.camera import Pose

TURNING = 3.0  # The angles move so many times as fast as the rest.
# What it costs to turn a radian in azimuth, elevation and roll, and to change the other values.
TURN_COSTS = 0.25, 0.35, 0.15
STRETCH_COST, ZOOM_COST, SHIFT_COST, PERSPECTIVE_COST = 2.0, 0.05, 0.1, 2.0
NEAREST = 0.7  # the largest inverse distance, where a cutout spans 2


class Cameras(nn.Module):
    """They show the object's frame on cutouts, which span -1 to 1, with y downwards."""

    weights: Tensor

    def __init__(self, poses: Sequence[Pose], weights: Tensor) -> None:
        super().__init__()
        count, self.weights = len(poses), weights
        self._rough = torch.tensor([(p.azimuth, p.elevation, p.theta) for p in poses]).deg2rad()
        self.turns, self.shifts = (nn.Parameter(torch.zeros(count, n)) for n in (3, 2))
        # Objects of one class differ in their proportions, so each may be stretched.
        self._stretches, self._zooms = (nn.Parameter(torch.zeros(count, n)) for n in (3, 1))
        self._perspectives = nn.Parameter(torch.zeros(count, 1))

    @property
    def stretches(self) -> Tensor:
        """Each object's log proportions. Their mean is zero, or the shape would drift in size."""
        return self._stretches - self.weights @ self._stretches

    @property
    def zooms(self) -> Tensor:
        return self._zooms - self.weights @ self._zooms

    def rotations(self) -> Tensor:
        """Return the image's right, its down and the direction to the camera, as rows."""
        azimuth, elevation, roll = (self._rough + TURNING * self.turns)[..., None].unbind(1)
        x, y, z = torch.eye(3)
        right, level = azimuth.cos() * x + azimuth.sin() * y, azimuth.sin() * x - azimuth.cos() * y
        back = elevation.cos() * level + elevation.sin() * z
        down = elevation.sin() * level - elevation.cos() * z
        cos, sin = roll.cos(), roll.sin()
        return torch.stack([cos * right + sin * down, cos * down - sin * right, back], dim=1)

    def project(self, points: Tensor) -> Tensor:
        """Return where each cutout shows `points` (n, 3), as (photos, n, 2)."""
        seen = points @ (self.rotations() * self._scales()).mT
        return seen[..., :2] / (1 - seen[..., 2:] * self._nearness()) + self.shifts[:, None]

    def rays(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return each ray's point at the object's depth, and its step towards the camera."""
        undo, offsets = self.rotations() / self._scales(), pixels - self.shifts[:, None]
        steps = functional.pad(-offsets * self._nearness(), (0, 1), value=1)
        return functional.pad(offsets, (0, 1)) @ undo, steps @ undo

    def costs(self) -> Tensor:
        """Return each camera's penalty for having moved."""
        squares = (
            (TURNING * self.turns).square() * torch.tensor(TURN_COSTS),
            STRETCH_COST * self.stretches.square(),
            ZOOM_COST * self.zooms.square(),
            SHIFT_COST * self.shifts.square(),
            PERSPECTIVE_COST * self._perspectives.square(),
        )
        return torch.cat(squares, dim=1).sum(dim=1)

    def _scales(self) -> Tensor:
        return (self.stretches + self.zooms).exp()[:, None]

    def _nearness(self) -> Tensor:
        return NEAREST * (5 * self._perspectives - 1).sigmoid()[:, None]
