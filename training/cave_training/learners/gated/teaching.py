"""Correct a readout by a few photos, with only the moments of those that it was fitted on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cave.arrays import Floats, Weights, unit
from cave.head.gated import GatedHead, GatedMatch
from cave.head.match import Match
from cave_training.learners.centroids import centroids_of
from cave_training.learners.gated.readout import Moments

ROUNDS, GROWTH = 24, 1.5  # In each round, a photo that is still wrong gains weight by this factor.
LEAD = 1.05  # over the next class, so that a photo stays right when it is saved anew
NEW_CENTROIDS = 8  # A photo that got no label is then recognised by this many centroids.


class Lesson(NamedTuple):
    """The cells of one photo that the gate lets through, and its right class."""

    cells: Floats  # n, C; of unit length
    gate: Floats
    label: int

    @classmethod
    def of(cls, features: Floats, match: Match, label: int) -> "Lesson":
        assert isinstance(match, GatedMatch)
        shown = match.gate > 0
        return cls(
            unit(features[:, shown].T).astype(np.float16), match.gate[shown].astype("f"), label
        )

    def is_right(self, weights: Weights) -> bool:
        logits = self.gate @ (self.cells @ weights["readout"].T + weights["bias"]).clip(0, 1)
        return bool(logits[self.label] > LEAD * np.delete(logits, self.label).max(initial=0))


def taught(head: GatedHead, lessons: Sequence[Lesson], usual: int) -> GatedHead:
    """Correct the head. A photo first weighs as one of `usual`, and gains only what it needs."""
    if not (lessons := [each for each in lessons if len(each.gate)]):
        return head
    weights = head.weights | readout_with(head.weights, lessons, usual)
    for cells, gate, _ in lessons:
        if gate @ (cells @ weights["known"].T).max(axis=1) < LEAD * head.calibration.threshold:
            drawn = np.random.default_rng(0).choice(cells, 8 * NEW_CENTROIDS, p=gate / gate.sum())
            centroids = centroids_of(drawn * weights["known"].any(axis=0), NEW_CENTROIDS, seed=0)
            weights["known"] = np.vstack([weights["known"], centroids])
    return replace(head, weights=weights)


def readout_with(weights: Weights, lessons: Sequence[Lesson], usual: int) -> Weights:
    moments, labels = Moments.kept_in(weights), np.array([each.label for each in lessons])
    pooled = np.array([each.gate @ each.cells for each in lessons])
    shares = np.full(len(lessons), 1 / usual)
    for _ in range(ROUNDS):
        found = moments.with_photos(pooled, labels, shares).solved(weights["penalties"])
        if all(right := [each.is_right(found) for each in lessons]):
            break
        shares[np.logical_not(right)] *= GROWTH
    return found
