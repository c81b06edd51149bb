"""A class's volume: Gaussians spread evenly over an ellipsoid."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cave.arrays import Floats
from cave.geometry.camera import Camera


@dataclass(frozen=True)
class Volume:
    positions: Floats  # K, 3
    normals: Floats  # K, 3

    @property
    def flat(self) -> bool:
        """Whether the volume only stands for the object's box, in a class that has no 3D."""
        return not self.positions[:, 1].any()

    def facing(self, camera: Camera) -> Floats:
        """Return how squarely each Gaussian faces the camera: a cosine, or 0 on the far side."""
        sight = camera.position - self.positions
        return ((sight * self.normals).sum(axis=1) / np.linalg.norm(sight, axis=1)).clip(min=0)


class NeuralVolume(NamedTuple):
    """A volume with what its Gaussians have learnt."""

    shape: Volume
    features: Floats  # K, C
    visibility: Floats  # K: the share of the training objects that show each


def ellipsoid(low: Floats, high: Floats, count: int) -> Volume:
    """Spread `count` Gaussians over the ellipsoid between the corners `low` and `high`."""
    radii = (high - low) / 2
    step = np.arange(count)
    height, around = (step + 0.5) / count, step * (5**0.5 - 1) / 2 % 1  # a Fibonacci lattice

    # The lattice wraps the longest axis, with both coordinates spaced by surface area. Stretching
    # a sphere's lattice would crowd a train's Gaussians at its two ends.
    order = np.argsort(radii)
    levels, turns = np.linspace(-1, 1, 257), np.linspace(0, 2 * np.pi, 257)
    area = np.linalg.norm(_on_sphere(levels[:, None], turns) / radii[order], axis=-1)
    level = np.interp(height, _cumulative(area.sum(axis=1)), levels)
    rings = area[np.searchsorted(levels, level)]
    turn = np.array(
        [np.interp(a, _cumulative(r), turns) for a, r in zip(around, rings, strict=True)]
    )

    unit = _on_sphere(level, turn)[:, np.argsort(order)]
    normals = unit / radii
    return Volume(
        (unit * radii + (low + high) / 2).astype(np.float32),
        (normals / np.linalg.norm(normals, axis=1, keepdims=True)).astype(np.float32),
    )


def _on_sphere(level: Floats, turn: Floats) -> Floats:
    ring = np.sqrt(1 - level**2)
    return np.stack(np.broadcast_arrays(ring * np.cos(turn), ring * np.sin(turn), level), axis=-1)


def _cumulative(density: Floats) -> Floats:
    total = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return total / total[-1]
