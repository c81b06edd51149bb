"""Find which face of a mesh each pixel sees."""

import threading
from importlib.util import find_spec

import numpy as np

from cave.arrays import Floats, Ints
from cave.geometry.camera import Camera
from cave.geometry.mesh import Mesh
from cave.geometry.ray_casting import nearest_faces

HAS_EMBREE = find_spec("embreex") is not None  # Embree has no build for Linux on Arm.


class Rasteriser:
    """A ray caster, with one ray a pixel. Make one for a mesh, and ask it about many cameras."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        if not HAS_EMBREE:
            return
        from embreex.mesh_construction import TriangleMesh
        from embreex.rtcore_scene import EmbreeScene

        self._scene = EmbreeScene(robust=True)  # Otherwise rays slip between faces.
        self._lock = threading.Lock()
        TriangleMesh(self._scene, mesh.vertices.astype(np.float32), mesh.faces.astype(np.int32))

    def __reduce__(self) -> tuple[type, tuple[Mesh]]:
        """Pickle only the mesh, since Embree's scene cannot be sent to another process."""
        return Rasteriser, (self._mesh,)

    def pixel_to_face(self, camera: Camera, pixels: Floats) -> Ints:
        """Return the nearest face at each of `pixels` (..., 2), or -1 where there is none."""
        if not HAS_EMBREE:
            return nearest_faces(self._mesh, camera, pixels)
        directions = np.ascontiguousarray(camera.rays(pixels).reshape(-1, 3), np.float32)
        origins = np.tile(camera.position.astype(np.float32), (len(directions), 1))
        with self._lock:
            faces = self._scene.run(origins, directions)
        return np.asarray(faces, np.int32).reshape(pixels.shape[:-1])


def pixel_centres(width: int, height: int) -> Floats:
    rows, columns = np.indices((height, width), np.float32) + 0.5
    return np.stack([columns, rows], axis=-1)  # height, width, 2
