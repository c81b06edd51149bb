"""Concept matching (Eq. 2), and turning its logits into probabilities and a label."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cave.arrays import Bools, Floats, Ints

CLEAREST = 0.06  # the share of the counted cells that decides whether anything is recognised


class Nearest(NamedTuple):
    """For each cell (h, w)."""

    best: Ints  # its nearest vector
    cosines: Floats
    rivals: Floats  # its best cosine to another class, or to background


@dataclass(frozen=True)
class Match:
    winners: Ints  # h, w: class * D + concept, or -1 for background and uncounted cells
    payments: Floats  # h, w: what each cell adds to its winner's class
    contributions: Floats  # classes, D
    recognition: float  # the mean lead over all rivals, in the top class's clearest cells

    @property
    def logits(self) -> Floats:
        return self.contributions.sum(axis=1)

    def won_by(self, label: int) -> Bools:
        return self.winners // self.contributions.shape[1] == label

    def paid_to(self, label: int) -> Floats:
        return self.payments * self.won_by(label)

    def cells(self, label: int, concept: int) -> Bools:
        return self.winners == label * self.contributions.shape[1] + concept


@dataclass(frozen=True)
class Dictionary:
    """Unit vectors: D concepts for each class, and any number that stand for background."""

    concepts: Floats  # classes, D, C
    background: Floats  # B, C

    @cached_property
    def vectors(self) -> Floats:
        """Every class's concepts in turn, and then the background's."""
        return np.concatenate([self.concepts.reshape(-1, self.concepts.shape[2]), self.background])

    @cached_property
    def owners(self) -> Ints:
        """Each vector's class. Background counts as one more."""
        classes, size, _ = self.concepts.shape
        return np.minimum(np.arange(len(self.vectors)) // size, classes)

    def match(self, features: Floats, counted: Bools) -> Match:
        """Give each counted cell of `features` (C, h, w) to its one best concept."""
        cosines = np.einsum("kc,chw->hwk", self.vectors, unit(features, axis=0), optimize=True)
        best = cosines.argmax(axis=-1)
        rivals = np.where(self.owners[best][..., None] == self.owners, -1, cosines).max(axis=-1)
        return self.pay(Nearest(best, cosines.max(axis=-1), rivals), counted)

    def pay(self, nearest: Nearest, counted: Bools) -> Match:
        """Each cell pays (cosine + 1) / 2, over the number counted, to its best vector's class.

        Background concepts win cells and pay nobody.
        """
        (classes, size, _), (best, cosines, rivals) = self.concepts.shape, nearest
        paid = counted & (best < classes * size)
        payments = paid * (cosines.clip(-1, 1).astype(float) + 1) / 2 / counted.sum()
        contributions = np.bincount(best[paid], payments[paid], classes * size).astype(float)
        contributions = contributions.reshape(classes, size)
        top = paid & (best // size == contributions.sum(axis=1).argmax())
        leads = np.sort((top * (cosines - rivals.clip(min=-1)))[counted])
        recognition = float(leads[-max(1, round(CLEAREST * len(leads))) :].mean())
        return Match(np.where(paid, best, -1), payments, contributions, recognition)


class Calibration(BaseModel):
    """A class's probability is proportional to (logit + floor) ** power.

    A logit grows with the share of the photo that the object fills. Comparing ratios, where a
    softmax compares differences, lets a small object be as certain as a large one.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    power: float = Field(gt=0)
    floor: float = Field(gt=0)
    threshold: float = Field(ge=0)  # the least recognition score that earns a label

    def recognises(self, scores: Floats) -> Bools:
        return (scores > 0) & (scores >= self.threshold)

    def probabilities(self, logits: Floats) -> Floats:
        lifted = logits + self.floor
        odds = (lifted / lifted.max(axis=-1, keepdims=True)) ** self.power
        return odds / odds.sum(axis=-1, keepdims=True)


def unit(vectors: Floats, axis: int = -1) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=axis, keepdims=True), 1e-12)
