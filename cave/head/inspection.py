"""The head of a model with a normal class: a photo is as anomalous as its most anomalous cells.

A perceptron knows the defects that training saw, and a cell's novelty catches any other.
"""

from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cave.arrays import Bools, Floats, Ints, Weights, unit
from cave.graph.standard import NEVER, Standard
from cave.graph.threads import one_blas_thread
from cave.head.base import Defect, Hidden, Outcome, Paid, Ruling
from cave.head.match import BACKGROUND, Match, Nearest, region_around, widened
from cave.head.pooled import PooledHead, PooledMatch, exported_shares, shares_of

DECIDING = 8  # The photo's log-odds are the mean of this many cells'.
MIXED = 0.75  # This much of a cell's novelty, in deviations, is added to the perceptron's margin.
EVEN_NOVELTY = 2.5  # This novelty alone gives even odds.
STEEPNESS = 2.0  # Each further deviation adds this much to the log-odds.
PAINT = 3  # Cells this near to hidden pixels would take the edge of the paint for a defect.
AT_ONCE = 8192  # A tiled canvas has too many cells to match in one product.
SUREST = 12.0  # Beyond these log-odds they grow slowly, so that no probability rounds to 1.
MOST_DEFECTS = 10
EDGE = 0.6  # A defect's edge is this far from the photo's usual log-odds to its highest.
FAINTEST = 0.3  # Any further defect has at least this share of the first one's.
MISS_RATE = 0.1  # These serve for a bundle that states none.
FALSE_ALARM_RATE = 0.0062  # This is the share of a normal distribution beyond EVEN_NOVELTY.


class Signs(NamedTuple):
    """The signs of a defect, for each cell."""

    nearness: Floats  # its cosine to the nearest centroid of normal cells
    novelty: Floats  # in deviations above a usual normal photo's most novel cells
    margins: Floats  # n, the other classes: the perceptron's lead over normal; none if untaught

    @property
    def margin(self) -> Floats:
        return np.logaddexp.reduce(self.margins, axis=1, initial=-np.inf)

    @property
    def mixed(self) -> Floats:
        return self.margin + MIXED * self.novelty


@dataclass(frozen=True)
class InspectionMatch(PooledMatch):
    """A match whose `scores` are each class's probability, if that cell shows the defect."""

    log_odds: Floats  # h, w: the log-odds of a defect; -inf where a cell is not counted
    novel: Bools  # h, w: where the perceptron alone would see nothing

    def object_cells(self) -> dict[int, Bools]:
        """Return no cells, since an inspected photo has defects and no objects."""
        return {}


