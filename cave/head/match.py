"""What a head finds in one photo: who won each cell, and what the cell pays."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cave.arrays import Bools, Floats, Ints

BACKGROUND = -1  # This owner's concepts win cells and pay nobody.
CLEAREST = 0.06  # This share of the counted cells decides whether anything is recognised.


class Nearest(NamedTuple):
    """Each cell's best concept, and the best of any other owner's. Every array is (h, w)."""

    best: Ints  # a row of the head
    cosines: Floats
    rival: Ints
    rival_cosines: Floats  # -1 if there is no other owner
    purity: Floats  # from 0 to 1: how far the cell shows one part, and so how much it pays
    ground: Floats  # the best cosine to the background, or -1 if there is none

    @classmethod
    def unrivalled(cls, best: Ints, cosines: Floats) -> "Nearest":
        """Describe cells for which the classes do not compete."""
        none = np.full(best.shape, -1.0)
        return cls(best, cosines.clip(-1, 1), best, none, np.ones(best.shape), none)

    @property
    def leads(self) -> Floats:
        return self.cosines - self.rival_cosines


@dataclass(frozen=True)
class Match:
    nearest: Nearest
    labels: Ints  # h, w: the class that each cell pays, or BACKGROUND if none
    concepts: Ints  # h, w: which of that class's concepts won it
    payments: Floats  # h, w
    contributions: list[Floats]  # for each class, one for each of its concepts
    counted: Bools
    clarity: Floats  # h, w: by the calibration's `score`
    # Enlarged to the canvas, a few pixels are a blur, which may match a screen very well.
    too_small: bool = field(default=False, kw_only=True)

    @cached_property
    def logits(self) -> Floats:
        return np.array([parts.sum() for parts in self.contributions])

    @cached_property
    def recognition(self) -> float:
        return 0.0 if self.too_small else self._recognition()

    def _recognition(self) -> float:
        """Return the mean clarity of the top class's clearest cells."""
        values = np.sort((self.won_by(int(self.logits.argmax())) * self.clarity)[self.counted])
        return float(values[-max(1, round(CLEAREST * len(values))) :].mean())

    def of(self, label: int) -> "Match":
        """Return the match as one class sees it, which is the same if a cell has one winner."""
        return self

    def won_by(self, label: int) -> Bools:
        return self.of(label).labels == label

    def paid_to(self, label: int) -> Floats:
        return self.of(label).payments * self.won_by(label)

    def cells(self, label: int, concept: int) -> Bools:
        return self.won_by(label) & (self.of(label).concepts == concept)

    def paid_for(self, label: int, concept: int) -> Floats:
        return self.paid_to(label) * self.cells(label, concept)

    def strengths(self, label: int, concept: int) -> Floats:
        """Score the concept's cells by how well each shows it."""
        return self.nearest.cosines

    def likeness(self, label: int, concept: int) -> float:
        """Return how well the concept's best cell shows it, so that photos can be compared."""
        return float(self.of(label).nearest.cosines.flat[self.best_cell(label, concept)])

    def support(self, label: int, concept: int, row: int) -> Floats:
        """Score each cell, counted or not, by how firmly the concept in that `row` wins it."""
        return self.nearest.leads * (self.nearest.best == row)

    def best_cell(self, label: int, concept: int) -> int:
        """Return the number of the concept's best cell, counting row by row."""
        own = self.strengths(label, concept)
        return int(np.where(self.cells(label, concept), own, -np.inf).argmax())

    def object_cells(self) -> dict[int, Bools]:
        """Return the cells that may be on objects, by their class."""
        return {label: self.won_by(label) for label in np.flatnonzero(self.logits).tolist()}

    def lead(self, label: int, concept: int) -> float:
        """Return the mean lead of a concept's cells over any other class, or the background."""
        return float(self.nearest.leads[self.cells(label, concept)].mean())

    def strongest(self, label: int, count: int | None = None) -> list[int]:
        """List a class's concepts by falling contribution, without those that have none."""
        parts = self.contributions[label]
        return [i for i in np.argsort(-parts, kind="stable")[:count].tolist() if parts[i] > 0]


def widened(cells: Bools, steps: int = 1) -> Bools:
    """Add the neighbours of the marked cells to them."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(cells, steps), (2 * steps + 1,) * 2)
    return np.asarray(windows.any(axis=(2, 3)))


def region_around(cells: Bools, start: int, corners: bool = False) -> Bools:
    """Return the marked cells that touch the one numbered `start`, directly or through others.

    Cells touch by their sides, and with `corners` by those too.
    """
    region, size = np.zeros_like(cells), 0
    region.flat[start] = True
    while size < (size := int(region.sum())):
        wide = np.pad(region, 1)
        beside = wide[:-2, 1:-1] | wide[2:, 1:-1] | wide[1:-1, :-2] | wide[1:-1, 2:]
        region |= cells & (widened(region) if corners else beside)
    return region
