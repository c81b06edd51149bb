"""Turn the shapes that labelling tools store into polygons, and join those of one object."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from contourpy import contour_generator

from cave.arrays import Bools
from cave_training.data.formats.listing import bounds
from cave_training.data.table import Polygons, Row

CORNERS = 32  # of the polygon that stands for an ellipse
MOST_PIXELS = 250_000_000


def traced(mask: Bools, origin: Sequence[float] = (0, 0)) -> Polygons:
    """Trace each piece of a mask. A hole's line joins its piece's, so that it stays a hole."""
    rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    if not len(rows):
        return ()
    own = np.pad(mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    pieces = contour_generator(z=own, fill_type="OuterOffset").filled(0.5, 2)
    shift, found = np.add(origin, (columns[0] - 0.5, rows[0] - 0.5)), []
    for points, starts in zip(*pieces, strict=True):
        rings = np.split(np.asarray(points), np.asarray(starts)[1:-1].astype(int))
        line = np.vstack([np.vstack([ring, rings[0][:1]]) for ring in rings]) + shift
        found.append(tuple(line.ravel().tolist()))
    return tuple(found)


def from_runs(runs: Sequence[int], shape: Sequence[int]) -> Bools:
    """Fill a mask row by row, from the lengths of runs that are off and on in turn."""
    if not sum(runs) <= (size := shape[0] * shape[1]) <= MOST_PIXELS:
        raise ValueError("its mask's runs do not fit its size")
    on = np.repeat(np.arange(len(runs)) % 2 > 0, runs)
    return np.pad(on, (0, size - len(on))).reshape(shape)


def unpacked_runs(text: str) -> list[int]:
    """Read COCO's compressed runs. Each letter has five bits of a difference, and one for more."""
    runs, value, bits = list[int](), 0, 0
    for code in (ord(letter) - 48 for letter in text):
        value, bits = value | (code & 31) << bits, bits + 5
        if not code & 32:
            value -= (1 << bits) * bool(code & 16)
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = bits = 0
    return runs


def ellipse(centre: Sequence[float], radii: Sequence[float], degrees: float = 0) -> Polygons:
    angles = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    points = (radii[0] * np.cos(angles) + 1j * radii[1] * np.sin(angles)) * np.exp(
        1j * np.radians(degrees)
    )
    return (tuple((np.transpose([points.real, points.imag]) + centre).ravel().tolist()),)


def around(polygons: Polygons) -> dict[str, float]:
    return bounds([value for polygon in polygons for value in polygon])


def joined(rows: Iterable[tuple[Hashable | None, Row]]) -> list[Row]:
    """Make one object of the rows that share a class and a group. None is no group."""
    groups = defaultdict(list)
    for number, (group, row) in enumerate(rows):
        groups[number if group is None else (group, row.text("class"))].append(row)
    return [_one_of(own) if own[1:] else own[0] for own in groups.values()]


def _one_of(rows: Sequence[Row]) -> Row:
    polygons: Polygons = ()
    for row in rows:
        x0, y0, x1, y1 = row.numbers("x0", "y0", "x1", "y1") or (0, 0, 0, 0)
        polygons += row.polygons or ((x0, y0, x1, y0, x1, y1, x0, y1),)
    box = {name: str(value) for name, value in around(polygons).items()}
    return replace(rows[0], cells=rows[0].cells | box, polygons=polygons)
