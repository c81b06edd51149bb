"""Volumes other than the ellipsoid (Appendix H), and the flat one for training without poses."""

import numpy as np
import trimesh

from cave.arrays import Floats
from cave.geometry.camera import Camera, Pose
from cave.geometry.mesh import Mesh
from cave.geometry.raster import Rasteriser, pixel_centres
from cave.geometry.volume import Volume


def disc(count: int) -> Volume:
    """A sunflower in the unit square of x and z, facing the camera at azimuth 0."""
    step = np.arange(count)
    radius, turn = np.sqrt((step + 0.5) / count) / 2, step * np.pi * (3 - 5**0.5)
    positions = np.column_stack([radius * np.cos(turn), 0 * step, radius * np.sin(turn)])
    return Volume(
        positions.astype(np.float32), np.tile(np.array([0, -1, 0], np.float32), (count, 1))
    )


def cuboid(low: Floats, high: Floats, count: int) -> Volume:
    box = trimesh.creation.box(bounds=np.array([low, high]))
    points, faces = trimesh.sample.sample_surface(box, 20 * count, seed=0)[:2]
    return _evenly(points, box.face_normals[faces], count)


def outside(mesh: Mesh, count: int) -> Volume:
    """On the part of a model that can be seen: CAD models have insides, and are wound any way."""
    rasteriser, reach = Rasteriser(mesh), float(np.linalg.norm(mesh.vertices, axis=1).max())
    side = int(5 * count**0.5) + 16
    pixels, points, normals = pixel_centres(side, side).reshape(-1, 2), [], []
    for pose in (Pose(azimuth + 10, up) for azimuth in range(0, 360, 45) for up in (-35, 5, 50)):
        camera = Camera(pose, 10 * reach, side / 2, side / 2, 5 * side)
        faces = rasteriser.pixel_to_face(camera, pixels)
        rays, faces = camera.rays(pixels[faces >= 0]), faces[faces >= 0]
        slant = (rays * mesh.normals[faces]).sum(axis=1, keepdims=True)
        gap = ((mesh.centres[faces] - camera.position) * mesh.normals[faces]).sum(
            axis=1, keepdims=True
        )
        square = np.abs(slant[:, 0]) > 0.2
        points.append(camera.position + (rays * gap)[square] / slant[square])
        normals.append((-np.sign(slant) * mesh.normals[faces])[square])
    return _evenly(np.concatenate(points), np.concatenate(normals), count)


def _evenly(points: Floats, normals: Floats, count: int) -> Volume:
    """Take, each time, the point farthest from those taken."""
    taken, gaps = [0], np.full(len(points), np.inf)
    while len(taken) < count:
        gaps = np.minimum(gaps, np.linalg.norm(points - points[taken[-1]], axis=1))
        taken.append(int(gaps.argmax()))
    return Volume(points[taken].astype(np.float32), normals[taken].astype(np.float32))
