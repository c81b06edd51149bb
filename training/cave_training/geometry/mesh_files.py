"""Read a user's mesh."""

from pathlib import Path

import numpy as np
import trimesh

from cave.errors import quoted
from cave.geometry.mesh import Mesh
from cave_training.errors import DataError

MESH_SUFFIXES = (".off", ".obj", ".ply", ".glb")


def find_mesh(folder: Path, name: str) -> Path | None:
    return next(iter(find_meshes(folder, name)), None)


def find_meshes(folder: Path, name: str) -> list[Path]:
    """Find a class's one CAD model, or else those in its folder, as Pascal3D+ has them."""
    several = sorted(p for p in (folder / name).glob("[!.]*") if p.suffix in MESH_SUFFIXES)
    return [p for suffix in MESH_SUFFIXES if (p := folder / f"{name}{suffix}").exists()][
        :1
    ] or several


def read_mesh(path: Path) -> Mesh:
    """Read an OFF, OBJ, PLY or GLB file. The named objects in an OBJ or GLB become parts."""
    if path.suffix.lower() not in MESH_SUFFIXES or not path.is_file():
        raise DataError(f"the mesh {path} must be an existing OFF, OBJ, PLY or GLB file")
    try:
        loaded = trimesh.load_scene(
            path, process=False, split_objects=True, group_material=False, skip_materials=True
        )
        pieces = [piece for piece in loaded.dump() if isinstance(piece, trimesh.Trimesh)]
        whole = trimesh.util.concatenate(pieces) if pieces else None
    except Exception as error:  # each of trimesh's loaders fails in its own way
        raise DataError(f"cannot read the mesh {path}: {quoted(error)}") from error
    if not isinstance(whole, trimesh.Trimesh) or not whole.area > 0:
        raise DataError(f"the mesh {path} has no faces")
    vertices = np.asarray(whole.vertices, np.float32)
    if path.suffix.lower() == ".glb":  # glTF has y up and the front at +z
        vertices = vertices[:, [0, 2, 1]] * np.array([1, -1, 1], np.float32)
    names = [str(piece.metadata.get("name", "")) if len(pieces) > 1 else "" for piece in pieces]
    parts = np.repeat(np.arange(len(pieces)), [len(piece.faces) for piece in pieces])
    return Mesh(vertices, np.asarray(whole.faces, np.int32), parts, tuple(names))
