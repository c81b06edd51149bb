"""3D consistency (section 5): whether a concept lands on the same faces in every photo."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cave.arrays import Floats, Ints
from cave.errors import OptionError
from cave.geometry.camera import Camera
from cave.geometry.mesh import Mesh
from cave.geometry.raster import Rasteriser, pixel_centres
from cave.photos.framing import Frame

MIN_PRESENCE = 0.5  # This is the paper's τ. A rarer concept could look consistent by chance.


class Pytorch3dRasteriser:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh

    def pixel_to_face(self, camera: Camera, pixels: Floats) -> Ints:
        """Return the face under each of `pixels` (h, w, 2), which must be evenly spaced, or -1."""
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
    """Return each vertex as (column, row, depth), with the grid's first point at (0.5, 0.5)."""
    spans, gaps = pixels[-1, -1] - pixels[0, 0], np.array(pixels.shape[1::-1]) - 1
    steps = np.where(gaps > 0, spans / np.maximum(gaps, 1), 1)
    depths = camera.distance - mesh.vertices @ camera.pose.rotation()[2]
    return np.column_stack([(camera.project(mesh.vertices) - pixels[0, 0]) / steps + 0.5, depths])


def faces_on_canvas(rasteriser: AnyRasteriser, camera: Camera, frame: Frame) -> Ints:
    """Return the face under each canvas pixel (H, W), or -1 off the mesh and on the padding."""
    faces = np.full((frame.framing.height, frame.framing.width), -1, np.int32)
    x0, y0, x1, y1 = frame.placed
    pixels = frame.to_photo(pixel_centres(*frame.placed.size) + np.array([x0, y0]))
    faces[y0:y1, x0:x1] = rasteriser.pixel_to_face(camera, pixels)
    return faces


@dataclass(frozen=True)
class Consistency:
    presence: float
    score: float | None  # Eq. 4
    strict: float | None  # Eq. 4, with all relevance that misses the mesh as disagreement
    on_mesh: float | None


class Footprints:
    """One concept's relevance on each face (Eq. 3), photo by photo. Only nonzeros are kept."""

    def __init__(self) -> None:
        self._faces: list[Ints] = []
        self._values: list[Floats] = []

    def add(self, attribution: Floats, faces: Ints) -> None:
        """Add one photo's map. If it has no positive part, the concept counts as absent there."""
        positive = attribution.clip(min=0)
        if (total := positive.sum(dtype=np.float64)) > 0:
            sums = np.bincount(faces[faces >= 0], positive[faces >= 0] / total)
            self._faces.append(np.flatnonzero(sums).astype(np.int32))
            self._values.append(sums[self._faces[-1]].astype(np.float32))

    def mean(self, faces: int) -> Floats:
        total = np.zeros(faces)
        for indices, values in zip(self._faces, self._values, strict=True):
            total[indices] += values
        return total / max(len(self._faces), 1)

    def consistency(self, photos: int) -> Consistency:
        """Score the concept's 3D consistency. `photos` also counts those that lack the concept."""
        n = len(self._faces)
        if n == 0:
            return Consistency(0.0, None, None, None)
        faces, values = np.concatenate(self._faces), np.concatenate(self._values).astype(float)
        on_mesh = float(values.sum() / n)
        if n < max(2, MIN_PRESENCE * photos):  # One photo always agrees with itself.
            return Consistency(n / photos, None, None, on_mesh)

        # Among n sorted numbers, the one with k above it adds (n - 1 - 2k) times itself to the
        # sum of differences over pairs. Zeros sort first and add nothing, so they can stay out.
        order = np.lexsort((values, faces))
        above = np.cumsum(np.bincount(faces))[faces[order]] - 1 - np.arange(len(order))
        distance = 2 * float(values[order] @ (n - 1 - 2 * above))
        missed = 2 * (n - 1) * n * (1 - on_mesh)
        score, strict = (1 - total / (2 * n**2) for total in (distance, distance + missed))
        return Consistency(n / photos, score, strict, on_mesh)
