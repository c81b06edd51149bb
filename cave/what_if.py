"""What if this were hidden: the `hide` and `verify` options."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from cave.answers import Concept, Part
from cave.bundle.atlas import ClassAtlas
from cave.engine import Engine, Reading
from cave.errors import OptionError, quoted
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.hiding import Greyed

Measured = TypeVar("Measured", Concept, Part)


def known_names(items: Sequence[str | Box], atlas: Sequence[ClassAtlas]) -> list[str | Box]:
    """`items`, with lists of names split at their commas, unless a name has its own."""
    known = {
        key for page in atlas for index in range(len(page.concepts)) for key in _keys(page, index)
    }
    found: list[str | Box] = []
    for item in items:
        whole = isinstance(item, Box) or item.casefold() in known
        found += [item] if whole else filter(None, map(str.strip, str(item).split(",")))
    if unknown := [i for i in found if isinstance(i, str) and i.casefold() not in known]:
        raise OptionError(
            f"hide: {quoted(unknown[0])} is no concept or part of this model: give an id from the "
            "answer's concepts, a name from its parts, or a box as x0,y0,x1,y1"
        )
    return found


def boxes_of(
    items: Sequence[str | Box], reading: Reading, atlas: Sequence[ClassAtlas], target: int
) -> list[Box]:
    """A concept's pixels are those of the cells that it won. A part is the target's."""
    cells, boxes = np.zeros_like(reading.match.counted), [i for i in items if isinstance(i, Box)]
    for name in (item for item in items if isinstance(item, str)):
        named = [
            (label, index)
            for label, page in enumerate(atlas)
            for index in range(len(page.concepts))
            if name.casefold() in _keys(page, index)[: None if label == target else 1]
        ]
        if not named:
            page = atlas[target]
            parts = dict.fromkeys(facts.part or facts.name for facts in page.concepts)
            raise OptionError(
                f"hide: {page.name} has no part {quoted(name)}, only {', '.join(parts)}. "
                "For another class's part, set target"
            )
        for label, index in named:
            cells |= reading.match.cells(label, index)
    return boxes + reading.grid.runs(cells)


class Verifier:
    """Measures effects by new forward passes, one for each set of concepts."""

    def __init__(self, engine: Engine, photo: Photo, reading: Reading, label: int) -> None:
        self._engine, self._photo, self._reading, self._label = engine, photo, reading, label
        self._effects: dict[tuple[str, ...], float] = {}

    def measured(self, items: Sequence[Measured], count: int) -> tuple[Measured, ...]:
        """With an `effect` for the first `count`."""
        return tuple(
            replace(item, effect=self._effect(_ids(item))) if rank < count else item
            for rank, item in enumerate(items)
        )

    def _effect(self, ids: tuple[str, ...]) -> float:
        if ids not in self._effects:
            before, label = self._reading, self._label
            indices = [int(each.rpartition("/")[2]) for each in ids]
            cells = before.match.won_by(label) & np.isin(before.match.of(label).concepts, indices)
            greyed = Greyed(self._photo, before.grid.runs(cells))
            after = self._engine.read(greyed, before.frame, traceable=False)
            self._effects[ids] = float(after.match.logits[label] - before.match.logits[label])
        return self._effects[ids]


def _ids(item: Concept | Part) -> tuple[str, ...]:
    return item.concepts if isinstance(item, Part) else (item.id,)


def _keys(page: ClassAtlas, index: int) -> list[str]:
    """Its id first."""
    facts = page.concepts[index]
    part = facts.part or facts.name
    names = f"{page.name}/{index}", part, page.plurals.get(part, part), facts.name
    return [text.casefold() for text in names]
