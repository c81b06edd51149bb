"""Fit the readout with and without each fold, and answer each object by a fit that left it out."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from cave.arrays import Bools, Floats, Ints, Weights
from cave.close_ups.finder import Finder
from cave.close_ups.head import CloseUpHead
from cave.graph.threads import one_blas_thread
from cave.progress import track
from cave_training.data.dataset import HELD_OUT
from cave_training.learners.base import Validation
from cave_training.learners.evidence.memory import ALWAYS, NEVER, Entry, Memory
from cave_training.learners.evidence.reader import Table
from cave_training.learners.evidence.readout import Regression
from cave_training.learners.folds import FOLDS, all_but
from cave_training.learners.linear import fit_linear, linear_by_fold

MOST_KEPT = 2500  # rows; with more, each fold's vectors are made anew, to bound the memory
UNUSED = -1


@dataclass(frozen=True)
class Fit:
    """A head that was fitted on every object, and one without each fold."""

    head: CloseUpHead
    by_fold: list[CloseUpHead]
    regression: Regression  # of `head`
    entries: list[Entry]
    table: Table
    labels: Ints  # for each object: a class, one more for no class, or UNUSED if it is left out
    folds: Ints
    contributions: Floats  # objects, classes, slots
    recognition: Floats

    @cached_property
    def logits(self) -> Floats:
        return self.contributions.sum(axis=2, dtype=float)

    @property
    def known(self) -> Bools:
        return (self.labels != UNUSED) & (self.labels < len(self.head.classes))

    @property
    def folded(self) -> Bools:
        return (self.folds != ALWAYS) & (self.folds != NEVER)

    @property
    def scored(self) -> Bools:
        """Mark the objects that cross-validation measures."""
        return self.known & self.folded

    @property
    def right(self) -> Bools:
        return self.scored & (self.logits.argmax(axis=1) == self.labels) & self.logits.any(axis=1)

    def validation(self, views: float, with_linear: bool = True) -> Validation:
        """Return the folds' answers. A linear classifier's take far longer than the rest."""
        found, count = self._answers(self.folded), len(self.head.classes)
        way = "object" if self.head.finder.outlines else "whole"
        found = replace(found, settings={"folds": FOLDS, "views": views, "reading": way})
        if not with_linear:
            return found
        summaries = self.table.summaries[self.scored].astype(np.float32)
        linear = linear_by_fold(summaries, found.truth, self.folds[self.scored], count)
        return replace(found, baseline=linear)

    def held_out(self) -> Validation | None:
        never = self.folds == NEVER
        return replace(self._answers(never), source=HELD_OUT) if self.known[never].any() else None

    def linear(self) -> Weights | None:
        used = self.known & (self.folds != NEVER)
        summaries = self.table.summaries[used].astype(np.float32)
        return fit_linear(summaries, self.labels[used], len(self.head.classes))

    def _answers(self, objects: Bools) -> Validation:
        own, count = objects & self.known, len(self.head.classes)
        truth, groups = self.labels[own], np.array([entry.group for entry in self.entries])[own]
        return Validation(
            truth,
            self.logits[own],
            self.recognition[own],
            self.recognition[objects & (self.labels == count)],
            np.full(len(truth), UNUSED),
            [len(np.unique(groups[truth == label])) for label in range(count)],
            {},
            np.unique(groups, return_inverse=True)[1],
        )


class Fitter:
    """It fits heads of one finder to a memory's features, and to any that are added."""

    def __init__(self, memory: Memory, finder: Finder) -> None:
        self.table, self._memory, self._finder = memory.table, memory, finder
        self._regressions: dict[int, Regression] = {}
        self._few = len(self.table.owners) <= MOST_KEPT

    def extend(self, table: Table) -> None:
        self.table += table
        for regression in self._regressions.values():
            regression.extend(table)

    def fit(self, head: CloseUpHead, entries: Sequence[Entry]) -> Fit:
        """Fit the head's weights, given an entry for each of the table's objects."""
        count, numbers = len(head.classes), {name: n for n, name in enumerate([*head.classes, ""])}
        labels = np.array([UNUSED if e.left_out else numbers[e.label] for e in entries])
        folds, live = np.array([entry.fold for entry in entries]), head.live
        fitted = np.where(folds == NEVER, UNUSED, labels)
        if (fitted == count).any():  # Photos of no class are learnt as one more class.
            live = np.vstack([live, live.any(axis=0)])
        contributions = np.zeros((len(entries), *head.live.shape), np.float32)
        recognition, last = np.zeros(len(entries)), list[Regression]()

        def without(fold: int) -> CloseUpHead:
            regression = self._regression(fold)
            weights = regression.fit(_outside(fitted, folds, fold), folds, live)
            own = replace(head, weights=weights | {"means": weights["means"][:count]})
            if (asked := np.isin(folds, [ALWAYS, NEVER] if fold == ALWAYS else fold)).any():
                paid, _, recognition[asked] = own.scored(regression.vectors(asked))
                contributions[asked] = paid[:, :count]
            last.extend([regression] * (fold == ALWAYS))
            return own

        if self._few:
            with one_blas_thread, ThreadPoolExecutor(torch.get_num_threads()) as pool:
                *by_fold, head = pool.map(without, range(FOLDS + 1))
        else:
            *by_fold, head = map(without, track(range(FOLDS + 1), "Fitting the readout"))
        answers = labels, folds, contributions, recognition
        return Fit(head, by_fold, last[0], list(entries), self.table, *answers)

    def _regression(self, fold: int) -> Regression:
        if fold in self._regressions:
            return self._regressions[fold]
        memory, more = self._memory, (0, len(self.table.summaries) - len(self._memory.labels))
        labels = np.pad(_outside(memory.labels, memory.folds, fold), more, constant_values=UNUSED)
        regression = Regression(self.table, labels, np.pad(memory.folds, more), self._finder)
        if self._few:
            self._regressions[fold] = regression
        return regression


def _outside(labels: Ints, folds: Ints, fold: int) -> Ints:
    """Leave a fold's objects out, unless it has them all."""
    own, used = labels.copy(), labels != UNUSED
    if fold != ALWAYS:
        own[used] = np.where(all_but(folds[used], fold), labels[used], UNUSED)
    return own
