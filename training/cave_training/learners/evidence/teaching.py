"""Make a head get some photos right, while its answers to the others move as little as they can."""

from dataclasses import replace

import numpy as np

from cave.arrays import Floats, Ints, unit
from cave.close_ups.head import CloseUpHead
from cave_training.learners.entries import NEVER, UNUSED
from cave_training.learners.evidence.fits import Fit
from cave_training.learners.evidence.readout import with_readout
from cave_training.learners.evidence.stages import PLAIN_RIDGE

ROUNDS = 20
LEAD = 1.1  # over the next class and the threshold, so that a photo stays right when saved anew
WEIGHT = 10.0  # of a lesson, in photos
LEAST_STEP = 0.01  # of a logit. A slot that pays nothing hides how far below 0 its score is.
PULL = 0.1  # In each round, a class's mean moves this far towards a lesson that gets no label.


def taught(fit: Fit, head: CloseUpHead) -> tuple[CloseUpHead, dict[int, bool]]:
    """Correct the fit's calibrated `head`, and say for each lesson whether it is then right."""
    lessons = np.flatnonzero(np.array([entry.taught for entry in fit.entries]) & fit.known)
    if not len(lessons):
        return head, {}
    regression, labels = fit.regression, fit.labels[lessons]
    vectors, rows = regression.vectors(lessons), regression.plain[lessons]
    fitted = np.where(fit.folds == NEVER, UNUSED, fit.labels)
    task = regression.task(fitted, fit.folds, len(head.weights["readout"]))
    task.weights[rows] = WEIGHT * np.maximum(task.weights[rows], 1)
    for _ in range(ROUNDS):
        wanted, faint = _shortfalls(head, vectors, labels)
        if not wanted.any():
            break
        task.targets[:], task.targets[rows] = 0, wanted
        change = regression.stage(np.ones(vectors.shape[1], bool)).readout(task, PLAIN_RIDGE)
        means = head.weights["means"].reshape(len(head.classes), -1).copy()
        np.add.at(means, labels[faint], PULL * unit(vectors.reshape(len(labels), -1)[faint]))
        weights = head.weights | {"means": unit(means).reshape(head.weights["means"].shape)}
        head = replace(head, weights=with_readout(weights, weights["readout"] + change))
    paid, _, scores = head.scored(vectors)
    right = (paid.sum(axis=2).argmax(axis=1) == labels) & head.calibration.recognises(scores)
    return head, dict(zip(lessons.tolist(), right.tolist(), strict=True))


def _shortfalls(head: CloseUpHead, vectors: Floats, labels: Ints) -> tuple[Floats, Ints]:
    """Return how each lesson's logits should change, and the lessons that only lack a label."""
    paid, _, scores = head.scored(vectors)
    logits, own = paid.sum(axis=2), (np.arange(len(labels)), labels)
    gaps = LEAD * logits - logits[own][:, None]
    gaps[own] = -1
    wanted = -np.where(gaps >= 0, gaps / 2 + LEAST_STEP, 0)
    wanted[own] = -wanted.min(axis=1)
    faint = np.flatnonzero(~wanted.any(axis=1) & (scores <= LEAD * head.calibration.threshold))
    wanted[faint, labels[faint]] = LEAST_STEP
    return wanted, faint
