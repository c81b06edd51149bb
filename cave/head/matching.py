"""Concept matching (Eq. 2): each cell goes to its one best concept, and pays that one's class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np

from cave.arrays import Bools, Floats, Ints, unit
from cave.graph.threads import one_blas_thread
from cave.head.boxes import Boxes
from cave.head.calibration import UNCALIBRATED, Calibration
from cave.head.conformal import Conformal

BACKGROUND = -1  # the owner of a concept that wins cells and pays nobody
CLEAREST = 0.06  # the share of the counted cells that decides whether anything is recognised
PLAIN_PART = 0.25  # the lead over all other parts at which a cell's gate is wide open

# What a cell pays: its cosine to the concept (Eq. 2), or its lead over every other owner's.
Payment = Literal["match", "lead"]
Rule = Literal[Payment, "gate"]  # the last is `GatedHead`'s
Hidden = Bools | np.bool_
Values = TypeVar("Values", bound=Any)  # arrays, or torch's tensors


def widened(cells: Bools, steps: int = 1) -> Bools:
    """With their neighbours."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(cells, steps), (2 * steps + 1,) * 2)
    return np.asarray(windows.any(axis=(2, 3)))


def gate_for(part_leads: Floats) -> Floats:
    return (part_leads / PLAIN_PART).clip(0, 1)


class Nearest(NamedTuple):
    """For each cell (h, w): its best concept, and the best of any other owner's."""

    best: Ints  # a row of the head
    cosines: Floats
    rival: Ints
    rival_cosines: Floats  # -1 if there is no other owner
    gate: Floats  # from 0 to 1: how much of its price the cell pays
    ground: Floats  # the best cosine to the background, or -1 if there is none

    @classmethod
    def unrivalled(cls, best: Ints, cosines: Floats) -> "Nearest":
        """For a head whose classes do not compete for cells."""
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
    clarity: Floats  # h, w: each cell's, by the calibration's `score`
    # Enlarged to the canvas, a few pixels are a blur, which may match a screen very well.
    too_small: bool = field(default=False, kw_only=True)

    @cached_property
    def logits(self) -> Floats:
        return np.array([parts.sum() for parts in self.contributions])

    @cached_property
    def recognition(self) -> float:
        return 0.0 if self.too_small else self._recognition()

    def _recognition(self) -> float:
        """The mean clarity of the top class's clearest cells."""
        values = np.sort((self.won_by(int(self.logits.argmax())) * self.clarity)[self.counted])
        return float(values[-max(1, round(CLEAREST * len(values))) :].mean())

    def of(self, label: int) -> "Match":
        """As one class sees it. That is the same for all, where a cell has one winner."""
        return self

    def won_by(self, label: int) -> Bools:
        return self.of(label).labels == label

    def paid_to(self, label: int) -> Floats:
        return self.of(label).payments * self.won_by(label)

    def cells(self, label: int, concept: int) -> Bools:
        return self.won_by(label) & (self.of(label).concepts == concept)

    def strengths(self, label: int) -> Floats:
        """(h, w): highest where a cell shows its concept best."""
        return self.nearest.cosines

    def best_cell(self, label: int, concept: int) -> int:
        """Counted row by row."""
        return int(np.where(self.cells(label, concept), self.strengths(label), -np.inf).argmax())

    def things(self) -> dict[int, Bools]:
        """The cells that may be on objects, by their class."""
        return {label: self.won_by(label) for label in np.flatnonzero(self.logits).tolist()}

    def lead(self, label: int, concept: int) -> float:
        """The mean lead of a concept's cells over the best of any other class, or background."""
        return float(self.nearest.leads[self.cells(label, concept)].mean())

    def strongest(self, label: int, count: int | None = None) -> list[int]:
        """A class's concepts by falling contribution, without those that have none."""
        parts = self.contributions[label]
        return [i for i in np.argsort(-parts, kind="stable")[:count].tolist() if parts[i] > 0]


