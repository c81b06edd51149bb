"""Solids as lists of named, convex polygons, and their even triangulation."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.spatial import Delaunay

from cave.arrays import Floats, Ints
from cave.geometry.mesh import Mesh

Point = Sequence[float]
Span = tuple[float, float]


class Polygon(NamedTuple):
    part: str
    corners: Floats  # n, 3: anticlockwise from outside


Solid = list[Polygon]


def loft(part: str, rings: Iterable[Floats], caps: tuple[str, str] | None = None) -> Solid:
    """Join rings of equally many corners with a skin. `caps` names its ends; "" leaves one open."""
    rings = [np.asarray(ring, float) for ring in rings]
    solid = []
    for a, b in pairwise(rings):
        inside = (a.mean(axis=0) + b.mean(axis=0)) / 2
        for i in range(len(a)):
            solid.append(_outward(part, np.array([a[i - 1], a[i], b[i], b[i - 1]]), inside))
    for name, (end, neighbour) in zip(caps or (part, part), ((0, 1), (-1, -2)), strict=True):
        if name:
            solid.append(_outward(name, rings[end], rings[neighbour].mean(axis=0)))
    return solid


def rectangle(x: Span, y: Span, z: float) -> Floats:
    return np.array([(x[0], y[0], z), (x[1], y[0], z), (x[1], y[1], z), (x[0], y[1], z)])


def box(part: str, x: Span, y: Span, z: Span) -> Solid:
    return loft(part, [rectangle(x, y, height) for height in z])


def section(y: float, half_width: float, z: Span, bevel: float = 0) -> Floats:
    """Return a ring across the long axis: a rectangle, with its top corners cut by `bevel`."""
    side = [(half_width, z[0]), (half_width, z[1] - bevel)]
    side += [(half_width - bevel, z[1])] if bevel else []
    return np.array([(x, y, h) for x, h in side] + [(-x, y, h) for x, h in reversed(side)])


def circle(centre: Point, axis: Point | Floats, radius: float, sides: int) -> Floats:
    direction = np.asarray(axis) / np.linalg.norm(axis)
    u = np.cross(direction, (1, 0, 0) if abs(direction[0]) < 0.9 else (0, 1, 0))
    u /= np.linalg.norm(u)
    angles = (np.arange(sides)[:, None] + 0.5) * 2 * np.pi / sides
    return centre + radius * (np.cos(angles) * u + np.sin(angles) * np.cross(direction, u))


def tube(part: str, radius: float, *path: Point, sides: int = 5) -> Solid:
    return [
        polygon
        for a, b in pairwise(path)
        for polygon in loft(part, [circle(end, np.subtract(b, a), radius, sides) for end in (a, b)])
    ]


def disc_wheel(x: Span, y: float, z: float, radius: float) -> Solid:
    return tube("wheel", radius, (x[0], y, z), (x[1], y, z), sides=12)


def spoked_wheel(y: float, z: float, radius: float, tyre: float, spokes: int) -> Solid:
    """Build a spoked wheel in the plane x = 0. `radius` reaches the outside of the tyre."""

    def rim(angle: float) -> Point:
        return 0, y + (radius - tyre) * np.cos(angle), z + (radius - tyre) * np.sin(angle)

    turns = np.linspace(0, 2 * np.pi, 25)
    rings = [circle(rim(a), (0, -np.sin(a), np.cos(a)), tyre, 6) for a in turns]
    solid = loft("wheel", rings, ("", ""))
    for angle in np.arange(spokes) * 2 * np.pi / spokes:
        solid += tube("wheel", tyre / 3, (0, y, z), rim(angle), sides=3)
    return solid


def side_panel(part: str, x: float, y: Span, z: Span) -> Solid:
    corners = rectangle(y, z, x)[:, [2, 0, 1]]
    return [_outward(part, corners, np.zeros(3))]


def end_panel(part: str, x: Span, y: float, z: Span) -> Solid:
    corners = rectangle(x, z, y)[:, [0, 2, 1]]
    return [_outward(part, corners, np.zeros(3))]


def both_sides(solid: Solid) -> Solid:
    return solid + [Polygon(part, corners[::-1] * (-1, 1, 1)) for part, corners in solid]


def triangulate(solid: Solid, faces: int) -> Mesh:
    """Build a mesh of roughly `faces` triangles of similar size, as 3D-C needs."""
    area = sum(np.linalg.norm(_area_vector(corners)) for _, corners in solid)
    edge = float(np.sqrt(area / faces / 0.433))  # of an equilateral triangle with that area
    names = tuple(dict.fromkeys(part for part, _ in solid))
    triangles = [_fill(corners, edge) for _, corners in solid]
    parts = np.repeat([names.index(part) for part, _ in solid], [len(t) for t in triangles])
    corners = np.concatenate(triangles).reshape(-1, 3).round(5) + 0.0  # -0 must equal 0
    vertices, indices = np.unique(corners, axis=0, return_inverse=True)
    return Mesh(vertices.astype(np.float32), indices.reshape(-1, 3), parts, names)


def _area_vector(corners: Floats) -> Floats:
    return np.cross(corners, np.roll(corners, -1, axis=0)).sum(axis=0) / 2


def _outward(part: str, corners: Floats, inside: Floats) -> Polygon:
    facing = _area_vector(corners) @ (corners.mean(axis=0) - inside)
    return Polygon(part, corners if facing >= 0 else corners[::-1])


def _fill(corners: Floats, edge: float) -> Floats:
    """Cut a polygon into Delaunay triangles (n, 3, 3) over its divided border and a lattice."""
    following = np.roll(corners, -1, axis=0)
    lengths = np.linalg.norm(following - corners, axis=1)
    border = np.concatenate(
        [
            np.linspace(a, b, max(1, round(length / edge)), endpoint=False)
            for a, b, length in zip(corners, following, lengths, strict=True)
        ]
    )
    normal = _area_vector(corners) / np.linalg.norm(_area_vector(corners))
    along = (following - corners)[lengths.argmax()] / lengths.max()
    plane, centre = np.stack([along, np.cross(normal, along)]), corners.mean(axis=0)
    outline = (corners - centre) @ plane.T

    reach = int(np.abs(outline).max() / edge / 0.866) + 2
    row, column = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    lattice = edge * np.stack([column + row % 2 / 2, row * 0.866], axis=1)
    sides = (np.roll(outline, -1, axis=0) - outline) / lengths[:, None]
    depth = _cross(sides, lattice[:, None] - outline)
    lattice = lattice[depth.min(axis=1) > 0.45 * edge]

    flat = np.concatenate([(border - centre) @ plane.T, lattice])
    faces: Ints = Delaunay(flat).simplices
    areas = _cross(flat[faces[:, 1]] - flat[faces[:, 0]], flat[faces[:, 2]] - flat[faces[:, 0]])
    return np.concatenate([border, centre + lattice @ plane])[faces[areas > 1e-6 * edge**2]]


def _cross(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
