"""A triangle mesh with named parts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cave.arrays import Floats, Ints


@dataclass(frozen=True)
class Mesh:
    vertices: Floats  # V, 3
    faces: Ints  # F, 3
    parts: Ints  # F: each face's index in `part_names`
    part_names: tuple[str, ...]  # "" for a part with no name

    @cached_property
    def centres(self) -> Floats:
        return self.vertices[self.faces].mean(axis=1)

    @cached_property
    def areas(self) -> Floats:
        return np.linalg.norm(self._crosses, axis=1) / 2

    @cached_property
    def normals(self) -> Floats:
        return self._crosses / np.maximum(2 * self.areas, 1e-20)[:, None]

    @cached_property
    def _crosses(self) -> Floats:
        a, b, c = self.vertices[self.faces].transpose(1, 0, 2)
        return np.cross(b - a, c - a)
