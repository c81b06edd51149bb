"""The combined effect of the edits so far, before anything is fitted."""

from dataclasses import dataclass, field, replace

import numpy as np

from cave.arrays import Floats, unit
from cave.bundle.atlas import ClassAtlas, ConceptFacts
from cave.bundle.names import LONGEST, Renames, tidied
from cave.close_ups.finder import Finder
from cave.close_ups.head import CloseUpHead
from cave.errors import OptionError, quoted
from cave_training.edits import log
from cave_training.edits.log import Edit
from cave_training.learners.evidence.parts import least_strengths, with_slots
from cave_training.studio.pointing import Pointer


@dataclass(frozen=True)
class Plan:
    head: CloseUpHead  # with the names that training gave its parts, and its first readout
    pages: list[ClassAtlas]  # likewise without the owner's names
    renames: Renames
    labels: dict[int, str] = field(default_factory=dict)  # by object, where the owner gave one
    excluded: frozenset[int] = frozenset()
    dismissed: frozenset[str] = frozenset()
    inbox: tuple[int, ...] = ()

    @property
    def parts(self) -> dict[str, list[tuple[int, int]]]:
        """Each part's concepts that are not switched off, as a class and an index."""
        found: dict[str, list[tuple[int, int]]] = {}
        for label, page in enumerate(self.pages):
            for index, facts in enumerate(page.concepts):
                found.setdefault(facts.group, []).extend([] if facts.off else [(label, index)])
        return found

    def called(self, part: str) -> str:
        return self.renames.parts.get(part.casefold(), part)

    def after(self, edit: Edit, pointer: Pointer) -> "Plan":
        shelf = pointer.shelf
        match edit:
            case log.Name(part=part, text=text):
                self._concepts(part)
                parts = self.renames.parts | {part.casefold(): _name(text)}
                return replace(self, renames=replace(self.renames, parts=parts))
            case log.Off(part=part, only=only):
                classes = self.head.classes
                return self._off([c for c in self._concepts(part) if only in (None, classes[c[0]])])
            case log.Point():
                return self._with_part(_name(edit.text), edit, pointer)
            case log.Avoid():
                return self._avoiding(pointer.likeness_at(edit), pointer.spot(edit).on_marking)
            case log.Label(photo=photo, label=label):
                if label not in self.head.classes:
                    raise OptionError(f"the model has no class {quoted(label)}")
                return replace(self, labels=self.labels | {shelf.number_of(photo): label})
            case log.Exclude(photo=photo):
                return replace(self, excluded=self.excluded | {shelf.number_of(photo)})
            case log.Dismiss(finding=finding):
                return replace(self, dismissed=self.dismissed | {finding})
        return replace(self, inbox=tuple(shelf.take_in(edit.folder)))

    def _concepts(self, part: str) -> list[tuple[int, int]]:
        if part not in self.parts:
            raise OptionError(f"the model has no part {quoted(part)}")
        return self.parts[part]

    def _off(self, concepts: list[tuple[int, int]]) -> "Plan":
        head, pages = self.head, list(self.pages)
        for label, index in concepts:
            facts = list(pages[label].concepts)
            facts[index] = facts[index].model_copy(update={"off": True})
            if all(each.off for each in facts):
                raise OptionError(f"that would leave {quoted(pages[label].name)} no part")
            head, pages[label] = (
                head.switched_off(label, index),
                replace(pages[label], concepts=facts),
            )
        return replace(self, head=head, pages=pages)

    def _avoiding(self, vector: Floats, on_marking: bool) -> "Plan":
        """Cut what is like `vector` out of every outline, and switch off a marking under it."""
        finder = self.head.finder
        avoided = np.vstack([*finder.weights.get("avoided", ()), vector], dtype="f")
        plan = self._finding(Finder(finder.weights | {"avoided": avoided}))
        every = (each for own in self.parts.values() for each in own)
        return plan._off([each for each in every if on_marking and each[1] == finder.marking])

    def _finding(self, finder: Finder) -> "Plan":
        return replace(self, head=replace(self.head, finder=finder))

    def _with_part(self, name: str, place: log.Place, pointer: Pointer) -> "Plan":
        """Add a part to every class, or draw an existing part of that name towards the place."""
        head, count, vector = self.head, len(self.pages), pointer.part_at(place)
        for part, own in self.parts.items():
            if own and self.called(part).casefold() == name.casefold():
                vectors, slot = head.finder.weights["parts"].copy(), own[0][1]
                if not vectors[slot].any():
                    raise OptionError(f"{quoted(name)} cannot be moved: give another name")
                vectors[slot] = unit(vectors[slot] + vector)
                return self._finding(Finder(head.finder.weights | {"parts": vectors}))
        least = least_strengths(head.finder, vector[None], pointer.seen)
        unmeasured = dict.fromkeys(("consistency", "strict_consistency", "on_mesh"))
        facts = ConceptFacts(name=name, part=name, importance=0, presence=0, **unmeasured)
        head = replace(
            head,
            finder=with_slots(head.finder, vector[None], least),
            vectors=np.vstack([head.vectors, *[unit(pointer.spot(place).token)] * count]),
            owners=np.append(head.owners, range(count)),
            names=[[*own, name] for own in head.names],
        )
        return replace(
            self, head=head, pages=[replace(p, concepts=[*p.concepts, facts]) for p in self.pages]
        )


def _name(text: str) -> str:
    if not (name := tidied(text)):
        raise OptionError(f"a name needs 1 to {LONGEST} characters")
    return name
