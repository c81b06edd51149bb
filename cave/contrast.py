"""Explain why a photo is of one class and not another, for the `versus` option."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cave.answers import Contrast, ContrastMaps, Missing, PartMargin, Side
from cave.arrays import Bools, Floats, Ints, unit
from cave.bundle.atlas import ClassAtlas
from cave.close_ups.engine import CloseUpEngine, CloseUpReading
from cave.engine import CellEngine, Engine, Reading
from cave.geometry.camera import Pose
from cave.photos.box import Box
from cave.pictures.palette import colour

MOST_MISSING = 5
NEARLY = 0.9  # A concept that reaches this share of its usual cosine is not missing.
IN_VIEW = 0.35  # This much of a concept must face the camera, or its absence tells nothing.


class Contest(ABC):
    """A comparison of two classes in one reading."""

    def __init__(self, engine: Engine, reading: Reading, target: int, rival: int) -> None:
        self._head, self._reading, self.labels = engine.head, reading, (target, rival)
        head, match = engine.head, reading.match
        cosines = head.cosines(reading.features).reshape(*match.counted.shape, -1).astype(float)
        self._cosines = [cosines[..., head.rows[label]] for label in self.labels]

    def contrast(self, target: ClassAtlas, rival: ClassAtlas, pose: Pose | None = None) -> Contrast:
        """Contrast the target with its rival. `pose` is the target's, if it is known."""
        match, won = self._reading.match, self._reading.match.won_by(self.labels[0])
        looked, sides = (
            won if won.any() else match.counted,
            (self._side(0, target), self._side(1, rival)),
        )
        # A part that either class has matched here is weaker, perhaps, but it is not missing.
        present = {page.concepts[n].group
                   for page, label in zip((target, rival), self.labels, strict=True)
                   for n in np.flatnonzero(match.contributions[label]).tolist()}  # fmt: skip
        if self._head.shares_parts:
            present |= {facts.group for facts in target.concepts}
        shown = in_view(rival, pose) if pose else np.ones(len(rival.concepts), bool)
        usual = np.array([facts.usual or np.inf for facts in rival.concepts])
        shown &= self._cosines[1][looked].max(axis=0) < NEARLY * usual
        absent = [
            index
            for index, facts in enumerate(rival.concepts)
            if shown[index] and not facts.off and facts.group not in present
        ]
        commonest = sorted(absent, key=lambda index: -rival.concepts[index].presence)
        # One of each part comes first, or five windows would crowd out the wheel.
        firsts = {rival.concepts[i].group: i for i in reversed(commonest)}.values()
        chosen = sorted(commonest, key=lambda index: index not in firsts)[:MOST_MISSING]
        looked_at = looked | match.won_by(self.labels[1])
        nearest = int(self._cosines[1][looked_at].max(axis=0).argmax())
        return Contrast(
            rival=rival.name,
            margin=float(sum(s.margin for s in sides[0]) - sum(s.margin for s in sides[1])),
            for_=sides[0],
            against=sides[1],
            missing=tuple(self._approach(rival, i, looked) for i in commonest if i in chosen),
            nearest=self._approach(rival, nearest, looked_at),
            parts=_by_part(sides, (target, rival)),
        )

    @abstractmethod
    def maps(self) -> ContrastMaps:
        """Trace each side's margins to the pixels."""

    @abstractmethod
    def _side(self, side: int, page: ClassAtlas) -> tuple[Side, ...]:
        """List the concepts on which one of the two classes leads, the widest lead first."""

    def _approach(self, page: ClassAtlas, index: int, cells: Bools) -> Missing:
        cosines, facts = self._cosines[1][..., index], page.concepts[index]
        return Missing(
            *_identity(page, index),
            badge=page.badge(index),
            presence=facts.presence,
            similarity=float(cosines[cells].max()),
            usual=facts.usual,
            box=around_best(self._reading, cosines, cells),
        )


