"""Fit the readout. All of it comes from the given objects, so a fold left out shapes nothing."""

import numpy as np
from cachetools import LRUCache

from cave.arrays import Bools, Floats, Ints, Weights, unit
from cave.close_ups.finder import WHOLE, Finder
from cave.close_ups.head import described
from cave_training.learners.evidence.reader import Table
from cave_training.learners.evidence.stages import Stage, Task, choose_settings
from cave_training.learners.evidence.views import Change

SCALE = 0.25  # A slot may then pay several times its usual share before it is capped.
COVERED_WEIGHT = 0.3  # of another view's
STAND_IN_RIDGE = 2.0
WHITENING = 0.15, 0.15, 0.5  # The early tokens get more, since their main directions are light.
FLOOR, MOST_WHITENED = 0.05, 1000  # of the mean variance; and objects
NOISE = 0.02  # of the mean feature's square: what varies less may be int8's rounding
MOST_TURNED = 1 / 3  # A change that turns more of a class into one other is not for that class.
PROBE_FOLDS = 10  # of the fit that tries each change
FIRM = 0.6  # of the usual score: the least with which a view counts as turned
AT_ONCE = 256  # rows
KEPT_VALUES = 20_000_000  # The stages that are kept for the next fit hold this many in all.


class Regression:
    """A table's rows, made ready so that other labels or slots are fitted quickly.

    The whitening, the settings and the usable views come from the `labels` of training. There,
    as in each fit, an object whose label is negative is left out.
    """

    def __init__(self, table: Table, labels: Ints, folds: Ints, finder: Finder) -> None:
        self.finder, self._owners, self._changes = finder, table.owners, table.changes
        self._stages = LRUCache[tuple[bytes, float], tuple[Stage, int]](
            KEPT_VALUES, lambda kept: kept[1]
        )
        self._usable, trained = np.ones(len(table.owners), bool), table.plain[labels >= 0]
        self._views = float((labels[table.owners] >= 0).sum() / len(trained))
        alone = len(np.unique(labels[labels >= 0])) < 2
        some = table.features[trained[:: 1 + len(trained) // MOST_WHITENED]]
        self._whitening = _whitening(some.astype(np.float32), centred=not alone)

        self._x, count = vectors_of(self._whitening, table.features), labels.max() + 1
        self._present = np.asarray(self._x.any(axis=2))
        task = self.task(labels, folds, count)
        self._origin = self._mean(task.weights) * (not alone)
        self._x -= self._origin
        self._x *= self._present[..., None]

        self.unfit: set[tuple[int, Change]] = set()  # classes, each with a change that harms it
        plain, last = self._changes == Change.PLAIN, finder.residual
        if not (alone or plain.all()):
            stage = Stage(self._x, last if last.all() else ~last)
            # Turned copies share a fold even across classes, which would leave too few arrows.
            probe = task._replace(weights=task.weights * plain, folds=self._owners % PROBE_FOLDS)
            scores = stage.held_out(probe)
            used = (own := labels[self._owners]) >= 0
            self.unfit = _unfit(scores[used], own[used], self._changes[used], self._owners[used])
            for label, change in self.unfit:
                self._usable[(own == label) & (self._changes == change)] = False
        task = self.task(labels, folds, count)
        self._settings = choose_settings(self._x, task, last, finder.outlines)

    def extend(self, table: Table) -> None:
        """Add more objects, after those that it has."""
        x = vectors_of(self._whitening, table.features)
        present = np.asarray(x.any(axis=2))
        x = (x - self._origin) * present[..., None]
        self._x, self._present = np.vstack([self._x, x]), np.vstack([self._present, present])
        self._owners = np.append(self._owners, table.owners + self._owners[-1] + 1)
        self._changes = np.append(self._changes, table.changes)
        self._usable = np.append(self._usable, np.ones(len(x), bool))
        for stage, _ in self._stages.values():
            stage.extend(x)

    @property
    def plain(self) -> Ints:
        return np.flatnonzero(self._changes == Change.PLAIN)

    def vectors(self, objects: Ints | Bools) -> Floats:
        """Return the vectors of some objects' plain views."""
        rows = self.plain[objects]
        return self._x[rows] + self._origin * self._present[rows, :, None]

    def task(self, labels: Ints, folds: Ints, count: int) -> Task:
        """Give each of `count` classes the same weight."""
        members = labels[self._owners, None] == np.arange(count)
        weights = members @ (1 / np.maximum(members.sum(axis=0), 1))
        weights *= np.where(self._changes == Change.COVERED, COVERED_WEIGHT, 1)
        weights *= np.count_nonzero(weights) / weights.sum()
        targets = members - weights @ members / weights.sum()
        return Task(targets, weights * self._usable, folds[self._owners], self._views)

    def fit(self, labels: Ints, folds: Ints, live: Bools) -> Weights:
        """Fit a row of the readout for each row of `live`, which marks the slots it may use."""
        task, plain = self.task(labels, folds, len(live)), self._changes == Change.PLAIN
        members = (labels[self._owners] == np.arange(len(live))[:, None]) * plain.astype("f")
        sums = (
            np.tensordot(members, self._x, 1) + (members @ self._present)[..., None] * self._origin
        )
        means = sums / np.maximum(members.sum(axis=1), 1)[:, None, None]
        usual, readout = self._origin + self._mean(task.weights), np.zeros_like(means)
        stand_in = readout[:, WHOLE].copy()
        if len(np.unique(labels[labels >= 0])) < 2:  # With no rival, it scores likeness.
            usual, readout = 0 * usual, means / means.shape[1]
        else:
            for slots in np.unique(live, axis=0):
                own = (live == slots).all(axis=1)
                readout[own] = self._staged(task._replace(targets=task.targets[:, own]), slots)
            if self.finder.outlines:
                stand_in = self._stand_in(task)
        directions = unit(means.reshape(len(means), -1)).reshape(means.shape)
        weights = {"usual": usual, "means": directions, "stand_in": SCALE * stand_in}
        return with_readout(self._whitening | weights, SCALE * readout)

    def stage(self, slots: Bools, tie: float = 0) -> Stage:
        if (key := (slots.tobytes(), tie)) in self._stages:
            return self._stages[key][0]
        stage, size = (
            Stage(self._x, slots, self._settings.stress, tie),
            self._x[:, 0].size * slots.sum(),
        )
        if size <= KEPT_VALUES:
            self._stages[key] = stage, size
        return stage

    def _staged(self, task: Task, live: Bools) -> Floats:
        first, last = live & ~self.finder.residual, live & self.finder.residual
        readout = np.zeros((task.targets.shape[1], *self._x.shape[1:]), np.float32)
        if first.any():
            readout, left = self.stage(first, self._settings.tie).explained(
                task, self._settings.parts
            )
            task = task._replace(targets=left)
        if last.any():
            readout += self.stage(last).readout(task, self._settings.whole)
        return readout

    def _stand_in(self, task: Task) -> Floats:
        """Fit the whole object alone, for photos in which the parts are out of sight."""
        weights = task.weights / np.where(self._changes == Change.COVERED, COVERED_WEIGHT, 1)
        stage = self.stage(np.arange(self._x.shape[1]) == WHOLE)
        return stage.readout(task._replace(weights=weights), STAND_IN_RIDGE)[:, WHOLE]

    def _mean(self, weights: Floats) -> Floats:
        """Return each slot's mean where it is present. A marking has 0: being there is its sign."""
        weights = weights.astype(np.float32)
        mean = np.tensordot(weights, self._x, 1) / (weights @ self._present).clip(min=1e-9)[:, None]
        return mean * (np.arange(len(mean)) != self.finder.marking)[:, None]


def with_readout(weights: Weights, readout: Floats) -> Weights:
    """Set the readout, with the bias by which a slot's usual close-up pays nothing."""
    return weights | {"readout": readout, "bias": -(readout * weights["usual"]).sum(axis=2)}


def vectors_of(weights: Weights, features: Floats) -> Floats:
    """Describe `features` (n, slots, 3, C), as vectors (n, slots, D)."""
    count, slots, *shape = features.shape
    vectors = np.empty((count, slots, shape[0] * shape[1]), np.float32)
    for start in range(0, count, AT_ONCE):
        some = features[start : start + AT_ONCE].astype(np.float32).reshape(-1, *shape)
        vectors[start : start + AT_ONCE] = described(weights, some).reshape(-1, *vectors.shape[1:])
    return vectors


def _whitening(features: Floats, centred: bool) -> Weights:
    every = features.reshape(-1, *features.shape[2:])
    shown = every[every.any(axis=(1, 2))] if every.any() else every
    centre, matrices = shown.mean(axis=0) * centred, []
    by_feature = (shown - centre).transpose(1, 0, 2)
    for values, usual, power in zip(by_feature, centre, WHITENING, strict=True):
        variances, axes = np.linalg.eigh(values.T @ values / len(values))
        floor = FLOOR * variances.mean() + NOISE * (usual**2).mean() + 1e-9
        scales = (variances.clip(min=0) + floor) ** -power
        matrices.append(axes * scales @ axes.T)  # Turned back, so that a row suits a later fit too.
    return {"centre": centre, "whitening": np.array(matrices, np.float32)}


def _unfit(scores: Floats, labels: Ints, changes: Ints, owners: Ints) -> set[tuple[int, Change]]:
    """Find the changes that turn a class into another, from fits that saw only plain views."""
    plain: Bools = changes == Change.PLAIN
    answers, best = scores.argmax(axis=1), scores.max(axis=1)
    right = np.isin(owners, owners[plain & (answers == labels)])
    # A view that has lost its evidence goes to some class too, but faintly. A mirror loses none.
    firm = (best >= FIRM * np.median(best[plain])) | (changes == Change.MIRRORED)
    answers = np.where(firm, answers, labels)
    unfit = set()
    for change in map(Change, np.unique(changes[~plain])):
        for label in np.unique(labels).tolist():
            own = answers[right & (changes == change) & (labels == label)]
            turned = np.bincount(own[own != label], minlength=1)
            if turned.max() > MOST_TURNED * len(own):
                # The other class's views would look like this one's, too.
                unfit |= {(label, change), (int(turned.argmax()), change)}
    return unfit
