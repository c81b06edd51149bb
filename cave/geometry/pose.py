"""Estimate a viewpoint: find where the dense volume best explains the photo's features."""

import itertools
from typing import NamedTuple

import numpy as np

from cave.arrays import Floats, Ints, unit
from cave.geometry.camera import Pose, rotations
from cave.geometry.volume import Volume
from cave.photos.box import Box
from cave.photos.framing import Frame

SIDE = 12  # a box is read at SIDE × SIDE spots
SPOTS = (np.indices((SIDE, SIDE))[::-1].reshape(2, -1).T + 0.5) / SIDE  # x and y, as shares of it
SHARPNESS = 100  # turns a mean cosine into a log likelihood
ASPECT_SPREAD, THETA_SPREAD = 0.4, 8  # of a box's log proportions, and of theta in degrees
GRID = np.array(list(itertools.product(range(0, 360, 10), (-15, 0, 10, 20, 35, 55), [0])), float)
_AROUND = np.array(list(itertools.product(range(-8, 9, 4), range(-9, 10, 3), range(-15, 16, 5))))


class Outlines(NamedTuple):
    """The volume from T viewpoints, each stretched to fill a box."""

    spots: Ints  # T, K: where each Gaussian falls
    weights: Floats  # T, K: how squarely it faces the camera, adding up to 1
    aspects: Floats  # T: the log of the width over the height, before stretching


def outlines(volume: Volume, angles: Floats) -> Outlines:
    turned = rotations(angles).astype(np.float32)  # T, 3, 3
    flat = turned[:, :2] @ volume.positions.T * np.array([[1], [-1]], np.float32)  # T, 2, K
    size = np.maximum(np.ptp(flat, axis=2, keepdims=True), 1e-6)
    spots = ((flat - flat.min(axis=2, keepdims=True)) / size * SIDE).astype(int).clip(max=SIDE - 1)
    facing = (turned[:, 2] @ volume.normals.T).clip(min=1e-9)
    return Outlines(
        spots[:, 1] * SIDE + spots[:, 0],
        facing / facing.sum(axis=1, keepdims=True),
        np.log(size[:, 0, 0] / size[:, 1, 0]),
    )


def estimate_pose(
    features: Floats, frame: Frame, box: Box, volume: Volume, gaussians: Floats
) -> tuple[Pose, float]:
    """Score a grid of viewpoints with the volume fitted to `box`, then a finer one at the best.

    Return the pose and a confidence: the probability that the grid gives to all within 30° of it.
    """
    stride = frame.framing.height / features.shape[1]
    points = frame.to_canvas(SPOTS * box.size + box[:2]) / stride - 0.5
    # Each spot's feature is a bilinear mix of the cells around it.
    across, down = (
        (1 - np.abs(line.clip(0, count - 1)[:, None] - np.arange(count))).clip(min=0)
        for line, count in zip(
            (points[:SIDE, 0], points[::SIDE, 1]), features.shape[:0:-1], strict=True
        )
    )
    cosines = unit((down @ features @ across.T).reshape(len(features), -1).T) @ gaussians.T

    def probabilities(angles: Floats) -> Floats:
        spots, weights, aspects = outlines(volume, angles)
        scores = SHARPNESS * (cosines[spots, np.arange(len(gaussians))] * weights).sum(axis=1)
        scores -= ((aspects - np.log(box.width / box.height)) / ASPECT_SPREAD) ** 2 / 2
        scores -= (angles[:, 2] / THETA_SPREAD) ** 2 / 2
        odds = np.exp(scores - scores.max())
        return odds / odds.sum()

    # A broad hill is a safer answer than a higher spike.
    coarse, sights = probabilities(GRID), rotations(GRID)[:, 2]
    closeness = sights @ sights.T
    best = (np.exp(12 * closeness) @ coarse).argmax()
    nearby = GRID[best] + _AROUND
    azimuth, elevation, theta = (probabilities(nearby) @ nearby).tolist()
    confidence = coarse[closeness[best] > np.cos(np.pi / 6)].sum()
    return Pose(azimuth % 360, elevation, theta), min(float(confidence), 1.0)
