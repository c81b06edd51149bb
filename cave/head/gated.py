"""The gated head. A gate says how much each cell counts, and a readout what it pays each class.

A class's concepts only divide its logit: a cell's payment goes to the nearest of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from cave.arrays import Bools, Floats, Ints, Weights, unit
from cave.graph.threads import one_blas_thread
from cave.head.matching import BACKGROUND, Head, Hidden, Match, Nearest, Rule, widened

PREFIX = "gated."  # of its weights, beside the concepts
FAINT = 0.1  # of a usual cell's share of the gate; this much is taken off every cell's


@dataclass(frozen=True)
class GatedMatch(Match):
    """A cell may pay several classes. The fields of `Match` are as the top class sees it."""

    gate: Floats  # h, w; it adds up to 1, or to 0 if no cell may pay
    scores: Floats  # h, w, classes; at most 1, and negative where a cell speaks against one
    familiarity: float  # the gated mean of the cells' cosines to what training saw
    seen_by: Callable[[int], Match]

    def _recognition(self) -> float:
        return self.familiarity

    def of(self, label: int) -> Match:
        return self.seen_by(label)

    def strengths(self, label: int) -> Floats:
        own = self.of(label)
        return own.payments * (own.nearest.cosines + 1)

    def things(self) -> dict[int, Bools]:
        # Widened by a cell, since the gate may skip a stretch of one object.
        return {int(self.logits.argmax()): widened(self.gate > 0) & self.counted}

    def lead(self, label: int, concept: int) -> float:
        scores = self.scores[self.cells(label, concept)]
        others = np.delete(scores, label, axis=1).max(axis=1, initial=0)
        return float((scores[:, label] - others).mean())


@dataclass(frozen=True)
class GatedHead(Head):
    """docs/bundle.md lists its `weights`. A readout's rows beyond the classes are strangers'."""

    payment: Rule = "gate"
    weights: Weights = field(default_factory=dict)

    @one_blas_thread
    def match(self, features: Floats, counted: Bools, hidden: Hidden = np.False_) -> GatedMatch:
        cells, shape = unit(features.reshape(len(features), -1).T), counted.shape
        distinct, columns = self.distinct
        cosines = cells @ distinct.T
        cosines[:, ~distinct.any(axis=1)] = -2
        barred = cosines[:, columns[self.owners == BACKGROUND]].max(axis=1, initial=-2)
        own = cosines[:, np.unique(columns[self.owners != BACKGROUND])].max(axis=1)
        # The gate seeks what is unusual, and a cell beside grey paint is partly made of it.
        shown = counted & ~widened(hidden & counted)
        gate = gate_of(self.weights, cells, shown.ravel() & (own >= barred))
        scores = (cells @ self.weights["readout"].T + self.weights["bias"]).clip(max=1)

        def claims(label: int, some: Ints) -> tuple[Ints, Floats, Floats]:
            """Of `some` cells: the class's nearest concept, its cosine, and what it is paid."""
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
        strangers = gate @ scores[:, len(logits) :].clip(min=0)
        known = gate[open_] @ (cells[open_] @ self.weights["known"].T).max(axis=1)
        return GatedMatch(
            **vars(seen_by(int(logits.argmax()))),
            gate=gate.reshape(shape),
            scores=scores[:, : len(logits)].reshape(*shape, -1),
            familiarity=max(float(known), 0) if logits.max() > strangers.max(initial=0) else 0.0,
            seen_by=seen_by,
        )

    def similarities(self, features: Floats, match: Match) -> Floats:
        """The cosine of the gated mean feature to each class's."""
        assert isinstance(match, GatedMatch)
        mean = match.gate.ravel() @ unit(features.reshape(len(features), -1).T)
        return unit(self.weights["means"][: len(self.classes)]) @ unit(mean)

    def directions(self, nearest: Nearest, features: Floats | None = None) -> Floats:
        readout = self.weights["readout"]
        rival = readout[self.owners[nearest.rival]] * (nearest.rival_cosines > -1)[..., None]
        return readout[self.owners[nearest.best]] - rival

    def without(self, label: int) -> "GatedHead":
        """Its readout stays as a stranger's, so that its objects do not go to the next best."""
        order = [*np.delete(np.arange(len(self.weights["bias"])), label), label]
        by_class = self.weights.keys() & {"readout", "bias", "means", "masses"}
        moved = {name: self.weights[name][order] for name in by_class}
        owners = self.owners[kept := self.owners != label]
        return replace(
            self,
            classes=[name for n, name in enumerate(self.classes) if n != label],
            vectors=self.vectors[kept],
            owners=owners - (owners > label),
            weights=self.weights | moved,
        )

    @cached_property
    def distinct(self) -> tuple[Floats, Ints]:
        """Classes share parts, so each is matched once, and ties between them are exact."""
        firsts: dict[bytes, int] = {}
        same = [firsts.setdefault(row.tobytes(), n) for n, row in enumerate(self.vectors)]
        rows, columns = np.unique(same, return_inverse=True)
        return self.vectors[rows], columns


def gate_of(weights: Weights, cells: Floats, allowed: Bools) -> Floats:
    """Each of the unit `cells`' (n, C) share: a softmax over the `allowed`, without its tail."""
    if not allowed.any():
        return np.zeros(len(cells))
    usual, typical = ((cells @ weights[name].T).max(axis=1) for name in ("usual", "parts"))
    return shares_of(cells @ weights["gate"] + weights["pull"] * usual + typical, allowed)


def shares_of(logits: Floats, allowed: Bools) -> Floats:
    """Along the last axis."""
    logits = np.where(allowed, logits.astype(float), -np.inf)
    shares = np.exp(logits - logits.max(axis=-1, keepdims=True))
    usual = (shares**2).sum(axis=-1, keepdims=True) / shares.sum(axis=-1, keepdims=True)
    shares = (shares - FAINT * usual).clip(min=0)
    return shares / shares.sum(axis=-1, keepdims=True)
