"""The combined effect of the edits so far, before anything is fitted."""

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from cave.bundle.atlas import ClassAtlas
from cave.bundle.names import Renames
from cave.errors import OptionError, quoted
from cave_training.edits.log import Place
from cave_training.learners.entries import Entry

Concept = tuple[int, int]  # a class's number, and a slot


@dataclass(frozen=True)
class Plan:
    pages: list[ClassAtlas]  # with the names that training gave, and what is switched off
    renames: Renames
    stored: dict[str, Entry]  # the model's objects, by key
    trained: dict[str, str]  # the labels of those that it was trained on, as they were then
    changed: dict[str, Entry] = field(default_factory=dict)  # those that differ, or are new
    refused: frozenset[str] = frozenset()  # new photos that were left out
    places: frozenset[Place] = frozenset()  # the clicks that have been made
    dismissed: frozenset[str] = frozenset()
    folders: tuple[str, ...] = ()  # of new photos

    @property
    def classes(self) -> list[str]:
        return [page.name for page in self.pages]

    @property
    def entries(self) -> ChainMap[str, Entry]:
        return ChainMap(self.changed, self.stored)

    @cached_property
    def parts(self) -> dict[str, list[Concept]]:
        """Each part's concepts, by the name that it first had."""
        found: dict[str, list[Concept]] = {}
        for label, page in enumerate(self.pages):
            for slot, facts in enumerate(page.concepts):
                found.setdefault(facts.group, []).append((label, slot))
        return found

    def needs(self, name: str) -> bool:
        return name in self.trained.values()

    def called(self, part: str) -> str:
        return self.renames.parts.get(part.casefold(), part)

    def is_off(self, concept: Concept) -> bool:
        return self.pages[concept[0]].concepts[concept[1]].off

    def concepts(self, part: str, only: str | None = None) -> list[Concept]:
        found = [c for c in self.parts.get(part, ()) if only in (None, self.pages[c[0]].name)]
        if not found:
            raise OptionError(f"{quoted(only) if only else 'the model'} has no part {quoted(part)}")
        return found

    def fits_like(self, other: "Plan") -> bool:
        """Tell whether the two give the same answers, whatever their names."""
        return self._deciding == other._deciding

    @cached_property
    def _deciding(self) -> object:
        changed = {key: own for key, own in self.changed.items() if own != self.stored.get(key)}
        off = [[facts.off for facts in page.concepts] for page in self.pages]
        return self._own(), self.classes, off, changed

    def _own(self) -> object:
        """Return what else decides the answers of this kind of model."""
        return None

    def with_entries(self, entries: Iterable[Entry]) -> Self:
        known = self.entries
        if not (new := {each.key: each for each in entries if each != known.get(each.key)}):
            return self
        plan = replace(self, changed=self.changed | new, refused=self.refused - new.keys())
        fitted = {entry.label for entry in (plan.stored | plan.changed).values() if entry.fitted}
        lost = {known[key].label for key in new if key in known and known[key].fitted} - fitted
        # A class that had only lessons, as "unusual" may, can do without them.
        for name in (name for name in plan.classes if name in lost and self.needs(name)):
            raise OptionError(f"that would leave {quoted(name)} no photo")
        return plan
