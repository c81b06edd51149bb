"""Pixel to face for evaluation. The two differ on a face's edge, so neither stands in unasked."""

import importlib.util
from collections.abc import Callable

import numpy as np

from cave.arrays import Floats, Ints
from cave.errors import OptionError
from cave.geometry.camera import Camera
from cave.geometry.mesh import Mesh
from cave.geometry.raster import Rasteriser


class Pytorch3dRasteriser:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh

    def pixel_to_face(self, camera: Camera, pixels: Floats) -> Ints:
        """As `Rasteriser.pixel_to_face`, for `pixels` (h, w, 2) on an evenly spaced grid."""
        from cave_training.evaluation.pytorch3d_backend import rasterise

        return rasterise(
            grid_points(self._mesh, camera, pixels), self._mesh.faces, pixels.shape[:2]
        )


AnyRasteriser = Rasteriser | Pytorch3dRasteriser


def chosen_rasteriser(name: str) -> Callable[[Mesh], AnyRasteriser]:
    if name == "embree":
        return Rasteriser
    if not importlib.util.find_spec("pytorch3d"):
        raise OptionError("PyTorch3D is not installed: install it, or leave --rasteriser out")
    return Pytorch3dRasteriser


def grid_points(mesh: Mesh, camera: Camera, pixels: Floats) -> Floats:
    """Each vertex as (column, row, depth), where the grid's first point is at (0.5, 0.5)."""
    spans, gaps = pixels[-1, -1] - pixels[0, 0], np.array(pixels.shape[1::-1]) - 1
    steps = np.where(gaps > 0, spans / np.maximum(gaps, 1), 1)
    depths = camera.distance - mesh.vertices @ camera.pose.rotation()[2]
    return np.column_stack([(camera.project(mesh.vertices) - pixels[0, 0]) / steps + 0.5, depths])
