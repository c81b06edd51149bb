"""Ray casting in NumPy alone. Each face meets only the pixels of the tiles that it covers."""

import numpy as np

from cave.arrays import Floats, Ints
from cave.geometry.camera import Camera
from cave.geometry.mesh import Mesh

PER_TILE, MOST_PAIRS = 16, 500_000  # pixels; and pairs of a face and a pixel in memory at once
SLACK = 1e-9  # or rays slip between neighbouring faces


def nearest_faces(mesh: Mesh, camera: Camera, pixels: Floats) -> Ints:
    """As `Rasteriser.pixel_to_face`."""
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
    """The pixels' order by tile; and for each face's rows of tiles, their run in that order."""
    side = int(np.sqrt(len(points) / PER_TILE)) + 1
    low, step = points.min(axis=0), np.maximum(np.ptp(points, axis=0), 1e-9) / side

    def tile(places: Floats) -> Ints:
        return ((places - low) / step).clip(0, side - 1).astype(int)

    numbers = tile(points) @ (1, side)
    order = np.argsort(numbers, kind="stable")
    bounds = np.searchsorted(numbers[order], np.arange(side * side + 1))
    drawn = camera.project(mesh.vertices)[mesh.faces]
    first, last = tile(drawn.min(axis=1) - 1e-3), tile(drawn.max(axis=1) + 1e-3)
    behind = mesh.vertices @ camera.pose.rotation()[2] > camera.distance - 1e-3
    anywhere = behind[mesh.faces].any(axis=1)  # its corners' places say nothing
    first[anywhere], last[anywhere] = 0, side - 1
    faces, rows = _expand(first[:, 1], last[:, 1] - first[:, 1] + 1)
    starts = bounds[rows * side + first[faces, 0]]
    return order, faces, starts, bounds[rows * side + last[faces, 0] + 1] - starts


def _expand(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """For each member of each range: the range's index, and the member."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (starts - counts.cumsum() + counts)[owners]
