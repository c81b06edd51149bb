"""Fit the readout with and without each fold, and answer each object by a fit that left it out."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch

from cave.arrays import Ints, Weights
from cave.close_ups.finder import Finder
from cave.close_ups.head import CloseUpHead
from cave.graph.threads import one_blas_thread
from cave.progress import track
from cave_training.learners.base import Validation
from cave_training.learners.entries import ALWAYS, NEVER, UNUSED, Answered, Entry
from cave_training.learners.evidence.memory import Memory
from cave_training.learners.evidence.reader import Table
from cave_training.learners.evidence.readout import Regression
from cave_training.learners.folds import FOLDS, all_but
from cave_training.learners.linear import fit_linear, linear_by_fold

MOST_KEPT = 2500  # rows; with more, each fold's vectors are made anew, to bound the memory


@dataclass(frozen=True)
class Fit(Answered):
    """A head that was fitted on every object, and one without each fold."""

    head: CloseUpHead
    by_fold: list[CloseUpHead]
    regression: Regression  # of `head`
    table: Table
    views: float

    def validation(self, with_linear: bool = True) -> Validation:
        found, count = self._answers(self.folded), len(self.head.classes)
        way = "object" if self.head.finder.outlines else "whole"
        found = replace(found, settings={"folds": FOLDS, "views": self.views, "reading": way})
        if not with_linear:
            return found
        summaries = self.table.summaries[self.scored].astype(np.float32)
        linear = linear_by_fold(summaries, found.truth, self.folds[self.scored], count)
        return replace(found, baseline=linear)

    def linear(self, before: Weights | None = None) -> Weights | None:
        used = self.known & (self.folds != NEVER)
        summaries = self.table.summaries[used].astype(np.float32)
        return fit_linear(summaries, self.labels[used], len(self.head.classes))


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
        return Fit(head, list(entries), *answers, by_fold, last[0], self.table, self._memory.views)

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