@dataclass(frozen=True)
class InspectionHead(PooledHead):
    """The inspection head. A defect class's concepts are its look and, last, any novel place.

    The normal class has one concept.
    """

    local = True
    threshold_limit = 0.78

    @one_blas_thread
    def match(
        self, features: Floats, counted: Bools, hidden: Hidden = np.False_
    ) -> InspectionMatch:
        flat, shape, some = features.reshape(len(features), -1).T, counted.shape, counted.ravel()
        signs = signs_of(self.weights, flat[some])
        log_odds, novel = np.full(len(flat), -np.inf), np.zeros(len(flat), bool)
        log_odds[some], novel[some] = log_odds_of(self.weights, signs), signs.margin <= 0
        shown = some & ~widened(hidden & counted, PAINT).ravel() if hidden.any() else some
        log_odds[~shown] = -np.inf
        gate, scores = np.zeros(len(flat)), np.zeros((len(flat), len(self.classes)))
        gate[some], scores[some] = self.scored(signs, log_odds[some])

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
            log_odds=log_odds.reshape(shape),
            novel=novel.reshape(shape),
        )

    def scored(self, signs: Signs, log_odds: Floats) -> tuple[Floats, Floats]:
        """Return the cells' gate, and their scores (n, classes). A hidden one's odds are -inf."""
        shown = np.isfinite(log_odds)
        gate = shares_of(log_odds, shown) if shown.any() else np.zeros(len(shown))
        overall = deciding(log_odds[shown]) if shown.any() else 0.0  # the photo's log-odds
        kinds: Floats = np.ones((len(shown), len(self.classes) - 1))
        if signs.margins.size:
            kinds = _softmax(signs.margins * self.weights["sharpness"])
        return gate, np.insert(
            probability(overall) * kinds, self.normal or 0, probability(-overall), axis=1
        )

    @property
    def miss_rate(self) -> float | None:
        """The default miss rate, or None if too few defects have calibrated it for that."""
        rate = self.calibration.miss_rate or MISS_RATE
        least = self.conformal and self.conformal.least_rate(self.classes, self.normal)
        return rate if least and least <= rate else None

    @property
    def false_alarm_rate(self) -> float:
        return self.calibration.false_alarm_rate or FALSE_ALARM_RATE

    def alarm_limit(self, alarms: float) -> float:
        """Return the probability of a defect that this share of normal photos exceed."""
        # Novelty is scaled so that the model's own rate falls at even odds.
        own, asked = (NormalDist().inv_cdf(1 - each) for each in (self.false_alarm_rate, alarms))
        return probability(STEEPNESS * EVEN_NOVELTY * (asked / own - 1))

    def ruling(
        self, probabilities: Floats, labelled: bool, rate: float | None, alarms: float | None = None
    ) -> Ruling:
        """Decide by false alarms, and also by a miss rate if there is one.

        A photo that is too unlike the normal ones never passes, whatever defects were taught.
        """
        rate, alarms = rate or self.miss_rate, alarms or self.false_alarm_rate
        normal, others = self.normal or 0, np.arange(len(probabilities)) != self.normal
        unusual = probabilities[others].sum() > self.alarm_limit(alarms)
        plausible = ~others & (not unusual)
        if rate and self.conformal:
            plausible = self.conformal.plausible(probabilities, rate, normal)
        plausible[(probabilities * others).argmax()] |= unusual
        outcome: Outcome = "review"
        if labelled and not (plausible[normal] and plausible[others].any()):
            outcome = "pass" if plausible[normal] else "reject"
        return Ruling(plausible, outcome, rate, alarms)

    def exported(self, add: Standard, cells: str, counted: str) -> Paid:
        weights, normal, classes = self.weights, self.normal or 0, len(self.classes)
        nearness, (usual, spread) = (
            add.most(add("MatMul", cells, weights["usual"].T)),
            weights["novelty"],
        )
        novelty = add("Div", add("Sub", usual, nearness), spread)
        log_odds = add("Mul", add("Sub", novelty, EVEN_NOVELTY), STEEPNESS)
        novel = by_class = add("Add", add("Mul", log_odds, 0.0), 1.0)
        if weights["bias"].size:
            hidden = add("Relu", add("Gemm", cells, weights["hidden"].T, weights["lift"]))
            margins = add("Gemm", hidden, weights["readout"].T, weights["bias"])
            margin = add("Sub", add.most(margins), add.most(add("LogSoftmax", margins)))
            mixed, (slope, offset) = (
                add("Add", margin, add("Mul", novelty, MIXED)),
                weights["odds"],
            )
            log_odds = add("Max", log_odds, add("Add", add("Mul", mixed, slope), offset))
            novel = add.floats(add("LessOrEqual", margin, 0.0))
            by_class = add("Softmax", add("Mul", margins, weights["sharpness"]))

        count = add.total(add.floats(counted), 0)
        few = add("Min", count, float(DECIDING))
        overall = add(
            "Div", add.total(add.highest(add("Where", counted, log_odds, NEVER), few), 0), few
        )
        beyond = add("Relu", add("Sub", add("Abs", overall), SUREST))
        excess = add("Sub", beyond, add("Log", add("Add", beyond, 1.0)))
        overall = add("Sub", overall, add("Mul", add("Sign", overall), excess))
        places = np.eye(classes)
        others = add(
            "Mul", add("MatMul", by_class, np.delete(places, normal, 0)), add("Sigmoid", overall)
        )
        scores = add("Add", others, add("Mul", add("Sigmoid", add("Neg", overall)), places[normal]))

        concepts = np.eye(self.most_concepts)
        first, last = concepts[[0] * classes], concepts[[len(rows) - 1 for rows in self.rows]]
        winners = add("Add", add("Mul", add.reshape(novel, -1, 1, 1), last - first), first)
        half = add("Ceil", add("Mul", count, 0.5))
        upper = add.highest(add("Where", counted, nearness, NEVER), half)
        median = add("Relu", add("ReduceMin", upper))
        return Paid(add("Mul", exported_shares(add, log_odds, counted), scores), winners, median)

    def similarities(self, features: Floats, match: Match) -> Floats:
        """Return the cosine of the gated mean feature to each class's first concept."""
        assert isinstance(match, PooledMatch)
        mean = match.gate[match.gate > 0] @ unit(features[:, match.gate > 0].T)
        return self.vectors[[rows[0] for rows in self.rows]] @ unit(mean)

    def directions(self, nearest: Nearest, features: Floats | None = None) -> Floats:
        """Return how each cell differs from the nearest normal centroid, whatever the class."""
        assert features is not None
        cells, usual = unit(features.transpose(1, 2, 0)), self.weights["usual"]
        return cells - usual[(cells @ usual.T).argmax(axis=2)]

    def defects(self, match: Match) -> list[Defect]:
        assert isinstance(match, InspectionMatch)
        if not match.logits.any() or match.logits[self.normal] > 0.5:
            return []
        found: list[Defect] = []
        left, faintest = match.log_odds.copy(), max(FAINTEST * match.log_odds.max(), 1e-9)
        usual = float(np.quantile(left[np.isfinite(left)], 0.3))
        while len(found) < MOST_DEFECTS and (peak := left.max()) >= faintest:
            height = match.log_odds - (usual + EDGE * (peak - usual))
            # The cells of a slanting scratch may touch only at their corners.
            cells = region_around(height >= 0, int(left.argmax()), corners=True)
            # A second peak on the slope of an earlier defect is part of that.
            apart = np.isfinite(left[cells]).all()
            left[cells] = -np.inf
            if apart and (not found or cells.sum() > 2):
                weights = np.exp(match.log_odds[cells] - peak)
                scores = weights @ match.scores[cells]
                scores[self.normal] = 0
                novel = bool(np.average(match.novel[cells], weights=weights) > 0.5)
                chance = probability(deciding(match.log_odds[cells]))
                found.append(Defect(cells, height, int(scores.argmax()), chance, novel))
        return found

    def usual_score(self, scores: Floats) -> float:
        """Return the lowest score, since a photo with a large defect must keep its label."""
        return float(scores.min())


