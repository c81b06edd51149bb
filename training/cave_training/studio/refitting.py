"""Solve the readout again for a plan, and answer each photo from a fit that left out its fold."""

from dataclasses import dataclass, replace

import numpy as np

from cave.arrays import Bools, Floats, Ints, Weights
from cave.errors import OptionError, quoted
from cave.head.gated import GatedHead
from cave_training.learners.evidence.folds import FOLDS, all_but
from cave_training.learners.evidence.readout import Moments
from cave_training.learners.evidence.teaching import Lesson, taught
from cave_training.studio.plan import Plan
from cave_training.studio.pointing import Pointer
from cave_training.studio.segments import Gated, gated, logits_of

UNUSED = -1


@dataclass(frozen=True)
class Refit:
    head: GatedHead
    by_fold: list[Weights]
    seen: Gated
    labels: Ints  # for each of the shelf's objects: a class, one more for outliers, or UNUSED
    logits: Floats
    scored: Bools  # the training objects that have a class

    @property
    def right(self) -> Bools:
        return self.scored & (self.logits.argmax(axis=1) == self.labels) & self.logits.any(axis=1)


class Refitter:
    def __init__(self, pointer: Pointer) -> None:
        self._pointer, self._shelf = pointer, pointer.shelf
        self._concepts, self._lessons = b"", dict[int, Lesson]()

    def fit(self, plan: Plan) -> Refit:
        shelf, head, labels = self._shelf, plan.head, self._labels(plan)
        seen, classes = gated(head, shelf.views), len(head.classes)
        folds = np.append(shelf.folds, np.full(len(labels) - shelf.trained, FOLDS))
        counts = np.bincount(labels[labels >= 0], minlength=classes)[:classes]
        if not counts.all():
            raise OptionError(f"that would leave {quoted(head.classes[counts.argmin()])} no photo")

        def solved(fitted: Bools) -> Weights:
            rows = (fitted & (labels != UNUSED))[shelf.owners]
            found = Moments.of(
                seen.pooled[rows], labels[shelf.owners[rows]], len(head.weights["bias"])
            )
            # Outliers whose photos are not here keep their stored mean.
            gone = (np.arange(len(found.means)) >= classes) & ~found.means.any(axis=1)
            old = head.weights["means"] * gone[:, None]
            found = replace(found, means=found.means + old, scatter=found.scatter + old.T @ old)
            return head.weights | found.solved(head.weights["penalties"])

        by_fold = [solved(all_but(folds, fold)) for fold in range(FOLDS)]
        head = replace(head, weights=solved(labels != UNUSED), conformal=None)
        if lessons := [n for n in plan.labels if labels[n] != UNUSED]:
            own = [self._lesson(head, n)._replace(label=labels[n]) for n in lessons]
            head = taught(head, own, int(np.median(counts)))
        logits, plain = np.zeros((len(labels), classes)), shelf.plain
        for fold, weights in enumerate([*by_fold, head.weights]):
            logits[folds == fold] = logits_of(weights, shelf.views, seen, plain[folds == fold])
        scored = (folds < FOLDS) & (labels != UNUSED) & (labels < classes)
        return Refit(head, by_fold, seen, labels, logits, scored)

    def _labels(self, plan: Plan) -> Ints:
        shelf, numbers = self._shelf, {name: n for n, name in enumerate(plan.head.classes)}
        if len(plan.head.weights["bias"]) > len(numbers):
            numbers[""] = len(numbers)
        labels = np.full(len(shelf.objects), UNUSED)
        labels[: shelf.trained] = [
            numbers.get(o.label, UNUSED) for o in shelf.objects[: shelf.trained]
        ]
        labels[list(plan.labels)] = [numbers[name] for name in plan.labels.values()]
        labels[[*plan.excluded, *range(shelf.trained, shelf.given)]] = UNUSED
        return labels

    def _lesson(self, head: GatedHead, number: int) -> Lesson:
        """Return an object's lesson from its own cells, which its segments only approximate."""
        if (concepts := head.vectors.tobytes()) != self._concepts:
            self._concepts, self._lessons = concepts, {}
        if number not in self._lessons:
            reading = self._pointer.read(number)
            match = head.match(reading.features, reading.grid.counted)
            self._lessons[number] = Lesson.of(reading.features, match, 0)
        return self._lessons[number]
