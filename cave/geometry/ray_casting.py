"""Cast rays in NumPy alone. Each face meets only the pixels of the bins that it covers."""

import numpy as np

from cave.arrays import Floats, Ints
from cave.geometry.camera import Camera
from cave.geometry.mesh import Mesh

PER_BIN, MOST_PAIRS = 16, 500_000  # pixels in a bin; pairs of a face and a pixel held at once
SLACK = 1e-9  # Without this tolerance, rays slip between neighbouring faces.


def nearest_faces(mesh: Mesh, camera: Camera, pixels: Floats) -> Ints:
    """Return the nearest face at each of `pixels` (..., 2), or -1 where there is none."""
    points = pixels.reshape(-1, 2).astype(float)
    found, depths = np.full(len(points), -1, np.int32), np.full(len(points), np.inf)
    if not len(points):
        return found.reshape(pixels.shape[:-1])
    order, faces, starts, counts = _runs(mesh, camera, points)

    # A ray is a mix of a face's three corners, as seen from the camera, if it goes through it.
    corners = mesh.vertices[mesh.faces].astype(float) - camera.position
    sides = np.cross(np.roll(corners, -1, axis=1), np.roll(corners, -2, axis=1))
    volumes = np.einsum("fi,fi->f", corners[:, 0], sides[:, 0])
    sides = sides / np.where(volumes == 0, np.inf, volumes)[:, None, None]
    rays = camera.rays(points)
    cuts = np.searchsorted(counts.cumsum(), np.arange(MOST_PAIRS, counts.sum(), MOST_PAIRS))
    for some in np.split(np.arange(len(faces)), cuts):
        run, place = _expand(starts[some], counts[some])
        face, pixel = faces[some][run], order[place]
        mix = np.einsum("nij,nj->ni", sides[face], rays[pixel])
        total = mix.sum(axis=1)
        hit = (total > 0) & (mix.min(axis=1) >= -SLACK * total)
        face, pixel, depth = face[hit], pixel[hit], 1 / total[hit]
        np.minimum.at(depths, pixel, depth)
        nearest = depth == depths[pixel]
        found[pixel[nearest]] = face[nearest]
    return found.reshape(pixels.shape[:-1])


def _runs(mesh: Mesh, camera: Camera, points: Floats) -> tuple[Ints, Ints, Ints, Ints]:
    """Sort the pixels by bin, and find the run of them in each row of bins that a face covers."""
    side = int(np.sqrt(len(points) / PER_BIN)) + 1
    low, step = points.min(axis=0), np.maximum(np.ptp(points, axis=0), 1e-9) / side

    def bin_of(places: Floats) -> Ints:
        return ((places - low) / step).clip(0, side - 1).astype(int)

    numbers = bin_of(points) @ (1, side)
    order = np.argsort(numbers, kind="stable")
    bounds = np.searchsorted(numbers[order], np.arange(side * side + 1))
    drawn = camera.project(mesh.vertices)[mesh.faces]
    first, last = bin_of(drawn.min(axis=1) - 1e-3), bin_of(drawn.max(axis=1) + 1e-3)
    behind = mesh.vertices @ camera.pose.rotation()[2] > camera.distance - 1e-3
    anywhere = behind[mesh.faces].any(axis=1)  # A corner behind the camera has no projection.
    first[anywhere], last[anywhere] = 0, side - 1
    faces, rows = _expand(first[:, 1], last[:, 1] - first[:, 1] + 1)
    starts = bounds[rows * side + first[faces, 0]]
    return order, faces, starts, bounds[rows * side + last[faces, 0] + 1] - starts


def _expand(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Expand ranges, and return the index of each member's range, and the member."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (starts - counts.cumsum() + counts)[owners]