def signs_of(weights: Weights, cells: Floats) -> Signs:
    """Read the signs in `cells` (n, C), which need not be of unit length."""
    nearness, margins = [], []
    for start in range(0, len(cells), AT_ONCE):
        some = unit(cells[start : start + AT_ONCE])
        nearness.append((some @ weights["usual"].T).max(axis=1))
        hidden = (some @ weights["hidden"].T + weights["lift"]).clip(min=0)
        margins.append(hidden @ weights["readout"].T + weights["bias"])
    near, (usual, spread) = np.concatenate(nearness).astype(float), weights["novelty"]
    return Signs(near, (usual - near) / spread, np.concatenate(margins).astype(float))


def log_odds_of(weights: Weights, signs: Signs) -> Floats:
    slope, offset = weights["odds"]
    return np.maximum(slope * signs.mixed + offset, STEEPNESS * (signs.novelty - EVEN_NOVELTY))


def deciding(values: Floats) -> float:
    return float(np.sort(values)[-DECIDING:].mean())


def probability(odds: float) -> float:
    return float(1 / (1 + np.exp(-np.sign(odds) * _eased(abs(odds)))))


def _eased(log_odds: float) -> float:
    return min(log_odds, SUREST + float(np.log1p(max(log_odds - SUREST, 0))))


def _softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
