"""The gated head. A gate says how much each cell counts, and a readout what it pays each class.

A class's concepts only divide its logit: a cell's payment goes to the nearest of them.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from cave.arrays import Bools, Floats, Ints, Weights, unit
from cave.graph.standard import Standard
from cave.graph.threads import one_blas_thread
from cave.head.base import EditableHead, Hidden, Paid
from cave.head.match import BACKGROUND, Match, Nearest, widened
from cave.head.pooled import PooledHead, PooledMatch, exported_shares, shares_of


class GatedMatch(PooledMatch):
    def object_cells(self) -> dict[int, Bools]:
        # They are widened by a cell, since the gate may skip a stretch of one object.
        return {int(self.logits.argmax()): widened(self.gate > 0) & self.counted}


@dataclass(frozen=True)
class GatedHead(PooledHead, EditableHead):
    """A gated head. Readout rows beyond the classes score out-of-distribution photos."""

    @one_blas_thread
    def match(self, features: Floats, counted: Bools, hidden: Hidden = np.False_) -> GatedMatch:
        cells, shape = unit(features.reshape(len(features), -1).T), counted.shape
        distinct, columns = self.distinct
        cosines = cells @ distinct.T
        cosines[:, ~distinct.any(axis=1)] = -2
        barred = cosines[:, columns[self.owners == BACKGROUND]].max(axis=1, initial=-2)
        own = cosines[:, np.unique(columns[self.owners != BACKGROUND])].max(axis=1)
        # The gate seeks what is anomalous, and a cell beside grey paint is partly made of it.
        shown = counted & ~widened(hidden & counted)
        gate = gate_of(self.weights, cells, shown.ravel() & (own >= barred))
        scores = (cells @ self.weights["readout"].T + self.weights["bias"]).clip(max=1)

        def claims(label: int, some: Ints) -> tuple[Ints, Floats, Floats]:
            """Return the class's nearest concept to `some` cells, its cosine, and its payment."""
            near = cosines[np.ix_(some, columns[self.rows[label]])]
            best = near.max(axis=1)
            paid = gate[some] * scores[some, label].clip(min=0) * (best >= barred[some])
            return near.argmax(axis=1), best, paid

        open_ = np.flatnonzero(gate)
        contributions = [
            np.bincount(*claims(label, open_)[::2], len(rows)).astype(float)
            for label, rows in enumerate(self.rows)
        ]

        @cache
        def seen_by(label: int) -> Match:
            concepts, best, paid = claims(label, np.arange(len(cells)))
            concepts, best, paid = concepts.reshape(shape), best.reshape(shape), paid.reshape(shape)
            rows, labels = self.rows[label][concepts], np.where(paid > 0, label, BACKGROUND)
            nearest = Nearest.unrivalled(rows, best)
            return Match(nearest, labels, concepts, paid, contributions, counted, best)

        logits = np.array([each.sum() for each in contributions])
        unknown = gate @ scores[:, len(logits) :].clip(min=0)
        known = gate[open_] @ (cells[open_] @ self.weights["known"].T).max(axis=1)
        return GatedMatch(
            **vars(seen_by(int(logits.argmax()))),
            gate=gate.reshape(shape),
            scores=scores[:, : len(logits)].reshape(*shape, -1),
            familiarity=max(float(known), 0) if logits.max() > unknown.max(initial=0) else 0.0,
            seen_by=seen_by,
        )

    def exported(self, add: Standard, cells: str, counted: str) -> Paid:
        weights, classes, (distinct, columns) = self.weights, len(self.classes), self.distinct
        cosines = add("Sub", add("MatMul", cells, distinct.T), 2.0 * ~distinct.any(axis=1))
        near = add.grouped(cosines, [columns[rows] for rows in self.rows])
        barred = add.most(add.grouped(cosines, [columns[self.owners == BACKGROUND]]))
        best, barred = add.reshape(add.most(near), -1, classes), add.reshape(barred, -1, 1)
        allowed = add("And", counted, add("GreaterOrEqual", add.most(best), barred))

        usual, typical, known = (
            add.most(add("MatMul", cells, weights[name].T)) for name in ("usual", "parts", "known")
        )
        logits = add("MatMul", cells, weights["gate"][:, None])
        gate = exported_shares(
            add, add("Sum", logits, add("Mul", usual, weights["pull"]), typical), allowed
        )
        scores = add("Gemm", cells, weights["readout"].T, weights["bias"])
        paid = add("Mul", gate, add("Clip", scores, 0.0, 1.0))
        open_ = add.floats(add("GreaterOrEqual", best, barred))
        payments = add("Mul", add.cut(paid, 1, 0, classes), open_)

        unknown = add("Mul", add.total(paid, 0), 1.0 * (np.arange(len(weights["bias"])) >= classes))
        ahead = add("Greater", add.most(add.total(payments, 0)), add.most(unknown))
        familiarity = add("Relu", add.total(add("Mul", gate, known), 0))
        winners = add.winners(near, self.most_concepts)
        return Paid(payments, winners, add("Mul", familiarity, add.floats(ahead)))

    def similarities(self, features: Floats, match: Match) -> Floats:
        """Return the cosine of the gated mean feature to each class's mean feature."""
        assert isinstance(match, GatedMatch)
        mean = match.gate.ravel() @ unit(features.reshape(len(features), -1).T)
        return unit(self.weights["means"][: len(self.classes)]) @ unit(mean)

    def directions(self, nearest: Nearest, features: Floats | None = None) -> Floats:
        readout = self.weights["readout"]
        rival = readout[self.owners[nearest.rival]] * (nearest.rival_cosines > -1)[..., None]
        return readout[self.owners[nearest.best]] - rival

    def without(self, label: int) -> Self:
        """Remove a class, and keep its readout as one for out-of-distribution photos."""
        order = [*np.delete(np.arange(len(self.weights["bias"])), label), label]
        by_class = self.weights.keys() & {"readout", "bias", "means", "masses"}
        moved = {name: self.weights[name][order] for name in by_class}
        return replace(self._only_others(label), weights=self.weights | moved)

    @cached_property
    def distinct(self) -> tuple[Floats, Ints]:
        """The distinct vectors, and each row's index among them, so shared parts tie exactly."""
        firsts: dict[bytes, int] = {}
        same = [firsts.setdefault(row.tobytes(), n) for n, row in enumerate(self.vectors)]
        rows, columns = np.unique(same, return_inverse=True)
        return self.vectors[rows], columns


def gate_of(weights: Weights, cells: Floats, allowed: Bools) -> Floats:
    """Return the share of the gate that each of the unit `cells` (n, C) gets."""
    if not allowed.any():
        return np.zeros(len(cells))
    usual, typical = ((cells @ weights[name].T).max(axis=1) for name in ("usual", "parts"))
    return shares_of(cells @ weights["gate"] + weights["pull"] * usual + typical, allowed)
