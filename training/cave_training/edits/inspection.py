"""The edits of a model with a normal class: lessons, and photos that calibrate it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from cachetools import LRUCache

from cave.arrays import Floats, unit
from cave.bundle.manifest import FEATURES
from cave.engine import Engine
from cave.errors import OptionError
from cave.head.inspection import InspectionHead
from cave.photos.box import Box
from cave.photos.decoding import Limits
from cave.photos.grid import Grid
from cave.progress import track
from cave_training.edits import log
from cave_training.edits.editor import Editor, Refit
from cave_training.edits.log import Edit
from cave_training.edits.operations import labelled
from cave_training.edits.plan import Plan
from cave_training.edits.shelf import Shelf
from cave_training.features.views import read_object
from cave_training.learners.entries import Entry
from cave_training.learners.inspection.memory import Inspected, Kept, Memory
from cave_training.learners.inspection.teaching import lesson_of, taught
from cave_training.packaging.calibration import calibrate
from cave_training.packaging.draft import Draft
from cave_training.recipes import Recipe

READ = 400_000_000  # bytes of photos' cells that are kept, so that a lesson need not read again


class InspectionEditor(Editor):
    def __init__(self, draft: Draft, recipe: Recipe, shelf: Shelf) -> None:
        assert isinstance(draft.head, InspectionHead)
        self._draft, self._head, self._recipe, self._shelf = draft, draft.head, recipe, shelf
        self._memory = memory = Memory.decode(draft.notes[FEATURES])
        self._untaught = memory.untaught(draft.head.weights)
        self._normal = draft.head.classes[draft.head.normal or 0]
        self._read = LRUCache[str, tuple[Floats, Grid]](READ, lambda own: min(own[0].nbytes, READ))
        self._kept, self._lessons = dict[str, Kept](), dict[Entry, Floats]()
        stored = {entry.key: entry for entry in memory.entries}
        trained = {e.key: label for e, label in zip(memory.entries, memory.labels, strict=False)}
        self.first, self.origin = Plan(draft.pages, draft.renames, stored, trained), "inspection"

    def after(self, plan: Plan, edit: Edit) -> Plan:
        if not isinstance(edit, log.Defect):
            raise OptionError(
                "a model with a normal class can only be taught photos, and have its concepts "
                "named: for anything else, change its photos, and train it again"
            )
        if edit.label == self._normal:
            raise OptionError(f"a defect cannot be {self._normal}: choose its kind")
        entry, box = labelled(plan, edit.photo, edit.label, self._shelf), Box(*edit.photo.box)
        x, y = ((np.array([edit.x, edit.y]) - box[:2]) / box.size).clip(0, 1).tolist()
        return plan.with_entries(
            [entry._replace(marks=tuple(dict.fromkeys([*entry.marks, (x, y)])))]
        )

    def refitted(self, plan: Plan) -> Refit:
        memory, new = self._memory, plan.changed.keys() - plan.stored.keys()
        entries = [plan.entries[entry.key] for entry in memory.entries]
        entries += map(plan.changed.__getitem__, sorted(new))
        kept = Kept.joined([memory.kept, *self._kept_of(sorted(new))])
        lessons = {e.key: self._lesson(e, plan.stored.get(e.key)) for e in entries if e.taught}
        memory = replace(memory, entries=entries, kept=kept, lessons=lessons)
        fit = Inspected.of(taught(self._head, memory), memory)
        head = calibrate(fit.head, fit.validation(), fit.held_out(), self._recipe.doubt)[0]
        right = {}
        for number, entry in enumerate(entries):
            if entry.taught and not entry.left_out:
                cells = np.vstack([lessons[entry.key], kept.cells[number]])
                ruling = head.ruling(self._chances(head, cells), True, None)
                right[entry.key] = (ruling.outcome == "pass") == (entry.label == self._normal)
        return Refit(head, fit, right)

    def final(self, plan: Plan) -> tuple[bytes, Refit]:
        refit = self.refitted(plan)
        assert isinstance(refit.fit, Inspected)
        return refit.fit.memory.encode(), refit

    def chances(self, head: InspectionHead, keys: Sequence[str]) -> Floats:
        return np.array([self._chances(head, kept.cells[0]) for kept in self._kept_of(keys)])

    @cached_property
    def _engine(self) -> Engine:
        return self._draft.started()

    def _chances(self, head: InspectionHead, cells: Floats) -> Floats:
        match = head.match(cells.T[:, None].astype(np.float32), np.ones((1, len(cells)), bool))
        return head.calibration.probabilities(match.logits)

    def _cells(self, key: str) -> tuple[Floats, Grid]:
        if key not in self._read:
            item = self._shelf.need(key)
            Limits().check_tiles(self._engine.passes(item.photo.size, item.box))
            reading = read_object(self._engine, item)
            self._read[key] = unit(reading.features[:, reading.grid.counted].T), reading.grid
        return self._read[key]

    def _kept_of(self, keys: Sequence[str]) -> list[Kept]:
        for key in track([key for key in keys if key not in self._kept], "Reading the new photos"):
            self._kept[key] = Kept.of(self._untaught, self._cells(key)[0])
        return [self._kept[key] for key in keys]

    def _lesson(self, entry: Entry, stored: Entry | None) -> Floats:
        if stored and stored.taught and (stored.label, stored.marks) == (entry.label, entry.marks):
            return self._memory.lessons[entry.key]
        if entry not in self._lessons:
            read = *self._cells(entry.key), entry, entry.label == self._normal
            self._lessons[entry] = lesson_of(self._untaught, *read)
        return self._lessons[entry]
