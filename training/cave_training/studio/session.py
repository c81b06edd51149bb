"""A model, its data and the edits to them. Each edit is on disk before it takes effect."""

import copy
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cave import CaveError, Explanation, Model, OptionError
from cave.arrays import unit
from cave.bundle.manifest import DECISIONS
from cave.close_ups.engine import CloseUpEngine
from cave.close_ups.head import CloseUpHead
from cave.graph.threads import one_blas_thread
from cave.outputs.staging import check_writable, put_files
from cave.photos.box import Box
from cave.progress import say
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.edits import log
from cave_training.edits.log import Edit, EditLog, in_words
from cave_training.packaging.assembly import by_part
from cave_training.studio.plan import Plan
from cave_training.studio.pointing import Pointer
from cave_training.studio.refitting import Refit, refitted
from cave_training.studio.shelf import Shelf
from cave_training.studio.translating import Translator

OF_PHOTOS = log.Label, log.Exclude, log.Inbox, log.Dismiss  # No head stores these edits.
REFITTING = log.Off, log.Point, log.Avoid, log.Label, log.Exclude


class Session:
    @one_blas_thread
    def __init__(self, model: Model, data: Source, work: Path | None) -> None:
        self.model, self.data, bundle = model, data, model.bundle
        self.shelf = Shelf(bundle, read_dataset(data), work)
        assert isinstance(model.engine, CloseUpEngine)
        self.pointer = Pointer(self.shelf, model.engine)
        self.journal: Path | None = None
        head, pages = by_part(bundle), [page.as_trained for page in bundle.atlas]
        assert isinstance(head, CloseUpHead)
        self.steps: list[Edit] = []
        self._plans = [Plan(head, pages, bundle.atlas.renames)]
        self.earlier: tuple[Edit, ...] = ()  # the edits that made this model
        if DECISIONS in bundle.manifest.files:
            self.earlier = EditLog.read(bundle.folder / DECISIONS).decisions
            self._replay([each for each in self.earlier if isinstance(each, OF_PHOTOS)])
            self.steps, self._plans = [], [self.plan]
        self.refit = self.first = refitted(self.shelf, self.plan)
        self.before: Refit | None = None  # the fit before the last change
        self.undone: Edit | None = None  # the edit that was undone, if the last change was an undo
        self._writing, self._stale = threading.Lock(), False

    @property
    def plan(self) -> Plan:
        return self._plans[-1]

    def keep_in(self, journal: Path) -> None:
        """Resume from the edits in the journal, and add each new one to it."""
        check_writable(journal)
        if journal.exists():
            self.replay(found := EditLog.read(journal))
            if len(self.steps) < len(found.decisions):
                raise OptionError(
                    f"not all of {journal} still holds, as said above: put back what is missing, "
                    "delete those lines, or move the file to start afresh"
                )
            say(f"Going on from the {len(self.steps)} decisions in {journal}.")
        self.journal = journal

    @one_blas_thread
    def replay(self, found: EditLog) -> None:
        self._replay(found.decisions, translate=found.model != self.model.version)
        self.refit = refitted(self.shelf, self.plan)

    @one_blas_thread
    def decide(self, edit: Edit) -> None:
        with self._writing:
            plan = self.plan.after(edit, self.pointer)
            self._become([*self.steps, edit], [*self._plans, plan], edit)

    def note(self, edit: log.Label | log.Exclude) -> None:
        """Record an edit of a new photo at once, even during a fit. `settle` then fits it."""
        with self._writing:
            if self.shelf.number_of(edit.photo) not in self.plan.inbox:
                raise OptionError("that is not one of the new photos")
            self._keep([*self.steps, edit], [*self._plans, self.plan.after(edit, self.pointer)])
            self._stale, self.undone = True, None

    @one_blas_thread
    def settle(self) -> None:
        with self._writing:
            plan, stale, self._stale = self.plan, self._stale, False
        if stale:
            self.before, self.refit = self.refit, refitted(self.shelf, plan)

    @one_blas_thread
    def undo(self) -> None:
        with self._writing:
            if not self.steps:
                raise OptionError("there is nothing to undo")
            self._become(self.steps[:-1], self._plans[:-1], last := self.steps[-1])
            self.undone = last

    def avoided(self, number: int) -> list[Box]:
        """Return the places in a photo that the model does not look at."""
        if (vectors := self.refit.head.finder.weights.get("avoided")) is None:
            return []
        reading = self.pointer.read(number)
        likeness = (unit(reading.features.transpose(1, 2, 0)) @ vectors.T).max(axis=2)
        return reading.grid.runs((likeness >= 1) & reading.grid.counted)

    def explain(self, number: int) -> Explanation:
        """Explain an object. A training one uses the fit that left it out, as its score did."""
        head, shelf = self.refit.head, self.shelf
        if number < shelf.trained:
            head = self.refit.by_fold[shelf.folds[number]]
        model, item = copy.copy(self.model), shelf.objects[number]
        model.engine, model.bundle = replace(model.engine, head=head), copy.copy(model.bundle)
        model.bundle.atlas = copy.copy(model.bundle.atlas)
        model.bundle.atlas[:] = map(self.plan.renames.applied, self.plan.pages)
        model.most_listed = head.most_listed
        box = None if item.box == item.photo.whole else item.box
        return model.explain(item.photo.path, box=box, concepts=head.most_concepts)

    def _replay(self, decisions: Sequence[Edit], translate: bool = False) -> None:
        translator = Translator(self.pointer, decisions) if translate else None
        for edit in decisions:
            try:
                own = translator.translated(edit, self.plan) if translator else edit
                self._plans.append(self.plan.after(own, self.pointer))
                self.steps.append(own)
            except CaveError as error:
                say(f"Left out, since {error}: {in_words(edit)}")

    def _become(self, steps: list[Edit], plans: list[Plan], change: Edit) -> None:
        refits = isinstance(change, (*REFITTING, log.Inbox))
        refit = refitted(self.shelf, plans[-1]) if refits else self.refit
        self._keep(steps, plans)
        self.before = self.refit if isinstance(change, REFITTING) else None
        self.refit, self.undone = refit, None

    def _keep(self, steps: list[Edit], plans: list[Plan]) -> None:
        if self.journal:
            kept = EditLog(model=self.model.version, decisions=tuple(steps))
            put_files({self.journal: kept.encode()})
        self.steps, self._plans = steps, plans
