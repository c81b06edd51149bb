"""The head of a model with a normal class: a photo is as doubtful as its most doubtful cells.

A perceptron knows the kinds of defect that training saw, and a cell's novelty catches any other.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, NoReturn

import numpy as np

from cave.arrays import Bools, Floats, Ints, Weights, unit
from cave.errors import OptionError
from cave.graph.threads import one_blas_thread
from cave.head.gated import GatedHead, GatedMatch, shares_of
from cave.head.matching import BACKGROUND, Hidden, Match, Nearest, widened

DECIDING = 8  # cells, whose mean log-odds are the photo's
MIXED = 0.75  # of a cell's novelty, in deviations, is added to the perceptron's margin
STRANGE, STEEPNESS = 2.5, 2.0  # novelty alone gives even odds there, and this much more for each
PAINT = 3  # cells around hidden pixels would take the edge of the paint for a defect
AT_ONCE = 8192  # cells; a tiled canvas has too many to match in one product
SUREST = 12.0  # in log-odds; beyond that they grow slowly, so that no probability rounds to 1


class Signs(NamedTuple):
    """For each cell."""

    nearness: Floats  # its cosine to the nearest normal kind of cell
    novelty: Floats  # in deviations above a usual normal photo's most novel cells
    margins: Floats  # n, the other classes: the perceptron's lead over normal; none if untaught

    @property
    def margin(self) -> Floats:
        return np.logaddexp.reduce(self.margins, axis=1, initial=-np.inf)

    @property
    def mixed(self) -> Floats:
        return self.margin + MIXED * self.novelty


@dataclass(frozen=True)
class InspectionMatch(GatedMatch):
    """Its `scores` are each class's probability, if the cell's kind is the photo's."""

    doubts: Floats  # h, w: the log-odds of a defect; -inf where a cell is not counted
    novel: Bools  # h, w: where the perceptron alone would see nothing


@dataclass(frozen=True)
class InspectionHead(GatedHead):
    """A class's first concept is its look, and its last is any novel place. Normal has one."""

    @one_blas_thread
    def match(
        self, features: Floats, counted: Bools, hidden: Hidden = np.False_
    ) -> InspectionMatch:
        flat, shape, some = features.reshape(len(features), -1).T, counted.shape, counted.ravel()
        signs = signs_of(self.weights, flat[some])
        doubts, novel = np.full(len(flat), -np.inf), np.zeros(len(flat), bool)
        doubts[some], novel[some] = doubts_of(self.weights, signs), signs.margin <= 0
        shown = some & ~widened(hidden & counted, PAINT).ravel() if hidden.any() else some
        doubts[~shown] = -np.inf
        gate = shares_of(doubts, shown) if shown.any() else np.zeros(len(flat))
        odds = deciding(doubts[shown]) if shown.any() else 0.0
        chance, kinds = probability(odds), np.zeros((len(flat), len(self.classes) - 1))
        kinds[some] = (
            _softmax(signs.margins * self.weights["sharpness"]) if signs.margins.size else 1
        )
        scores = np.insert(chance * kinds, self.normal or 0, probability(-odds), axis=1)

        def concepts_of(label: int) -> Ints:
            return novel.astype(int) * (len(self.rows[label]) - 1)

        contributions = [
            np.bincount(concepts_of(label), gate * scores[:, label], len(rows)).astype(float)
            for label, rows in enumerate(self.rows)
        ]

        @cache
        def seen_by(label: int) -> Match:
            concepts = concepts_of(label).reshape(shape)
            rows, paid = self.rows[label][concepts], (gate * scores[:, label]).reshape(shape)
            cosines = np.take_along_axis(self.cosines(features), rows.reshape(-1, 1), 1)
            nearest = Nearest.unrivalled(rows, cosines.reshape(shape))
            labels = np.where(paid > 0, label, BACKGROUND)
            return Match(nearest, labels, concepts, paid, contributions, counted, nearest.cosines)

        return InspectionMatch(
            **vars(seen_by(int(np.argmax([each.sum() for each in contributions])))),
            gate=gate.reshape(shape),
            scores=scores.reshape(*shape, -1),
            familiarity=max(float(np.median(signs.nearness)), 0) * bool(shown.any()),
            seen_by=seen_by,
            doubts=doubts.reshape(shape),
            novel=novel.reshape(shape),
        )

    def similarities(self, features: Floats, match: Match) -> Floats:
        """The cosine of the gated mean feature to each class's first concept."""
        assert isinstance(match, GatedMatch)
        mean = match.gate[match.gate > 0] @ unit(features[:, match.gate > 0].T)
        return self.vectors[[rows[0] for rows in self.rows]] @ unit(mean)

    def directions(self, nearest: Nearest, features: Floats | None = None) -> Floats:
        """For every class, the way in which a cell differs from the nearest normal kind."""
        assert features is not None
        cells, usual = unit(features.transpose(1, 2, 0)), self.weights["usual"]
        return cells - usual[(cells @ usual.T).argmax(axis=2)]

    def without(self, label: int) -> NoReturn:
        raise OptionError(FIXED)

    def switched_off(self, label: int, concept: int) -> NoReturn:
        raise OptionError(FIXED)


FIXED = "a model with a normal class cannot be edited so: change its photos, and train it again"


def signs_of(weights: Weights, cells: Floats) -> Signs:
    """`cells` (n, C) need not be of unit length."""
    nearness, margins = [], []
    for start in range(0, len(cells), AT_ONCE):
        some = unit(cells[start : start + AT_ONCE])
        nearness.append((some @ weights["usual"].T).max(axis=1))
        hidden = (some @ weights["hidden"].T + weights["lift"]).clip(min=0)
        margins.append(hidden @ weights["readout"].T + weights["bias"])
    near, (usual, spread) = np.concatenate(nearness).astype(float), weights["novelty"]
    return Signs(near, (usual - near) / spread, np.concatenate(margins).astype(float))


def doubts_of(weights: Weights, signs: Signs) -> Floats:
    slope, offset = weights["odds"]
    return np.maximum(slope * signs.mixed + offset, STEEPNESS * (signs.novelty - STRANGE))


def deciding(values: Floats) -> float:
    return float(np.sort(values)[-DECIDING:].mean())


def probability(odds: float) -> float:
    return float(1 / (1 + np.exp(-np.sign(odds) * _eased(abs(odds)))))


def _eased(odds: float) -> float:
    return min(odds, SUREST + float(np.log1p(max(odds - SUREST, 0))))


def _softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
