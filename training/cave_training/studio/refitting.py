"""Fit the readout again for a plan, and answer each photo from a fit that left out its fold."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cave.arrays import Bools, Floats, Ints, Weights
from cave.close_ups.head import CloseUpHead
from cave.errors import OptionError, quoted
from cave_training.learners.evidence.fitting import Fits
from cave_training.learners.evidence.reader import Table
from cave_training.learners.evidence.teaching import taught
from cave_training.learners.folds import FOLDS
from cave_training.studio.plan import Plan
from cave_training.studio.shelf import Shelf

UNUSED = -1


@dataclass(frozen=True)
class Refit:
    head: CloseUpHead
    by_fold: list[CloseUpHead]
    table: Table
    labels: Ints  # for each of the shelf's objects: a class, one more for outliers, or UNUSED
    contributions: Floats  # objects, classes, slots
    scored: Bools  # the training objects that have a class

    @cached_property
    def logits(self) -> Floats:
        return self.contributions.sum(axis=2, dtype=float)

    @property
    def right(self) -> Bools:
        return self.scored & (self.logits.argmax(axis=1) == self.labels) & self.logits.any(axis=1)


def refitted(shelf: Shelf, plan: Plan) -> Refit:
    labels, classes = _labels(shelf, plan), plan.head.classes
    counts = np.bincount(labels[labels >= 0], minlength=len(classes))[: len(classes)]
    if not counts.all():
        raise OptionError(f"that would leave {quoted(classes[counts.argmin()])} no photo")
    table = shelf.table(plan.head.finder)
    folds = np.append(shelf.folds, np.full(len(labels) - shelf.trained, FOLDS))
    fits = Fits.of(replace(plan.head, conformal=None), table, labels, folds)
    head = replace(fits.head, weights=_with_absent(fits.head.weights, plan.head.weights))
    if lessons := [n for n in plan.labels if labels[n] != UNUSED]:
        head = taught(head, table.features[table.plain[lessons]], labels[lessons])
    contributions, _ = fits._replace(head=head).answers(table, folds)
    scored = (folds < FOLDS) & (labels != UNUSED) & (labels < len(classes))
    return Refit(head, fits.by_fold, table, labels, contributions, scored)


def _labels(shelf: Shelf, plan: Plan) -> Ints:
    numbers = {name: n for n, name in enumerate([*plan.head.classes, ""])}
    labels = np.full(len(shelf.objects), UNUSED)
    labels[: shelf.trained] = [numbers[item.label] for item in shelf.objects[: shelf.trained]]
    labels[list(plan.labels)] = [numbers[name] for name in plan.labels.values()]
    labels[[*plan.excluded, *range(shelf.trained, shelf.given)]] = UNUSED
    return labels


def _with_absent(weights: Weights, stored: Weights) -> Weights:
    """Keep the stored rows of outliers and dropped classes, whose photos are not here."""
    (count, slots), found = weights["bias"].shape, dict(weights)
    for name in "readout", "bias", "means":
        rows = np.zeros((len(stored[name][count:]), slots, *stored[name].shape[2:]), np.float32)
        rows[:, : stored[name].shape[1]] = stored[name][count:]
        found[name] = np.concatenate([weights[name], rows])
    return found
