"""Estimate a viewpoint: find where the dense volume best explains the photo's features."""

import itertools

import numpy as np

from cave.arrays import Floats
from cave.geometry.camera import Pose, rotations
from cave.geometry.volume import Volume
from cave.matching import unit
from cave.photos.box import Box
from cave.photos.framing import STRIDE, Frame

TEMPERATURE = 0.07
_GRID = np.array(list(itertools.product(range(0, 360, 10), range(-20, 61, 10), (-15, 0, 15))))
_STEPS = np.array([8, 6, 6, 0.1, 0.05, 0.05])  # degrees, log scale, and shares of the box
_MOVES = np.concatenate([np.zeros((1, 6)), np.eye(6), -np.eye(6)])


def estimate_pose(
    features: Floats, frame: Frame, box: Box, volume: Volume, gaussians: Floats
) -> tuple[Pose, float]:
    """Score a grid of viewpoints with the volume fitted to `box`, then climb from the best.

    The number is a confidence: the share of its score by which it leads all over 45° from it.
    """
    # Each cell in the box says where on the volume it lies, as a distribution over Gaussians.
    cells = frame.cells_in(box)
    step = max(1, round((cells.sum() / 200) ** 0.5))
    rows, columns = np.nonzero(cells)
    kept = ((rows - rows[0]) % step == 0) & ((columns - columns[0]) % step == 0)
    rows, columns = rows[kept], columns[kept]
    cosines = unit(features[:, rows, columns].T) @ gaussians.T  # n, K
    likely = np.argsort(-cosines, axis=1)[:, :8]  # n, 8
    best = np.take_along_axis(cosines, likely, axis=1)
    belief = np.exp((best - best[:, :1]) / TEMPERATURE)
    belief *= best[:, :1].clip(min=0) ** 2 / belief.sum(axis=1, keepdims=True)
    places = frame.to_photo((np.stack([columns, rows], axis=1) + 0.5) * STRIDE) - box.centre
    places = (places / np.linalg.norm(box.size)).astype(np.float32)  # n, 2

    def scores(trials: Floats, tolerance: float) -> Floats:
        """For (T, 6) trials: how many cells lie where their Gaussian would be seen."""
        turned = rotations(trials[:, :3]).astype(np.float32)  # T, 3, 3
        flat = (
            volume.positions @ turned[:, :2].transpose(0, 2, 1) * np.array([1, -1], np.float32)
        )  # T, K, 2
        low, high = flat.min(axis=1, keepdims=True), flat.max(axis=1, keepdims=True)
        size = np.linalg.norm(high - low, axis=2, keepdims=True) * np.exp(-trials[:, None, 3:4])
        flat = ((flat - (low + high) / 2) / size + trials[:, None, 4:]).astype(np.float32)
        facing = (4 * turned[:, 2] @ volume.normals.T + 0.5).clip(0, 1)  # T, K
        gaps = sum((flat[:, likely, axis] - places[:, axis, None]) ** 2 for axis in range(2))
        return (belief * facing[:, likely] * np.exp(-gaps / (2 * tolerance**2))).sum(axis=(1, 2))

    trials = np.pad(_GRID.astype(float), ((0, 0), (0, 3)))
    coarse = scores(trials, 0.1)
    found = trials[coarse.argmax()]
    traces = (rotations(_GRID) * rotations(found[:3])).sum(axis=(1, 2))
    lead = (
        1 - coarse[traces < 1 + 2 * np.cos(np.pi / 4)].max() / coarse.max() if coarse.any() else 0
    )
    for shrink in np.repeat([1, 0.5, 0.25], 6):
        trials = found + _MOVES * _STEPS * shrink
        found = trials[scores(trials, 0.06).argmax()]
    return Pose(float(found[0] % 360), float(found[1]), float(found[2])), float(lead)
