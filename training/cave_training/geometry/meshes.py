"""Choose each class's mesh, which the atlas is painted on and whose parts guide training."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull

from cave.arrays import Floats
from cave.bundle.atlas import ClassAtlas
from cave.geometry.mesh import Mesh
from cave.geometry.volume import Volume
from cave_training.data.dataset import Dataset
from cave_training.geometry.mesh_files import find_mesh, read_mesh
from cave_training.geometry.shapes import OUTLYING, SHAPES, built_in_mesh
from cave_training.geometry.volumes import Shapes

BUILT_IN, FLAT, OUTLINES = "built-in", "2D layout", "made from the outlines"
FLAT_SIDE = 16  # The flat mesh has this many squares along each side.
Meshes = dict[str, tuple[Mesh, str]]  # by class, with a word on where each came from


def atlas_mesh(name: str, volume: Volume, dataset: Dataset, recipe: Shapes) -> tuple[Mesh, str]:
    """Return a class's mesh and its source: the recipe's, else a built-in one, else the volume.

    The data's CAD models are never used unasked, since a bundle ships its meshes.
    """
    if recipe.poses == "none":
        return flat_mesh(), FLAT
    if name in recipe.meshes:
        path = Path(recipe.meshes[name])
        mesh, source = read_mesh(path), path.name
    elif name.lower() in SHAPES:
        mesh, source = built_in_mesh(name.lower()), BUILT_IN
    else:
        return volume_mesh(volume), "volume"
    cad = None if name in recipe.extents else find_mesh(dataset.cad, name)
    return fitted(mesh, read_mesh(cad).vertices if cad else volume.positions), source


def own_meshes(pages: Iterable[ClassAtlas]) -> Meshes:
    """Return the meshes of a model of close-ups that came from its owner's files."""
    own = (p for p in pages if p.compass is not None and p.measured_on.mesh != OUTLINES)
    return {page.name: (page.mesh, page.measured_on.mesh) for page in own}


def fitted(mesh: Mesh, points: Floats) -> Mesh:
    """Give `mesh` the centre and diagonal of `points`, which are in the cameras' units."""

    def centre(values: Floats) -> Floats:
        return (values.min(axis=0) + values.max(axis=0)) / 2

    own = core(mesh)
    scale = np.linalg.norm(np.ptp(points, axis=0)) / np.linalg.norm(np.ptp(own, axis=0))
    return replace(mesh, vertices=(mesh.vertices - centre(own)) * scale + centre(points))


def core(mesh: Mesh) -> Floats:
    """Return the vertices of all of a mesh's parts except the outlying ones."""
    usual = np.array([name not in OUTLYING for name in mesh.part_names])[mesh.parts]
    return mesh.vertices[np.unique(mesh.faces[usual]) if usual.any() else slice(None)]


def flat_mesh(side: int = FLAT_SIDE) -> Mesh:
    """Return the unit square in x and z, which stands for an object's box."""
    x, z = np.indices((side + 1, side + 1)).reshape(2, -1) / side - 0.5
    first = np.arange((side + 1) ** 2).reshape(side + 1, -1)[:-1, :-1].reshape(-1, 1)
    faces = (first + np.array([0, side + 1, side + 2, 0, side + 2, 1])).reshape(-1, 3)
    return Mesh(np.column_stack([x, 0 * x, z]), faces, np.zeros(len(faces), int), ("",))


def volume_mesh(volume: Volume) -> Mesh:
    hull = ConvexHull(volume.positions)
    mesh = Mesh(volume.positions, hull.simplices, np.zeros(len(hull.simplices), int), ("",))
    inward = (mesh.normals * hull.equations[:, :3]).sum(axis=1) < 0
    return replace(mesh, faces=np.where(inward[:, None], mesh.faces[:, ::-1], mesh.faces))
