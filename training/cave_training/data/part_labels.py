"""Find which of an object's keypoints or parts is nearest to a place in its photo."""

import re

import numpy as np
from scipy.spatial.distance import cdist

from cave.arrays import Floats
from cave_training.data.dataset import Object


def part_name(keypoint: str) -> str:
    """Return the part that a keypoint names: `left_wing` and `wing 2` are both a wing."""
    words = re.sub(r"[_\W]+", " ", keypoint.lower()).split()
    return " ".join([w for w in words if w not in ("left", "right") and not w.isdigit()] or words)


def labels_at(item: Object, places: Floats) -> tuple[list[str], Floats]:
    """Return the nearest label to each place, and its distance relative to the object's size."""
    names = [part_name(point.name) for point in item.keypoints] + [p.name for p in item.parts]
    points = np.reshape([(point.x, point.y) for point in item.keypoints], (-1, 2))
    distances, corners = [cdist(places, points)], [points]
    for part in item.parts:  # Of two boxes that hold a place, the smaller wins.
        beyond = (np.abs(places - part.box.centre) - np.divide(part.box.size, 2)).clip(min=0)
        distances.append(np.linalg.norm(beyond, axis=1, keepdims=True) + 1e-9 * part.box.area)
        corners.append(np.reshape(part.box, (2, 2)))
    size = max(np.ptp(np.concatenate(corners), axis=0).max(), 0.3 * max(item.box.size))
    every = np.hstack(distances)
    return [names[n] for n in every.argmin(axis=1)], every.min(axis=1) / size
