"""Rectangles in a photo."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cave.arrays import Bools, Floats
from cave.errors import OptionError, quoted

MIN_SIDE = 16
BoxLike = str | Sequence[float]


class Box(NamedTuple):
    """A rectangle in pixels of the upright photo: 0-based, with `x1` and `y1` exclusive."""

    x0: int
    y0: int
    x1: int
    y1: int

    @classmethod
    def around(cls, boxes: Sequence["Box"]) -> "Box":
        x0, y0, x1, y1 = zip(*boxes, strict=True)
        return cls(min(x0), min(y0), max(x1), max(y1))

    @property
    def width(self) -> int:
        return self.x1 - self.x0

    @property
    def height(self) -> int:
        return self.y1 - self.y0

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def area(self) -> int:
        return max(self.width, 0) * max(self.height, 0)

    @property
    def centre(self) -> tuple[float, float]:
        return (self.x0 + self.x1) / 2, (self.y0 + self.y1) / 2

    def holds(self, points: Floats) -> Bools:
        """Mark those of `points` (..., 2) that lie in the box."""
        return np.asarray(((points >= self[:2]) & (points < self[2:])).all(axis=-1))

    def clip(self, size: tuple[int, int]) -> "Box":
        return self.shared_with(Box(0, 0, *size))

    def shared_with(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def overlap(self, other: "Box") -> float:
        """Return the two boxes' intersection over their union."""
        shared = self.shared_with(other).area
        return shared / (self.area + other.area - shared)


def parse_box(value: BoxLike) -> Box:
    """Read "x0,y0,x1,y1" or four numbers, rounded to whole pixels."""
    try:
        parts = value.strip("[]() ").split(",") if isinstance(value, str) else value
        box = Box(*(math.floor(float(part) + 0.5) for part in parts))
    except (TypeError, ValueError, OverflowError):
        raise OptionError(f"box must be four numbers, x0,y0,x1,y1, not {quoted(value)}") from None
    if box.area == 0:
        raise OptionError(
            f"box {quoted(value)} is empty: give the corners x0,y0,x1,y1 in pixels, "
            "with x0 < x1 and y0 < y1"
        )
    return box


def resolve_box(value: BoxLike | None, size: tuple[int, int]) -> Box:
    """Return the part of a photo of `size` that `value` covers, or all of it for None."""
    if value is None:
        return Box(0, 0, *size)
    given = parse_box(value)
    if min((box := given.clip(size)).size) < MIN_SIDE:
        fault = "covers too little of" if box.area else "lies outside"
        raise OptionError(
            f"box {quoted(','.join(map(str, given)))} {fault} the {size[0]}×{size[1]} photo: give "
            f"x0,y0,x1,y1 in pixels, not fractions, with at least {MIN_SIDE} px on each side"
        )
    return box
