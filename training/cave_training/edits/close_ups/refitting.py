"""Fit, calibrate and teach the model that a plan describes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
from cachetools import LRUCache

from cave.arrays import Floats
from cave.close_ups.finder import Finder
from cave.close_ups.head import CloseUpHead
from cave.graph.threads import one_blas_thread
from cave.head.calibration import Calibration
from cave_training.edits.close_ups.plan import CloseUpPlan
from cave_training.edits.editor import Refit
from cave_training.edits.shelf import Shelf
from cave_training.learners.entries import ALWAYS, NEVER, Entry
from cave_training.learners.evidence.fits import Fitter
from cave_training.learners.evidence.learner import EvidenceRecipe
from cave_training.learners.evidence.memory import Memory, identity
from cave_training.learners.evidence.reader import Reader, Table
from cave_training.learners.evidence.readout import vectors_of
from cave_training.learners.evidence.teaching import taught
from cave_training.packaging.calibration import calibrate

FINDERS = 2  # are kept ready, so that the last change of the finder is undone at once


class Features:
    """The features of a model's objects, and of any new ones, as one finder reads them."""

    def __init__(self, memory: Memory, finder: Finder, stale: frozenset[str] = frozenset()) -> None:
        self.memory, self.fitter, self._stale = memory, Fitter(memory, finder), stale
        self.entries = list(memory.entries)  # of the fitter's objects
        self.new: dict[str, Table] = {}
        self.vectors: dict[str, Floats] = {}  # of the new ones

    def entry(self, plan: CloseUpPlan, before: Entry) -> Entry:
        """Return an object's entry. One whose features are another finder's measures nothing."""
        entry = plan.entries.get(before.key, before._replace(label="", left_out=True))
        if before.key not in self._stale:
            return entry
        return entry._replace(left_out=True) if entry.fold == NEVER else entry._replace(fold=ALWAYS)


class Refitter:
    def __init__(
        self,
        memory: Memory,
        head: CloseUpHead,
        shelf: Shelf,
        reader: Reader,
        recipe: EvidenceRecipe,
    ) -> None:
        self._memory, self._shelf, self._reader, self._recipe = memory, shelf, reader, recipe
        self._stored = identity(head.finder)
        self._calibration: Calibration = head.calibration
        self._features = LRUCache[str, Features](FINDERS)

    def refitted(self, plan: CloseUpPlan) -> Refit:
        """Fit quickly, with what earlier plans have made ready."""
        features = self._ready(plan.finder)
        known = {entry.key for entry in features.entries}
        if new := [entry for key, entry in plan.changed.items() if key not in known]:
            features.fitter.extend(reduce(add, self._read(plan.finder, [e.key for e in new])))
            features.entries += new
        entries = [features.entry(plan, entry) for entry in features.entries]
        return self._fitted(features.fitter, plan, entries)

    def final(self, plan: CloseUpPlan) -> tuple[Memory, Refit]:
        """Fit afresh, in an order that does not depend on how the plan came about."""
        features = self._ready(plan.finder)
        memory, new = features.memory, sorted(plan.changed.keys() - plan.stored.keys())
        table = reduce(add, self._read(plan.finder, new), memory.table)
        entries = [
            features.entry(plan, e) for e in (*memory.entries, *map(plan.changed.__getitem__, new))
        ]
        trained = len(memory.labels)
        order = [
            *range(trained),
            *sorted(range(trained, len(entries)), key=lambda n: entries[n].key),
        ]
        entries, table = [entries[n] for n in order], table.only(np.array(order))
        memory = replace(memory, entries=entries, table=table, looks=plan.looks)
        return memory, self._fitted(Fitter(memory, plan.finder), plan, entries)

    def chances(self, head: CloseUpHead, keys: Sequence[str]) -> Floats:
        """Return the probabilities (n, classes) that a refitted head gives to some new photos."""
        known = self._ready(head.finder).vectors
        new = [key for key in keys if key not in known]
        for key, table in zip(new, self._read(head.finder, new), strict=True):
            known[key] = vectors_of(head.weights, table.features)[0]
        paid = head.scored(np.array([known[key] for key in keys]))[0]
        return head.calibration.probabilities(paid[:, : len(head.classes)].sum(axis=2))

    def _fitted(self, fitter: Fitter, plan: CloseUpPlan, entries: list[Entry]) -> Refit:
        fit = fitter.fit(plan.head(self._calibration), entries)
        folded = fit.validation(with_linear=False)
        with one_blas_thread:
            head, right = taught(
                fit, calibrate(fit.head, folded, fit.held_out(), self._recipe.doubt)[0]
            )
        return Refit(head, fit, {entries[number].key: own for number, own in right.items()})

    def _read(self, finder: Finder, keys: Sequence[str]) -> list[Table]:
        known = self._ready(finder).new
        if new := [key for key in keys if key not in known]:
            table = self._reader.table(
                finder, list(map(self._shelf.need, new)), stage="Reading the new photos"
            )
            known |= {key: table.only(np.array([number])) for number, key in enumerate(new)}
        return [known[key] for key in keys]

    def _ready(self, finder: Finder) -> Features:
        if (key := identity(finder)) not in self._features:
            same = key == self._stored
            self._features[key] = (
                Features(self._memory, finder) if same else self._read_again(finder)
            )
        return self._features[key]

    def _read_again(self, finder: Finder) -> Features:
        """Read the photos with another finder. One that is not at hand keeps its old features."""
        memory, count = self._memory, len(self._memory.entries)
        objects = [self._shelf.find(entry.key) for entry in memory.entries]
        table, order = memory.table.widened(len(finder.residual)), np.arange(count)
        trained = len(memory.labels)
        for numbers, views in (range(trained), memory.views), (range(trained, count), 1):
            if found := {n: item for n in numbers if (item := objects[n])}:
                order[list(found)] = len(table.summaries) + np.arange(len(found))
                table += self._reader.table(
                    finder, [*found.values()], views, self._recipe.views.flip
                )
        stale = (entry.key for entry, item in zip(memory.entries, objects, strict=True) if not item)
        return Features(replace(memory, table=table.only(order)), finder, frozenset(stale))
