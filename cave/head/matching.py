"""Concept matching (Eq. 2): each cell goes to its one best concept, and pays that one's class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from cave.arrays import Bools, Floats, Ints, Weights
from cave.graph.standard import NEVER, Standard
from cave.head.base import CellHead, EditableHead, Hidden, Paid, stacked
from cave.head.match import BACKGROUND, CLEAREST, Match, Nearest

PURE = 0.25  # A cell with this lead over all other parts pays in full.
Values = TypeVar("Values", bound=Any)  # arrays, or torch's tensors


@dataclass(frozen=True)
class MatchingHead(CellHead, EditableHead):
    # With `parts`, a cell's payment is weighted by its purity. There is a number for
    # each of the first rows, and any later row is a part of its own.
    parts: Ints | None = None

    @classmethod
    def of(cls, classes: list[str], concepts: Sequence[Floats], background: Floats) -> Self:
        """Make a head from each class's (D, C) concepts, and the background's (B, C)."""
        return cls(classes, *stacked(concepts, background))

    def match(self, features: Floats, counted: Bools, hidden: Hidden = np.False_) -> Match:
        return self.pay(self.nearest(features), counted, hidden)

    def nearest(self, features: Floats) -> Nearest:
        cosines = self.cosines(features)
        cells, best = np.arange(len(cosines)), cosines.argmax(axis=1)
        own, purity = cosines[cells, best], np.ones(len(cosines), np.float32)
        ground = cosines[:, self.owners == BACKGROUND].max(axis=1, initial=-1)
        if self.parts is not None:
            cosines[self.part_of[best, None] == self.part_of] = -1
            purity = purity_of(own - cosines.max(axis=1))
        cosines[self.owners[best, None] == self.owners] = -1
        rival = cosines.argmax(axis=1)
        found = best, own.clip(-1, 1), rival, cosines[cells, rival].clip(-1, 1), purity, ground
        return Nearest._make(values.reshape(features.shape[1:]) for values in found)

    def pay(self, nearest: Nearest, counted: Bools, hidden: Hidden = np.False_) -> Match:
        """Share out the payments. Each is divided by the number of `counted` cells."""
        labels = np.where(counted & ~hidden, self.owners[nearest.best], BACKGROUND)
        prices = self.price(nearest.cosines.astype(float), nearest.rival_cosines) * nearest.purity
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

    def price(self, cosines: Values, rival_cosines: Values) -> Values:
        """Return what a cell that shows only one part pays, from 0 to 1."""
        return (cosines - rival_cosines if self.payment == "lead" else cosines + 1) / 2

    def exported(self, add: Standard, cells: str, counted: str) -> Paid:
        classes, owners = len(self.classes), self.owners.astype(np.int64)
        cosines = add("Sub", add("MatMul", cells, self.vectors.T), 1.0 - self.vectors.any(axis=1))
        best, weights = add.most(cosines), add.floats(counted)
        winner = add("ArgMax", cosines, axis=1)
        owner = add("Gather", owners, winner)
        lead = add("Sub", best, add.most(add("Where", add("Equal", owner, owners), -1.0, cosines)))
        price = lead if self.payment == "lead" else add("Add", best, 1.0)
        if self.parts is not None:
            parts = self.part_of.astype(np.int64)
            others = add("Where", add("Equal", add("Gather", parts, winner), parts), -1.0, cosines)
            purity = add("Div", add("Sub", best, add.most(others)), PURE)
            price = add("Mul", price, add("Clip", purity, 0.0, 1.0))
        won = add("Mul", add.floats(add("Equal", owner, np.arange(classes))), weights)
        count = add.total(weights, 0)
        payments = add("Mul", won, add("Div", price, add("Mul", count, 2.0)))
        top = add.total(add("Mul", won, add.winners(add.total(payments, 0), classes)), 1)
        ground = add.most(add("Where", owners == BACKGROUND, cosines, -1.0))
        scores = {"lead": lead, "background": add("Sub", best, ground), "match": best}
        clarity = add("Mul", top, scores[self.calibration.score])
        few = add("Max", add("Round", add("Mul", count, CLEAREST)), 1.0)
        clearest = add.highest(add("Where", counted, clarity, NEVER), few)
        winners = add.winners(add.grouped(cosines, self.rows), self.most_concepts)
        return Paid(payments, winners, add("Div", add.total(clearest, 0), few))

    def similarities(self, features: Floats, match: Match) -> Floats:
        """Average each class's best cosine over the top class's cells, or else all counted."""
        won = match.won_by(int(match.logits.argmax()))
        cosines = self.cosines(features[:, won if won.any() else match.counted])
        return np.array([cosines[:, rows].max(axis=1).mean() for rows in self.rows], float)

    def directions(self, nearest: Nearest, features: Floats | None = None) -> Floats:
        best = slope = self.vectors[nearest.best]
        if self.payment == "lead":
            slope = best - self.vectors[nearest.rival] * (nearest.rival_cosines > -1)[..., None]
        if self.parts is None or features is None:
            return slope
        # A cell pays its price times its purity, so the gradient has a term for each.
        cosines = self.cosines(features)
        cosines[self.part_of[nearest.best].reshape(-1, 1) == self.part_of] = -1
        other = self.vectors[cosines.argmax(axis=1)].reshape(best.shape)
        rising = (
            (nearest.purity < 1) * 2 * self.price(nearest.cosines, nearest.rival_cosines) / PURE
        )
        return slope * nearest.purity[..., None] + (best - other) * rising[..., None]

    def contrast(
        self, match: Match, labels: tuple[int, int], cosines: Sequence[Floats]
    ) -> tuple[Floats, tuple[Bools, Bools]]:
        leads = (cosines[0] - cosines[1]) / match.counted.sum()
        return leads, (match.won_by(labels[0]), match.won_by(labels[1]))

    def logits_without(self, features: Floats, match: Match, label: int) -> Floats:
        if not (won := match.won_by(label)).any():
            return np.zeros(len(self.rows[label]))
        cosines, own = self.cosines(features[:, won])[:, self.rows[label]], match.nearest.cosines
        rivals = np.maximum(match.nearest.rival_cosines[won, None], cosines)
        prices = self.price(np.broadcast_to(own[won, None], rivals.shape), rivals)
        if self.parts is not None:  # As background, a concept is no longer of its siblings' part.
            purity = purity_of(own[won, None] - rivals)
            prices = prices * np.minimum(match.nearest.purity[won, None], purity)
        kept = match.concepts[won, None] != np.arange(cosines.shape[1])
        return (prices * kept).sum(axis=0) / match.counted.sum()

    def tensors(self) -> Weights:
        parts = {} if self.parts is None else {"parts": self.part_of.astype(np.int32)}
        return super().tensors() | parts

    def with_concepts(self, concepts: Sequence[Floats]) -> Self:
        return replace(super().with_concepts(concepts), parts=None)

    def with_parts(self, names: Mapping[str, Sequence[str]]) -> Self:
        """Group the concepts by their parts' `names`. Any other concept is a part of its own."""
        parts = np.arange(len(self.owners))
        for name, own in names.items():
            rows = self.rows[self.classes.index(name)]
            parts[rows] = [rows[own.index(part)] for part in own]
        return replace(self, parts=parts)

    def without(self, label: int) -> Self:
        """Make the class's concepts background."""
        owners = np.where(self.owners == label, BACKGROUND, self.owners - (self.owners > label))
        kept = (self.owners != label) | self.vectors.any(axis=1)
        classes = [name for n, name in enumerate(self.classes) if n != label]
        return replace(self._only(kept), classes=classes, owners=owners[kept])

    def _only(self, rows: Ints | Bools) -> Self:
        parts = None if self.parts is None else self.part_of[rows]
        return replace(super()._only(rows), parts=parts)

    @cached_property
    def part_of(self) -> Ints:
        """For every row, a number that it shares with the rest of its part."""
        assert self.parts is not None
        later = np.arange(len(self.parts), len(self.owners))
        return np.append(self.parts, self.parts.max() + later)

    @cached_property
    def _numbers(self) -> Ints:
        numbers = np.zeros(len(self.owners), int)
        for rows in self.rows:
            numbers[rows] = np.arange(len(rows))
        return numbers


def purity_of(part_leads: Floats) -> Floats:
    return (part_leads / PURE).clip(0, 1)
