"""Regress the classes in two stages: on the parts, and then on the whole object for what is left.

What is left is that of held-out fits, since a fitted row looks explained even by chance.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cave.arrays import Bools, Floats, Ints
from cave_training.learners.evidence.ridge import Ridge

PLAIN_RIDGE, MOST_GAIN = 1.0, 2.0
STRESSES = 0.85, 1.6  # on the early tokens. Shapes need the first, and textures the second.
TIE = 0.5  # how far the parts' readouts are drawn to a shared one
BEHIND = 1.09  # Classes share no parts if these leave so much more error than the whole alone.
MOST_TRIED = 2000  # rows, on which the settings are chosen


class Penalties(NamedTuple):
    """The ridges' penalties, for each view of an object."""

    parts: float
    whole: float


WITH_PARTS, WITHOUT_PARTS = Penalties(PLAIN_RIDGE, 6.0), Penalties(5.0, 0.6)


@dataclass(frozen=True)
class Rows:
    """Centred vectors `x` (n, slots, D) with their targets. A row of no weight is never fitted."""

    x: Floats
    targets: Floats
    weights: Floats
    folds: Ints
    views: float  # rows for each object

    def every(self, step: int) -> "Rows":
        some, views = np.s_[::step], max(self.views / step, 1)
        return Rows(self.x[some], self.targets[some], self.weights[some], self.folds[some], views)


class Stage:
    """A regression on some of the slots."""

    def __init__(self, rows: Rows, slots: Bools, stress: float = 1, tie: float = 0) -> None:
        self._rows, self._fitted, self._tie = rows, rows.weights > 0, tie
        self._scales = np.array([1, 1, stress], np.float32).repeat(rows.x.shape[2] // 3)
        self._ridge = Ridge(self._mixed(rows.x[:, slots]).reshape(len(rows.x), -1), rows.weights)

    def held_out(self, penalty: float = PLAIN_RIDGE) -> Floats:
        rows = self._rows
        return self._ridge.held_out(self._fitted, rows.targets, rows.folds, penalty * rows.views)

    def explained(self, penalty: float = PLAIN_RIDGE) -> tuple[float, Floats]:
        """Return the gain that undoes the penalty's shrinking, and what is then left over."""
        scores, targets = self.held_out(penalty), self._rows.targets
        weighted = scores * self._rows.weights[:, None]
        gain = np.clip(
            np.vdot(weighted, targets) / (np.vdot(weighted, scores) + 1e-9), 0, MOST_GAIN
        )
        return float(gain), targets - gain * scores

    def error(self) -> float:
        return float(self._rows.weights @ (self.explained()[1] ** 2).sum(axis=1))

    def readout(self, penalty: float) -> Floats:
        rows = self._rows
        weight, _ = self._ridge.fit(self._fitted, rows.targets, penalty * rows.views)
        return self._mixed(weight.T.reshape(weight.shape[1], -1, len(self._scales)))

    def _mixed(self, values: Floats) -> Floats:
        """Scale and tie `values` in place. It is symmetric, so it serves for a readout too."""
        values *= self._scales
        values += self._tie * values.mean(axis=1, keepdims=True)
        return values


def staged_readout(rows: Rows, last: Bools, outlined: bool) -> Floats:
    """Return the readout (outputs, slots, D). The slots marked as `last` take what is left."""
    readout = np.zeros((rows.targets.shape[1], *rows.x.shape[1:]), np.float32)
    some, first = rows.every(1 + len(rows.x) // MOST_TRIED), last if last.all() else ~last
    error, stress = min((Stage(some, first, each, TIE).error(), each) for each in STRESSES)
    penalties = WITHOUT_PARTS
    if not last.all():
        if outlined and error < BEHIND * Stage(some, last, stress).error():
            penalties = WITH_PARTS
        parts = Stage(rows, first, stress, TIE)
        gain, left = parts.explained(penalties.parts)
        readout[:, first], rows = gain * parts.readout(penalties.parts), replace(rows, targets=left)
        del parts
    readout[:, last] = Stage(rows, last, stress).readout(penalties.whole)
    return readout
