"""The parts of a session that are particular to close-ups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cave.arrays import Floats
from cave.bundle.manifest import FEATURES
from cave.close_ups.head import CloseUpHead
from cave.errors import OptionError, quoted
from cave.geometry.camera import Pose
from cave.head.base import Head
from cave.photos.framing import Frame
from cave_training.data.dataset import ELEVATION, Object
from cave_training.edits.close_ups.operations import after
from cave_training.edits.close_ups.plan import CloseUpPlan
from cave_training.edits.close_ups.pointing import Pointer
from cave_training.edits.close_ups.refitting import Refitter
from cave_training.edits.close_ups.translating import Translator
from cave_training.edits.editor import Editor, Refit, Translate
from cave_training.edits.log import Edit, Place, Turn
from cave_training.edits.shelf import Shelf
from cave_training.learners.evidence.fits import Fit
from cave_training.learners.evidence.learner import Evidence
from cave_training.learners.evidence.memory import Memory
from cave_training.learners.folds import FOLDS
from cave_training.packaging.draft import Draft

SPOTS = 8  # places that show a part


class CloseUpEditor(Editor):
    def __init__(self, draft: Draft, learner: Evidence, shelf: Shelf) -> None:
        head = draft.head
        assert isinstance(head, CloseUpHead)
        memory, self._shelf = Memory.decode(draft.notes[FEATURES]), shelf
        self.recall = self._reader = learner.reader(draft.network)
        self._pointer = Pointer(shelf, self._reader, memory)
        self._refitter = Refitter(memory, head, shelf, self._reader, learner.recipe)
        names, pairs = [*memory.classes, ""], zip(memory.entries, memory.labels, strict=False)
        stored = {entry.key: entry for entry in memory.entries}
        trained = {entry.key: names[label] for entry, label in pairs}
        self.first = CloseUpPlan(
            draft.pages, draft.renames, stored, trained, finder=head.finder, looks=memory.looks
        )
        self.origin = memory.origin

    def after(self, plan: CloseUpPlan, edit: Edit) -> CloseUpPlan:
        if isinstance(edit, Turn):
            if not (entry := plan.entries.get(self._shelf.know(edit.photo))):
                raise OptionError(f"the model has not learnt from {quoted(edit.photo.name, 300)}")
            return plan.with_entries([entry.facing(Pose(edit.azimuth, ELEVATION))])
        return after(plan, edit, self._pointer)

    def refitted(self, plan: CloseUpPlan) -> Refit:
        return self._refitter.refitted(plan)

    def final(self, plan: CloseUpPlan) -> tuple[bytes, Refit]:
        memory, refit = self._refitter.final(plan)
        return memory.encode(), refit

    def chances(self, head: CloseUpHead, keys: Sequence[str]) -> Floats:
        return self._refitter.chances(head, keys)

    def translator(self, plan: CloseUpPlan, foreign: Sequence[Edit]) -> Translate:
        return Translator(self._pointer, plan.finder, foreign).translated

    def spots(
        self, plan: CloseUpPlan, refit: Refit, part: str, only: str | None
    ) -> list[tuple[str, Place]]:
        """Return the best places from each class in turn."""
        (_, slot), *_ = concepts = plan.concepts(part, only)
        fit = refit.fit
        assert isinstance(fit, Fit)
        rows = np.flatnonzero(np.isin(fit.labels, [label for label, _ in concepts]))
        rows = rows[fit.table.features[fit.table.plain[rows], slot, 0].any(axis=1)]
        paid = fit.contributions[rows, fit.labels[rows], slot]
        rows = rows[np.argsort(-paid, kind="stable")[: 30 * SPOTS]]
        turns = np.tril(fit.labels[rows, None] == fit.labels[rows]).sum(axis=1)
        keys = {fit.entries[n].key: n for n in rows[np.argsort(turns, kind="stable")[:SPOTS]]}
        return [
            (key, self._shelf.place(key, fit.table.middles[n, slot])) for key, n in keys.items()
        ]

    def head_for(self, refit: Refit, key: str) -> Head:
        """Return the fit that left the object out, unless it is new or was taught."""
        assert isinstance(refit.fit, Fit)
        entry = next((each for each in refit.fit.entries if each.key == key), None)
        if not entry or entry.fold not in range(FOLDS) or entry.taught:
            return refit.head
        return replace(refit.fit.by_fold[entry.fold], calibration=refit.head.calibration)

    def read_pixels(self, plan: CloseUpPlan, item: Object) -> tuple[Frame, Floats]:
        frame, _, found = self._reader.find(plan.finder, item)
        return frame, found.outline if found.marking is None else found.outline + found.marking
