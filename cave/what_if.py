"""Answer what would change if something were hidden, for the `hide` and `verify` options.

A concept's pixels are those of the cells that it won with nothing hidden, for both of them. So a
stated effect is exactly what hiding it then does.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from cave.answers import Concept, Part
from cave.arrays import Bools
from cave.bundle.atlas import ClassAtlas
from cave.engine import Engine, Reading
from cave.errors import OptionError, quoted
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.hiding import Greyed

Measured = TypeVar("Measured", Concept, Part)
Item = str | Box


def known_names(items: Sequence[Item], atlas: Sequence[ClassAtlas]) -> list[Item]:
    """Check `items`, and split lists of names at their commas, unless a name has its own.

    A name with a semicolon has been split at it, and is put together again.
    """
    known = {key for page in atlas for n in range(len(page.concepts)) for key in _keys(page, n)}
    most, left, found = 1 + max(key.count(";") for key in known), list(items), list[Item]()
    while left:
        joined = (";".join(map(str, left[:count])) for count in range(most, 0, -1))
        if name := next((text for text in joined if _key(text) in known), None):
            found.append(name)
            del left[: name.count(";") + 1]
        elif isinstance(item := left.pop(0), Box):
            found.append(item)
        else:
            found += filter(None, map(str.strip, item.split(",")))
    if unknown := [i for i in found if isinstance(i, str) and _key(i) not in known]:
        raise OptionError(
            f"hide: {quoted(unknown[0])} is no concept or part of this model: give an id from the "
            "answer's concepts, a name from its parts, or a box as x0,y0,x1,y1"
        )
    return found


class WhatIf:
    """One photo's reading with nothing hidden, and the `items` to hide. A part is `target`'s."""

    def __init__(
        self, original: Reading, atlas: Sequence[ClassAtlas], items: Sequence[Item], target: int
    ) -> None:
        self._original, self._atlas = original, atlas
        self._given = [item for item in items if isinstance(item, Box)]
        self._cells, names = np.zeros_like(original.match.counted), []
        for item in items:
            names.append("a region" if isinstance(item, Box) else self._add(item, target))
        self.names = list(dict.fromkeys(names))  # as a sentence calls them
        self._effects: dict[bytes, float] = {}

    def boxes(self, more: Bools | np.bool_ = np.False_) -> list[Box]:
        return self._given + self._original.grid.runs(self._cells | more)

    def marked(self, items: Sequence[Measured], label: int) -> tuple[Measured, ...]:
        """Set `hidden` on the items whose cells are all grey. A new one had none to hide."""
        gone = self._cells | self._original.grid.under(self._given)
        pairs = ((item, gone[self._cells_of(item, label)]) for item in items)
        return tuple(replace(item, hidden=bool(own.size and own.all())) for item, own in pairs)

    def measured(
        self,
        items: Sequence[Measured],
        count: int,
        engine: Engine,
        photo: Photo,
        now: Reading,
        label: int,
    ) -> tuple[Measured, ...]:
        """Give the first `count` items an `effect`, each by a new forward pass over `photo`."""

        def effect(item: Measured) -> float:
            if (key := (cells := self._cells_of(item, label)).tobytes()) not in self._effects:
                after = engine.read(Greyed(photo, self.boxes(cells)), now.frame, traceable=False)
                self._effects[key] = float(after.match.logits[label] - now.match.logits[label])
            return self._effects[key]

        return tuple(
            replace(item, effect=effect(item)) if rank < count and not item.hidden else item
            for rank, item in enumerate(items)
        )

    def _cells_of(self, item: Concept | Part, label: int) -> Bools:
        page, match = self._atlas[label], self._original.match
        own = [n for n in range(len(page.concepts)) if _key(item.id) in _keys(page, n)[:2]]
        return np.any([np.zeros_like(match.counted), *(match.cells(label, n) for n in own)], axis=0)

    def _add(self, name: str, target: int) -> str:
        # A name that the owner has replaced still works.
        for pages in self._atlas, [page.as_trained for page in self._atlas]:
            if named := [
                (label, index)
                for label, page in enumerate(pages)
                for index in range(len(page.concepts))
                if _key(name) in _keys(page, index)[: None if label == target else 2]
            ]:
                break
        else:
            page = self._atlas[target]
            parts = dict.fromkeys(facts.group for facts in page.concepts)
            raise OptionError(
                f"hide: {page.name} has no part {quoted(name)}, only {', '.join(parts)}. "
                "For another class's part, set target"
            )
        for label, index in named:
            self._cells |= self._original.match.cells(label, index)
        page, index = self._atlas[named[0][0]], named[0][1]
        by_id, by_part = _keys(page, index)[:2]
        part = page.concepts[index].part or ""
        if _key(name) == by_id:
            return page.concepts[index].name
        return page.plurals.get(part, part) if _key(name) == by_part else name


def part_id(page: ClassAtlas, index: int) -> str:
    """Return the id of a concept's part, or the concept's own id if it has no part."""
    part = page.concepts[index].part
    if part and part.isdecimal():  # A bare number would be another concept's id.
        part = f"#{part}"
    return f"{page.name}/{part or index}"


def _keys(page: ClassAtlas, index: int) -> list[str]:
    """List the keys that pick a concept. The two that name the class come first."""
    facts = page.concepts[index]
    part = facts.group
    names = (
        f"{page.name}/{index}",
        part_id(page, index),
        part,
        page.plurals.get(part, part),
        facts.name,
    )
    return list(map(_key, names))


def _key(text: str) -> str:
    return re.sub(r"\s*;\s*", ";", text).casefold()
