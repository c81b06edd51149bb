"""Make a class's mesh from its outlines: a typical side view, inflated to suit the other views."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import distance_transform_edt, gaussian_filter, map_coordinates
from scipy.spatial.distance import cdist
from skimage.measure import marching_cubes

from cave.arrays import Bools, Floats
from cave.close_ups.viewpoints import gaps
from cave.geometry.camera import Pose
from cave.geometry.mesh import Mesh

LENGTH = 42  # voxels along the side view's longer side
COMPARED = 28  # pixels along the diagonal of an outline, when it is compared
SIDEWAYS, FEWEST_SIDES, COLOURED = 25, 4, 5  # degrees from a true side view; and photos
WIDTHS = np.geomspace(0.09, 0.3, 6)  # on each side, as a share of the length
FLATS = 1.0, 0.5  # of the greatest thickness, beyond which a side is flat, as a car's is
ROUND = 0.01  # A shape that is less round must gain this much overlap, as few photos show a front.


class Cutout(NamedTuple):
    """An object within its outline's bounds."""

    mask: Bools
    colours: Floats  # h, w, 3


class Solid(NamedTuple):
    mesh: Mesh  # of unit length
    colours: Floats  # F, 3
    points: Floats  # that fill it


def inflated(cutouts: Sequence[Cutout], poses: Sequence[Pose]) -> Solid:
    side, colours = _side_view(cutouts, poses)
    depth, outside = distance_transform_edt(side), distance_transform_edt(~side)
    across = np.abs(np.arange(-LENGTH // 2, LENGTH // 2 + 1))[:, None, None]

    # The balls that just fit in the outline give a round body, with a thin bill and thin legs.
    spots, radii = np.argwhere(side), depth[side]
    balls = np.zeros(side.shape)
    balls[side] = np.sqrt((radii**2 - cdist(spots, spots, "sqeuclidean")).max(axis=1))
    balls /= balls.max()

    def field(width: float, flat: float) -> Floats:
        """Return values (x, rows, columns) that are positive inside."""
        return np.where(side, width * LENGTH * (balls / flat).clip(max=1), -outside) - across

    def merit(choice: tuple[float, float]) -> float:
        points = _placed(np.argwhere(field(*choice) > 0), side.shape)
        oddness = max(np.log2(choice[0] * LENGTH / depth.max()), 0) + 2 * (1 - choice[1])
        return float(overlap(points, cutouts, poses) - ROUND * oddness)

    values = field(*max(product(WIDTHS, FLATS), key=merit))
    corners, faces = marching_cubes(gaussian_filter(values.clip(min=-1.5), 0.7), 0)[:2]  # type: ignore[no-untyped-call]
    middles = corners[faces].mean(axis=1)[:, 1:].T
    painted = np.transpose([map_coordinates(plane, middles, order=1) for plane in colours])
    mesh = Mesh(_placed(corners, side.shape), faces, np.zeros(len(faces), int), ("",))
    if (mesh.centres * mesh.normals).sum(axis=1) @ mesh.areas < 0:
        mesh = Mesh(mesh.vertices, faces[:, ::-1], mesh.parts, mesh.part_names)
    return Solid(mesh, painted, _placed(np.argwhere(values > 0), side.shape))


def overlap(points: Floats, cutouts: Sequence[Cutout], poses: Sequence[Pose]) -> float:
    """Return the mean intersection over union of the outlines and of a shape seen from there."""
    shares = []
    for (mask, _), pose in zip(cutouts, poses, strict=True):
        ours = _stamped(points @ (pose.rotation()[:2] * [[1], [-1]]).T)
        theirs = _stamped(np.argwhere(mask)[:, ::-1].astype(float))
        shares.append((ours & theirs).sum() / (ours | theirs).sum())
    return float(np.mean(shares))


def ellipsoid_around(points: Floats) -> Floats:
    """Return points that fill the ellipsoid with the same extents."""
    grid = np.indices((LENGTH,) * 3).reshape(3, -1).T / (LENGTH - 1) - 0.5
    return grid[np.linalg.norm(grid, axis=1) <= 0.5] * np.ptp(points, axis=0)


def ranked(cutouts: Sequence[Cutout]) -> list[int]:
    """Put the most typical outline first, and then the others by their likeness to it."""
    stamps = np.array([_stamped(np.argwhere(each.mask).astype(float)).ravel() for each in cutouts])
    likeness = (stamps[:, None] & stamps).sum(axis=2) / (stamps[:, None] | stamps).sum(axis=2)
    return list(np.argsort(-likeness[np.median(likeness, axis=1).argmax()], kind="stable").tolist())


def resized(values: NDArray[Any], shape: Sequence[int]) -> Floats:
    picture = Image.fromarray(values.astype(np.float32))
    return np.asarray(picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def _side_view(cutouts: Sequence[Cutout], poses: Sequence[Pose]) -> tuple[Bools, Floats]:
    """Return a typical outline that faces left, with a margin, and the usual colours (3, h, w)."""
    azimuths = np.array([pose.azimuth for pose in poses])
    turns = np.abs(np.abs(gaps(azimuths, 0)) - 90)
    sides = [
        Cutout(*(values[:, :: 1 if gaps(azimuths[n], 0) > 0 else -1] for values in cutouts[n]))
        for n in np.argsort(turns)[: max(FEWEST_SIDES, (turns < SIDEWAYS).sum())]
    ]
    sides = [sides[n] for n in ranked(sides)[:COLOURED]]
    shape = (
        np.maximum(np.multiply(size := sides[0].mask.shape, LENGTH / max(size)).round(), 4)
        .astype(int)
        .tolist()
    )
    masks = np.array([resized(each.mask, shape) for each in sides])
    # The first keeps its thin parts, such as a bill, and the others only mend its faults.
    side = np.pad(0.6 * masks[0] + 0.4 * masks.mean(axis=0) > 0.45, 3)
    weights = np.pad(masks, ((0, 0), (3, 3), (3, 3)))
    pictures = np.pad(
        [np.dstack([resized(p, shape) for p in each.colours.transpose(2, 0, 1)]) for each in sides],
        ((0, 0), (3, 3), (3, 3), (0, 0)),
    )
    sums = gaussian_filter((pictures * weights[..., None] ** 3).sum(axis=0), (1, 1, 0))
    totals = gaussian_filter((weights**3).sum(axis=0), 1) + 1e-9
    return side, sums.transpose(2, 0, 1) / totals


def _placed(indices: NDArray[Any], shape: Sequence[int]) -> Floats:
    """Turn voxels' (x, row, column) into the object's frame, where the front is at -y."""
    x, rows, columns = (indices - (LENGTH // 2, (shape[0] - 1) / 2, (shape[1] - 1) / 2)).T
    return np.column_stack([x, columns, -rows]) / LENGTH


def _stamped(points: Floats) -> Bools:
    """Draw flat points in the middle of a square, at the size at which a camera is fitted."""
    low, high = points.min(axis=0), points.max(axis=0)
    scale = (COMPARED - 1) / max(float(np.linalg.norm(high - low)), 1e-9)
    stamp = np.zeros((COMPARED + 1,) * 2, bool)
    stamp[*((points - (low + high) / 2) * scale + COMPARED / 2).round().astype(int).T] = True
    return stamp