@dataclass(frozen=True)
class Head:
    """The concepts. A class may have any number, and they are numbered in the order of the rows."""

    classes: list[str]
    vectors: Floats  # K, C; of unit length, or zero for a concept that is switched off
    owners: Ints  # K: each row's class, or BACKGROUND
    calibration: Calibration = UNCALIBRATED
    names: Sequence[Sequence[str]] = ()  # for each class, if its concepts have any
    payment: Rule = "match"
    boxes: Boxes | None = None
    conformal: Conformal | None = None  # for decisions at a miss rate
    normal: int | None = None  # the class that is the absence of the others
    # With these, a cell counts as far as it shows one part and no other. There is a number for
    # each of the first rows, and any later row is a part of its own.
    parts: Ints | None = None

    @classmethod
    def of(cls, classes: list[str], concepts: Sequence[Floats], background: Floats) -> "Head":
        """From each class's (D, C) concepts, and the background's (B, C)."""
        groups = [*concepts, background]
        owners = np.repeat([*range(len(concepts)), BACKGROUND], list(map(len, groups)))
        return cls(classes, np.concatenate(groups), owners)

    def with_concepts(self, concepts: Sequence[Floats]) -> "Head":
        """The same classes, background and settings, with other concepts: no names or parts."""
        other = Head.of(self.classes, concepts, self.concepts(BACKGROUND))
        return replace(self, vectors=other.vectors, owners=other.owners, names=(), parts=None)

    def with_parts(self, names: Mapping[str, Sequence[str]]) -> Self:
        """`names` has each concept's part, by class. Any other concept is a part of its own."""
        parts = np.arange(len(self.owners))
        for name, own in names.items():
            rows = self.rows[self.classes.index(name)]
            parts[rows] = [rows[own.index(part)] for part in own]
        return replace(self, parts=parts)

    def reordered(self, orders: Sequence[Ints]) -> "Head":
        """Each class's concepts in a new order, and so with no names."""
        own = (rows[order] for rows, order in zip(self.rows, orders, strict=True))
        return replace(self._only(np.concatenate([*own, *np.nonzero(self.owners < 0)])), names=())

    def with_class(self, name: str, concepts: Floats) -> "Head":
        owners = np.append(self.owners, np.full(len(concepts), len(self.classes)))
        vectors = np.vstack([self.vectors, concepts])
        return replace(self, classes=[*self.classes, name], vectors=vectors, owners=owners)

    def switched_off(self, label: int, concept: int) -> Self:
        """It becomes background. If it were only deleted, its siblings would take its cells."""
        row = self.rows[label][concept]
        vectors = np.vstack([self.vectors, self.vectors[row]])
        vectors[row] = 0
        return replace(self, vectors=vectors, owners=np.append(self.owners, BACKGROUND))

    def without(self, label: int) -> "Head":
        """Its concepts become background, so that its objects do not go to the next best class."""
        owners = np.where(self.owners == label, BACKGROUND, self.owners - (self.owners > label))
        kept = (self.owners != label) | self.vectors.any(axis=1)
        classes = [name for n, name in enumerate(self.classes) if n != label]
        return replace(self._only(kept), classes=classes, owners=owners[kept])

    def _only(self, rows: Ints | Bools) -> "Head":
        parts = None if self.parts is None else self.part_of[rows]
        return replace(self, vectors=self.vectors[rows], owners=self.owners[rows], parts=parts)

    def concepts(self, owner: int) -> Floats:
        return self.vectors[self.owners == owner]

    def name(self, label: int, concept: int) -> str:
        return self.names[label][concept] if self.names else f"concept {concept}"

    @cached_property
    def rows(self) -> list[Ints]:
        """Each class's."""
        return [np.flatnonzero(self.owners == label) for label in range(len(self.classes))]

    @cached_property
    def part_of(self) -> Ints:
        """For every row, a number that it shares with the rest of its part."""
        assert self.parts is not None
        later = np.arange(len(self.parts), len(self.owners))
        return np.append(self.parts, self.parts.max() + later)

    @cached_property
    def off(self) -> Ints:
        """The rows that never win. They stay, so that the others keep their numbers."""
        return np.flatnonzero(~self.vectors.any(axis=1))

    @property
    def most_concepts(self) -> int:
        return max(map(len, self.rows))

    def match(self, features: Floats, counted: Bools, hidden: Hidden = np.False_) -> Match:
        """For `features` (C, h, w). The number of `counted` cells is the divisor.

        They pay, unless they are `hidden`: grey paint could pass for a class's own.
        """
        return self.pay(self.nearest(features), counted, hidden)

    @one_blas_thread
    def cosines(self, features: Floats) -> Floats:
        """(n, K) for the n cells of `features` (C, ...)."""
        cosines = unit(features.reshape(len(features), -1).T) @ self.vectors.T
        cosines[:, self.off] = -1
        return cosines

    def similarities(self, features: Floats, match: Match) -> Floats:
        """Each class's best cosine, averaged over the top class's cells, or else the counted."""
        won = match.won_by(int(match.logits.argmax()))
        cosines = self.cosines(features[:, won if won.any() else match.counted])
        return np.array([cosines[:, rows].max(axis=1).mean() for rows in self.rows], float)

    def nearest(self, features: Floats) -> Nearest:
        cosines = self.cosines(features)
        cells, best = np.arange(len(cosines)), cosines.argmax(axis=1)
        own, gate = cosines[cells, best], np.ones(len(cosines), np.float32)
        ground = cosines[:, self.owners == BACKGROUND].max(axis=1, initial=-1)
        if self.parts is not None:
            cosines[self.part_of[best, None] == self.part_of] = -1
            gate = gate_for(own - cosines.max(axis=1))
        cosines[self.owners[best, None] == self.owners] = -1
        rival = cosines.argmax(axis=1)
        found = best, own.clip(-1, 1), rival, cosines[cells, rival].clip(-1, 1), gate, ground
        return Nearest._make(values.reshape(features.shape[1:]) for values in found)

    def pay(self, nearest: Nearest, counted: Bools, hidden: Hidden = np.False_) -> Match:
        labels = np.where(counted & ~hidden, self.owners[nearest.best], BACKGROUND)
        prices = self.price(nearest.cosines.astype(float), nearest.rival_cosines) * nearest.gate
        payments = (labels != BACKGROUND) * prices / counted.sum()
        totals = np.bincount(nearest.best.ravel(), payments.ravel(), len(self.vectors))
        contributions = [totals[rows].astype(float) for rows in self.rows]
        against: dict[str, Floats | float] = {
            "lead": nearest.rival_cosines,
            "background": nearest.ground,
            "match": 0,
        }
        clarity = nearest.cosines - against[self.calibration.score]
        concepts = self._numbers[nearest.best]
        return Match(nearest, labels, concepts, payments, contributions, counted, clarity)

    def shown(self, nearest: Nearest) -> Ints | None:
        """(h, w): each cell's part, if the head has parts."""
        return None if self.parts is None else self.part_of[nearest.best]

    def price(self, cosines: Values, rival_cosines: Values) -> Values:
        """What a cell with an open gate pays, from 0 to 1."""
        return (cosines - rival_cosines if self.payment == "lead" else cosines + 1) / 2

    def directions(self, nearest: Nearest, features: Floats | None = None) -> Floats:
        """(h, w, C): the direction in which each cell's unit feature would pay more.

        Only a head that is not linear needs the `features`.
        """
        best = self.vectors[nearest.best]
        if self.payment == "lead":
            return best - self.vectors[nearest.rival] * (nearest.rival_cosines > -1)[..., None]
        return best

    @cached_property
    def _numbers(self) -> Ints:
        numbers = np.zeros(len(self.owners), int)
        for rows in self.rows:
            numbers[rows] = np.arange(len(rows))
        return numbers
