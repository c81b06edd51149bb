"""Concept matching (Eq. 2), and turning its logits into probabilities and a label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cave.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Match:
    winners: Ints  # h, w: class * D + concept, or -1 for background and uncounted cells
    payments: Floats  # h, w: what each cell adds to its winner's class
    contributions: Floats  # classes, D

    @property
    def logits(self) -> Floats:
        return self.contributions.sum(axis=1)

    @property
    def recognition(self) -> float:
        return float(self.logits.max())

    def paid_to(self, label: int) -> Floats:
        return self.payments * (self.winners // self.contributions.shape[1] == label)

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

    def match(self, features: Floats, counted: Bools) -> Match:
        """Give each counted cell of `features` (C, h, w) to its one best concept."""
        cosines = np.einsum("kc,chw->hwk", self.vectors, unit(features, axis=0), optimize=True)
        return self.pay(cosines.argmax(axis=-1), cosines.max(axis=-1), counted)

    def pay(self, best: Ints, cosines: Floats, counted: Bools) -> Match:
        """Each cell pays (cosine + 1) / 2, over the number counted, to its `best` vector's class.

        Background concepts win cells and pay nobody.
        """
        classes, size, _ = self.concepts.shape
        paid = counted & (best < classes * size)
        payments = paid * (cosines.clip(-1, 1).astype(float) + 1) / 2 / counted.sum()
        contributions = np.bincount(best[paid], payments[paid], classes * size).astype(float)
        return Match(np.where(paid, best, -1), payments, contributions.reshape(classes, size))


class Calibration(BaseModel):
    """A class's probability is proportional to (logit + floor) ** power.

    A logit grows with the share of the photo that the object fills. Comparing ratios, where a
    softmax compares differences, lets a small object be as certain as a large one.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    power: float = Field(gt=0)
    floor: float = Field(gt=0)
    threshold: float = Field(ge=0)  # the least top logit that earns a label

    def recognises(self, scores: Floats) -> Bools:
        return (scores > 0) & (scores >= self.threshold)

    def probabilities(self, logits: Floats) -> Floats:
        lifted = logits + self.floor
        odds = (lifted / lifted.max(axis=-1, keepdims=True)) ** self.power
        return odds / odds.sum(axis=-1, keepdims=True)


def unit(vectors: Floats, axis: int = -1) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=axis, keepdims=True), 1e-12)
