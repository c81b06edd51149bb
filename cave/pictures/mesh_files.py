"""A painted mesh as a file for 3D software, or as JSON."""

import json
from typing import Literal

import numpy as np

from cave.bundle.atlas import ClassAtlas
from cave.pictures.render import face_colours


def mesh_json(atlas: ClassAtlas, concept: int | None) -> bytes:
    indices = range(len(atlas.concepts)) if concept is None else [concept]
    content = {
        "class": atlas.name,
        "vertices": atlas.mesh.vertices.astype(float).round(5).tolist(),
        "faces": atlas.mesh.faces.tolist(),
        "parts": {"names": atlas.mesh.part_names, "faces": atlas.mesh.parts.tolist()},
        "concepts": [
            {"index": index, "values": atlas.values[index].astype(float).round(4).tolist()}
            for index in indices
        ],
    }
    if atlas.colours is not None:
        content["colours"] = (255 * atlas.colours.astype(float)).round().astype(int).tolist()
    return json.dumps(content, separators=(",", ":")).encode()


def mesh_file(atlas: ClassAtlas, concept: int | None, kind: Literal["glb", "ply"]) -> bytes:
    import trimesh  # slow to import, and only this needs it

    # Each face gets its own corners, because most viewers read only vertex colours.
    corners = atlas.mesh.vertices[atlas.mesh.faces].reshape(-1, 3)
    colours = face_colours(atlas, concept).repeat(3, axis=0)
    if kind == "glb":  # glTF has y up, the front at +z, and linear colours
        corners = corners[:, [0, 2, 1]] * (1, 1, -1)
        colours = 255 * (colours / 255) ** 2.2
    faces = np.arange(len(corners)).reshape(-1, 3)
    mesh = trimesh.Trimesh(
        corners, faces, vertex_colors=colours.round().astype(np.uint8), process=False
    )
    exported = mesh.export(file_type=kind)
    assert isinstance(exported, bytes)
    return exported