class CellContest(Contest):
    """A comparison in each cell."""

    def __init__(self, engine: CellEngine, reading: Reading, target: int, rival: int) -> None:
        super().__init__(engine, reading, target, rival)
        self._engine = engine
        best = [each.max(axis=2) for each in self._cosines]
        gaps, self._won = engine.head.contrast(reading.match, self.labels, best)
        self._margins = gaps * self._won[0], -gaps * self._won[1]

    def maps(self) -> ContrastMaps:
        """Trace each side's margins to the pixels, in the direction from the other's concept."""
        reading, maps = self._reading, []
        for side, margins in enumerate(self._margins):
            values = np.zeros(reading.image.shape[1:], np.float32)
            if margins.any():
                own, other = reading.match.of(self.labels[side]), self._cosines[1 - side]
                nearest = own.nearest._replace(
                    rival=self._best_rows(1 - side), rival_cosines=other.max(axis=2)
                )
                against = replace(reading, match=replace(own, nearest=nearest))
                values = self._engine.trace(against, margins.clip(min=0))
            maps.append(reading.frame.to_view(values)[0])
        return ContrastMaps(*maps)

    def _best_rows(self, side: int) -> Ints:
        return self._engine.head.rows[self.labels[side]][self._cosines[side].argmax(axis=2)]

    def _side(self, side: int, page: ClassAtlas) -> tuple[Side, ...]:
        concepts, found = self._reading.match.of(self.labels[side]).concepts, []
        for index in np.unique(concepts[self._won[side]]).tolist():
            cells = self._won[side] & (concepts == index)
            margin, box = float(self._margins[side][cells].sum()), self._reading.grid.bounds(cells)
            found.append(Side(*_identity(page, index), margin, box, badge=page.badge(index)))
        return tuple(sorted(found, key=lambda each: -each.margin))


class CloseUpContest(Contest):
    """A comparison in each close-up."""

    def __init__(self, engine: CloseUpEngine, reading: Reading, target: int, rival: int) -> None:
        super().__init__(engine, reading, target, rival)
        leads = reading.match.contributions[target] - reading.match.contributions[rival]
        self._engine = engine
        self._margins = [
            {slot: float(own[slot]) for slot in np.argsort(-own).tolist() if own[slot] > 0}
            for own in (leads, -leads)
        ]

    def maps(self) -> ContrastMaps:
        assert isinstance(self._reading, CloseUpReading)
        features, maps = self._reading.match.features, []
        readouts = [self._engine.head.readout(features, label) for label in self.labels]
        for side, margins in enumerate(self._margins):
            values = self._engine.trace(self._reading, readouts[side] - readouts[1 - side], margins)
            maps.append(self._reading.frame.to_view(values.sum(axis=0))[0])
        return ContrastMaps(*maps)

    def _side(self, side: int, page: ClassAtlas) -> tuple[Side, ...]:
        label = self.labels[side]
        return tuple(
            Side(
                *_identity(page, slot),
                margin,
                self._reading.box(label, slot),
                badge=page.badge(slot),
            )
            for slot, margin in self._margins[side].items()
        )


def contest(engine: Engine, reading: Reading, target: int, rival: int) -> Contest:
    if isinstance(engine, CloseUpEngine):
        return CloseUpContest(engine, reading, target, rival)
    assert isinstance(engine, CellEngine)
    return CellContest(engine, reading, target, rival)


def in_view(page: ClassAtlas, pose: Pose) -> Bools:
    """Mark the concepts that face the camera, taking the class to be an ellipsoid."""
    if not page.mesh.vertices[:, 1].any():  # The mesh is flat.
        return np.ones(len(page.concepts), bool)
    low, high = page.mesh.vertices.min(axis=0), page.mesh.vertices.max(axis=0)
    outward = unit((page.mesh.centres - (low + high) / 2) / ((high - low) / 2 + 1e-9))
    towards = pose.rotation()[2] / (high - low + 1e-9)
    paint = page.values**2 * page.mesh.areas
    return paint @ (outward @ towards > 0) >= IN_VIEW * paint.sum(axis=1)


def _by_part(
    sides: Sequence[Sequence[Side]], pages: Sequence[ClassAtlas]
) -> tuple[PartMargin, ...]:
    groups, badges = defaultdict(list), dict[str, dict[str, Any]]()
    for sign, own, page in zip((1, -1), sides, pages, strict=True):
        for side in own:
            name, first = side.part or side.name, page.first_of(side.index)
            groups[name].append((sign * side.margin, side.id))
            badges.setdefault(name, {"badge": page.badge(first), "colour": colour(first)})
    found = (
        PartMargin(name, sum(x for x, _ in own), tuple(id_ for _, id_ in own), **badges[name])
        for name, own in groups.items()
    )
    return tuple(sorted(found, key=lambda part: -part.margin))


def around_best(reading: Reading, values: Floats, cells: Bools) -> Box:
    """Return the box around the one of `cells` with the highest value, and its neighbours."""
    row, column = divmod(int(np.where(cells, values, -np.inf).argmax()), cells.shape[1])
    rows, columns = cells.shape
    return reading.grid.box_of(
        max(column - 1, 0), max(row - 1, 0), min(column + 2, columns), min(row + 2, rows)
    )


def _identity(page: ClassAtlas, index: int) -> tuple[str, int, str, str | None, str]:
    facts = page.concepts[index]
    return f"{page.name}/{index}", index, facts.name, facts.part, colour(index)
