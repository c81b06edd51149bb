"""Cut an object out more tightly than the finder does, and compare outlines."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from cave.arrays import Bools, Floats
from cave.close_ups.looks import background
from cave.geometry.camera import Pose

SIDE, TOKENS = 96, 16  # pixels and tokens along a cutout
MARGIN = 1.1  # A cutout's side is this many times its object's diagonal.
LEVELS, SUREST = 16, 4  # of each channel in a colour histogram; and the largest log odds it gives
SURROUNDINGS = 12  # pixels around the object that show the background's colours
COMPARED = 28  # pixels along the diagonal of an outline, when it is compared
ROLLS, ROLL_COST = np.arange(-45, 46, 15), 0.002  # degrees; and the overlap that each must gain
THIN = 5  # A part is thin if a disc with a radius of so many pixels does not fit in it.


class Cutout(NamedTuple):
    """An object in the middle of a square."""

    mask: Bools  # SIDE, SIDE
    colours: NDArray[np.uint8]  # SIDE, SIDE, 3
    tokens: NDArray[np.float16]  # C, TOKENS, TOKENS

    @property
    def outline(self) -> Bools:
        """The mask within its bounds."""
        return self.mask[ndimage.find_objects(self.mask.astype(int))[0]]

    @property
    def thinness(self) -> float:
        """The share of the object that is thin, as wings and legs are."""
        core = ndimage.distance_transform_edt(self.mask) > THIN
        thin = ndimage.distance_transform_edt(~core) > THIN + 1 if core.any() else self.mask
        return float(thin[self.mask].mean())


def tightened(pixels: Floats, loose: Bools) -> tuple[Bools, float]:
    """Return the object's mask in `pixels` (h, w, 3), and how clearly its colours mark its edge.

    A flood removes the rim of background from the `loose` outline, but it also bites into a wheel
    on its shadow. Colour histograms of the object and its surroundings give such pieces back.
    """
    flooded = ndimage.binary_opening(ndimage.binary_fill_holes(~background(pixels, ~loose)))
    shares = (flooded if 2 * flooded.sum() > loose.sum() else loose).astype(float)
    inside, outside = map(ndimage.distance_transform_edt, (shares, ~loose))
    prior = 0.3 + (inside / 1.5).clip(max=3.5) - outside / 1.2
    around = np.exp(-((outside / SURROUNDINGS) ** 2))
    bins = tuple((pixels.clip(0, 0.999) * LEVELS).astype(int).transpose(2, 0, 1))

    def likelihood(weights: Floats) -> Floats:
        counts = np.zeros((LEVELS,) * 3)
        np.add.at(counts, bins, weights / (weights.sum() + 1e-9))
        return ndimage.gaussian_filter(counts, 0.7, mode="nearest")[bins] + 1e-4

    for _ in range(3):
        odds = np.log(likelihood(shares * loose) / likelihood((1 - shares) * around))
        odds = odds.clip(-SUREST, SUREST)
        shares = expit(ndimage.gaussian_filter(odds, 0.6) + prior)
    mask = largest_piece(ndimage.binary_fill_holes(shares > 0.5))
    edge = ndimage.binary_dilation(mask, iterations=2) ^ ndimage.binary_erosion(mask, iterations=2)
    return mask, float(np.where(mask, odds, -odds)[edge].sum() / max(edge.sum(), 1))


def largest_piece(mask: Bools) -> Bools:
    pieces = ndimage.label(mask)[0]
    return np.asarray(pieces == 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax())


def likeness(masks: Sequence[Bools]) -> Floats:
    """Return the intersection over union of each pair of masks."""
    flat = np.array([mask.ravel() for mask in masks], np.float32)
    shared, areas = flat @ flat.T, flat.sum(axis=1)
    return shared / (areas[:, None] + areas - shared)


def overlap(points: Floats, cutouts: Sequence[Cutout], poses: Sequence[Pose]) -> float:
    """Return the mean intersection over union of the outlines and of a shape seen from there."""
    shares = []
    for cutout, pose in zip(cutouts, poses, strict=True):
        ours = _stamped(points @ (pose.rotation()[:2] * [[1], [-1]]).T)
        theirs = _stamped(np.argwhere(cutout.mask)[:, ::-1].astype(float))
        shares.append((ours & theirs).sum() / (ours | theirs).sum())
    return float(np.mean(shares))


def rolled(points: Floats, cutout: Cutout, pose: Pose) -> Pose:
    """Roll a camera until the shape fits the outline, as a bird may stand or stoop."""
    tried = [replace(pose, theta=pose.theta + roll) for roll in ROLLS.tolist()]
    overlaps = [overlap(points, [cutout], [each]) for each in tried]
    return tried[int(np.argmax(overlaps - ROLL_COST * np.abs(ROLLS)))]


def ellipsoid_around(points: Floats) -> Floats:
    """Return points that fill the ellipsoid with the same extents."""
    grid = np.indices((2 * COMPARED,) * 3).reshape(3, -1).T / (2 * COMPARED - 1) - 0.5
    return grid[np.linalg.norm(grid, axis=1) <= 0.5] * np.ptp(points, axis=0)


def _stamped(points: Floats) -> Bools:
    """Draw flat points in the middle of a square, at the size at which a camera is fitted."""
    low, high = points.min(axis=0), points.max(axis=0)
    scale = (COMPARED - 1) / max(float(np.linalg.norm(high - low)), 1e-9)
    stamp = np.zeros((COMPARED + 1,) * 2, bool)
    stamp[*((points - (low + high) / 2) * scale + COMPARED / 2).round().astype(int).T] = True
    return stamp
