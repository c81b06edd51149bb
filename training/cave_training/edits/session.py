"""A model and its log of edits, from which the edited model follows."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cave.bundle.manifest import DECISIONS
from cave.errors import CaveError, OptionError
from cave.graph.threads import one_blas_thread
from cave_training.data.dataset import Object
from cave_training.edits import log
from cave_training.edits.close_ups.editor import CloseUpEditor
from cave_training.edits.copies import Copies
from cave_training.edits.editor import Editor, Refit
from cave_training.edits.inspection import InspectionEditor
from cave_training.edits.journal import Journal
from cave_training.edits.log import Edit, EditLog, Place, shots_of
from cave_training.edits.operations import after
from cave_training.edits.plan import Plan
from cave_training.edits.shelf import Shelf
from cave_training.learners.base import Learner
from cave_training.learners.entries import NEVER, Entry
from cave_training.learners.evidence.learner import Evidence
from cave_training.packaging.draft import Draft


class Step(NamedTuple):
    id: str
    edit: Edit
    plan: Plan  # after it
    fault: str | None = None  # why it has no effect for now. It is kept, since that may change.


class Session:
    def __init__(self, draft: Draft, learner: Learner[Any], copies: Sequence[Path]) -> None:
        """Open a draft that has its features. `copies` are the folders of its `Copies`."""
        self.draft, self.learner = draft, learner
        self.shelf = shelf = Shelf(Copies(draft.manifest.framing, copies))
        self.editor: Editor = (
            CloseUpEditor(draft, learner, shelf)
            if isinstance(learner, Evidence)
            else InspectionEditor(draft, learner.recipe, shelf)
        )
        self.earlier: tuple[Edit, ...] = ()  # the edits that made this model
        if DECISIONS in draft.notes:
            self.earlier = EditLog.decode(draft.notes[DECISIONS], Path(DECISIONS)).decisions
        for entry in self.editor.first.stored.values():
            shelf.know_entry(entry)
        self.start = self._remembering(self.editor.first)
        self.steps: list[Step] = []
        self.journal: Journal | None = None
        self._refit: tuple[Plan, Refit] | None = None

    @property
    def plan(self) -> Plan:
        return self.steps[-1].plan if self.steps else self.start

    @property
    def refit(self) -> Refit:
        return self._refitted(self.plan)

    def hold_out(self, objects: Iterable[Object]) -> None:
        """Add photos that calibrate the model and never fit it, or correct their labels.

        It is no edit, since the log could not hold the photos. It comes after all edits.
        """
        new, known = (Entry.of(item, NEVER) for item in objects), self.plan.entries
        plan = self.plan.with_entries(e for e in new if known.get(e.key, e).fold == NEVER)
        if self.steps:
            self.steps[-1] = self.steps[-1]._replace(plan=plan)
        else:
            self.start = plan

    def make(self, edit: Edit) -> None:
        """Make an edit, which is fitted only when that is needed."""
        if (plan := self._after(self.plan, edit)) is not self.plan:
            self.steps.append(Step(secrets.token_hex(8), edit, plan))

    def decide(self, edit: Edit) -> bool:
        """Make an edit, fit it, and put it in the journal. Tell whether it changed anything."""
        if (plan := self._after(self.plan, edit)) is self.plan:
            return False
        self._become([*self.steps, Step(secrets.token_hex(8), edit, plan)])
        return True

    def remove(self, step: str) -> Edit:
        """Take any one edit back. Those after it are made again."""
        if step not in (ids := [each.id for each in self.steps]):
            raise OptionError("that decision has already been taken back")
        kept, (removed, *later) = self.steps[: ids.index(step)], self.steps[ids.index(step) :]
        self._become(self._replayed(kept, [(each.id, each.edit) for each in later]))
        return removed.edit

    def replay(self, found: EditLog) -> None:
        """Make a log's edits, which may be another model's."""
        edits = [
            edit.model_copy(update={"model": edit.model or found.model})
            if isinstance(edit, log.Name | log.Switch) and found.model != self.editor.origin
            else edit
            for edit in found.decisions
        ]
        self.steps = self._replayed(self.steps, [(secrets.token_hex(8), edit) for edit in edits])

    def with_places(self, edit: Edit) -> Edit:
        """Add the places by which another model can find the part that an edit names."""
        if not isinstance(edit, log.Name | log.Switch):
            return edit
        spots = self.spots(edit.part, edit.only)
        return edit.model_copy(update={"seen": tuple(place for _, place in spots)})

    def spots(self, part: str, only: str | None = None) -> list[tuple[str, Place]]:
        return self.editor.spots(self.plan, self.refit, part, only)

    def log(self) -> EditLog:
        """Return every edit that made the model."""
        made = (step.edit for step in self.steps if not step.fault)
        return EditLog(model=self.editor.origin, decisions=(*self.earlier, *made)).portable()

    def _remembering(self, plan: Plan) -> Plan:
        """Add what the earlier edits decided and the model itself does not hold."""
        for edit in self.earlier:
            for shot in shots_of(edit):
                self.shelf.know(shot)
            if isinstance(edit, Place):
                plan = replace(plan, places=plan.places | {edit})
            elif isinstance(edit, log.Dismiss) or (
                isinstance(edit, log.Use) and self.shelf.know(edit.photo) not in plan.stored
            ):
                plan = after(plan, edit, self.shelf, self.editor)
        return plan

    @one_blas_thread
    def _after(self, plan: Plan, edit: Edit) -> Plan:
        if self.journal:
            self.journal.check()
        new = after(plan, edit, self.shelf, self.editor)
        for key in map(self.shelf.know, shots_of(edit) if new is not plan else ()):
            if key not in plan.stored or isinstance(edit, Place | log.Add):
                self.shelf.keep(key)
        return new

    def _replayed(self, steps: list[Step], edits: Sequence[tuple[str, Edit]]) -> list[Step]:
        steps, plan = list(steps), steps[-1].plan if steps else self.start
        foreign = [edit for _, edit in edits if getattr(edit, "model", None)]
        translate = self.editor.translator(plan, foreign)
        for step, edit in edits:
            try:
                own = edit
                if isinstance(edit, log.Name | log.Switch) and edit.model:
                    own = translate(edit, plan)
                steps.append(Step(step, own, plan := self._after(plan, own)))
            except CaveError as error:
                steps.append(Step(step, edit, plan, str(error)))
        return steps

    def _refitted(self, plan: Plan) -> Refit:
        if not (self._refit and self._refit[0].fits_like(plan)):
            self._refit = plan, self.editor.refitted(plan)
        return self._refit[1]

    def _become(self, steps: list[Step]) -> None:
        self._refitted(steps[-1].plan if steps else self.start)
        if self.journal:
            edits = tuple(step.edit for step in steps)
            self.journal.write(EditLog(model=self.editor.origin, decisions=edits))
        self.steps = steps
