"""Bend a class's mesh to one object, so that its keypoints fall where they were labelled.

A camera places only the typical shape, but a chair's seat may be higher, or a box may hold a sail.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cave.arrays import Floats
from cave_training.data.dataset import Object

LEAST_SIGHTINGS = 5  # A keypoint must be labelled this often to be placed in 3D.
REACH, NOISE = 0.3, 0.03  # the range of a keypoint's pull, in object sizes, and its noise variance


class Alignment:
    def __init__(self, objects: Sequence[Object]) -> None:
        """Place each keypoint in 3D, at the point nearest to all the camera rays through it."""
        rays = defaultdict(list)
        for item in objects:
            for name, *pixel in item.keypoints if item.camera and not item.rough else ():
                assert item.camera
                rays[name].append((item.camera.position, item.camera.rays(np.array(pixel))))
        self.places = {
            name: _nearest(*map(np.array, zip(*own, strict=True)))
            for name, own in rays.items()
            if len(own) >= LEAST_SIGHTINGS
        }

    def anchors(self, item: Object) -> int:
        return sum(point.name in self.places for point in item.keypoints)

    def to_typical(self, item: Object, points: Floats) -> Floats:
        """Move `points` (..., 2) to where they would be if the object had the typical shape."""
        known = [point for point in item.keypoints if point.name in self.places]
        if not (known and item.camera):
            return points
        labelled = np.array([(point.x, point.y) for point in known])
        shifts = item.camera.project(np.array([self.places[p.name] for p in known])) - labelled
        anchors, asked = ((p - labelled.mean(0)) / max(item.box.size) for p in (labelled, points))
        # This Gaussian process models a shift, a stretch, and a local pull at each keypoint.
        pulls = np.linalg.solve(_kernel(anchors, anchors) + NOISE * np.eye(len(known)), shifts)
        return points + _kernel(asked, anchors) @ pulls


def _kernel(points: Floats, anchors: Floats) -> Floats:
    gaps = np.linalg.norm(points[..., None, :] - anchors, axis=-1) / REACH
    return 1 + 2 * points @ anchors.T + 0.15 * np.exp(-(gaps**2) / 2)


def _nearest(origins: Floats, directions: Floats) -> Floats:
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    across = np.eye(3) - directions[:, :, None] * directions[:, None]
    # The small term settles the depth of a point that is always seen from one side.
    return np.linalg.solve(
        across.mean(0) + 0.01 * np.eye(3), (across @ origins[..., None]).mean(0)
    )[:, 0]
