"""Regress the classes in two stages: on the parts, and then on the whole object for what is left.

What is left is that of held-out fits, since a fitted row looks explained even by chance.
"""

from typing import NamedTuple

import numpy as np

from cave.arrays import Bools, Floats, Ints
from cave_training.learners.evidence.ridge import Ridge

PLAIN_RIDGE, MOST_GAIN = 1.0, 2.0
SHAPES, TEXTURES = 0.85, 1.6  # the weights of the early tokens that suit those
TIE = 0.5  # how far the parts' readouts are drawn to a shared one
BEHIND = 1.09  # Classes share no parts if these leave so much more error than the whole alone.
MOST_TRIED = 2000  # rows, on which the settings are chosen


class Settings(NamedTuple):
    stress: float  # on the early tokens
    parts: float  # the penalty of the first stage
    whole: float  # and of the second
    tie: float = TIE


WITH_PARTS, WITHOUT_PARTS = (PLAIN_RIDGE, 6.0), (5.0, 0.6)  # penalties
TILES = 0.6, 6.0, 4.0  # A thing may lie in any tile, so they nearly share one readout.


class Task(NamedTuple):
    """What to fit to some rows. A row of no weight is never fitted."""

    targets: Floats
    weights: Floats
    folds: Ints
    views: float  # rows for each object, by which a penalty grows

    def every(self, step: int) -> "Task":
        some, views = np.s_[::step], max(self.views / step, 1)
        return Task(self.targets[some], self.weights[some], self.folds[some], views)


class Stage:
    """A regression on some of the slots of centred vectors `x` (n, slots, D)."""

    def __init__(self, x: Floats, slots: Bools, stress: float = 1, tie: float = 0) -> None:
        self._slots, self._tie = slots, tie
        self._scales = np.array([1, 1, stress], np.float32).repeat(x.shape[2] // 3)
        self._ridge = Ridge(self._inputs(x))

    def extend(self, x: Floats) -> None:
        self._ridge.extend(self._inputs(x))

    def readout(self, task: Task, penalty: float) -> Floats:
        """Return the readout (outputs, slots, D), which is zero for the other slots."""
        found = self._ridge.solve(task.weights, task.targets, penalty * task.views)
        return self._readout(found.weight)

    def held_out(self, task: Task) -> Floats:
        penalty = PLAIN_RIDGE * task.views
        return self._ridge.solve(task.weights, task.targets, penalty, task.folds).held_out

    def explained(self, task: Task, penalty: float = PLAIN_RIDGE) -> tuple[Floats, Floats]:
        """Return the readout, with the penalty's shrinking undone, and what it leaves over."""
        targets, weights, folds, views = task
        weight, scores = self._ridge.solve(weights, targets, penalty * views, folds)
        weighted = scores * weights[:, None]
        gain = np.vdot(weighted, targets) / (np.vdot(weighted, scores) + 1e-9)
        gain = float(np.clip(gain, 0, MOST_GAIN))
        return gain * self._readout(weight), targets - gain * scores

    def error(self, task: Task) -> float:
        return float(task.weights @ (self.explained(task)[1] ** 2).sum(axis=1))

    def _inputs(self, x: Floats) -> Floats:
        return self._mixed(np.compress(self._slots, x, axis=1)).reshape(len(x), -1)

    def _readout(self, weight: Floats) -> Floats:
        outputs, width = weight.shape[1], len(self._scales)
        readout = np.zeros((outputs, len(self._slots), width), np.float32)
        readout[:, self._slots] = self._mixed(weight.T.reshape(outputs, -1, width))
        return readout

    def _mixed(self, values: Floats) -> Floats:
        """Scale and tie `values` in place. It is symmetric, so it serves for a readout too."""
        values *= self._scales
        values += self._tie * values.mean(axis=1, keepdims=True)
        return values


def choose_settings(x: Floats, task: Task, last: Bools, outlined: bool) -> Settings:
    """Choose by held-out error. The slots marked as `last` take what the others leave."""
    step, first = 1 + len(x) // MOST_TRIED, last if last.all() else ~last
    x, task = x[::step], task.every(step)
    error, stress = min((Stage(x, first, s, TIE).error(task), s) for s in (SHAPES, TEXTURES))
    if not (outlined or last.all()):
        return Settings(stress, *TILES)
    if last.all() or stress == TEXTURES:
        return Settings(stress, *WITHOUT_PARTS)
    shared = error < BEHIND * Stage(x, last, stress).error(task)
    return Settings(stress, *(WITH_PARTS if shared else WITHOUT_PARTS))
