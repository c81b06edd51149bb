"""The combined effect of the edits so far, before anything is fitted."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from cave.bundle.atlas import ClassAtlas, ConceptFacts
from cave.bundle.names import LONGEST, Renames, tidied
from cave.errors import OptionError, quoted
from cave.head.gated import GatedHead
from cave.head.match import BACKGROUND
from cave_training.edits import log
from cave_training.edits.log import Edit
from cave_training.errors import DataError
from cave_training.studio.pointing import Pointer

AVOIDED = 0.7  # A part is switched off too if its cosine to an avoided vector is above this.


@dataclass(frozen=True)
class Plan:
    head: GatedHead  # with the names that training gave its parts, and its first readout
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
                return self._with_part(_name(edit.text), pointer.part_at(edit))
            case log.Avoid():
                return self._avoiding(pointer.likeness_at(edit))
            case log.Label(photo=photo, label=label):
                if label not in self.head.classes:
                    raise OptionError(f"the model has no class {quoted(label)}")
                return replace(self, labels=self.labels | {shelf.number_of(photo): label})
            case log.Exclude(photo=photo):
                return replace(self, excluded=self.excluded | {shelf.number_of(photo)})
            case log.Dismiss(finding=finding):
                return replace(self, dismissed=self.dismissed | {finding})
        return replace(self, inbox=tuple(shelf.take_in(edit.folder)))

    def translated(self, edit: Edit, pointer: Pointer) -> Edit:
        """Turn an edit of another model's part into an edit of the part at the same places."""
        if not isinstance(edit, log.Name | log.Off) or not edit.seen:
            return edit
        rows = {self.head.rows[c][n]: part for part, own in self.parts.items() for c, n in own}
        cells = pointer.cells_at(edit.seen)
        votes = Counter(rows[[*rows][n]] for n in (cells @ self.head.vectors[[*rows]].T).argmax(1))
        if not votes or 2 * max(votes.values()) <= len(cells):
            raise DataError(f"no part of this model is where {quoted(edit.part)} was")
        return edit.model_copy(update={"part": max(votes, key=votes.__getitem__)})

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

    def _avoiding(self, vector: np.ndarray) -> "Plan":
        head, every = self.head, (each for own in self.parts.values() for each in own)
        plan = self._off([(c, n) for c, n in every if head.concepts(c)[n] @ vector > AVOIDED])
        vectors, owners = (
            np.vstack([plan.head.vectors, vector]),
            np.append(plan.head.owners, BACKGROUND),
        )
        return replace(plan, head=replace(plan.head, vectors=vectors, owners=owners))

    def _with_part(self, name: str, vector: np.ndarray) -> "Plan":
        """Add a part to every class, or draw an existing part of that name towards `vector`."""
        head, count = self.head, len(self.pages)
        for part, own in self.parts.items():
            if own and self.called(part).casefold() == name.casefold():
                vectors, rows = head.vectors.copy(), [head.rows[c][n] for c, n in own]
                vectors[rows] = (both := vectors[rows[0]] + vector) / np.linalg.norm(both)
                return replace(self, head=replace(head, vectors=vectors))
        unmeasured = dict.fromkeys(("consistency", "strict_consistency", "on_mesh"))
        facts = ConceptFacts(name=name, part=name, importance=0, presence=0, **unmeasured)
        head = replace(
            head,
            vectors=np.vstack([head.vectors, *[vector] * count]),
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
