"""The head of close-ups. Each slot's readout scores its close-up alone, and a logit is their sum.

Every class has one concept for each slot. Readout rows beyond the classes score photos of none.
"""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from cave.arrays import Bools, Floats, Weights
from cave.close_ups.finder import WHOLE, Finder
from cave.close_ups.windows import TINY, ramp
from cave.head.base import Head, Rule, prefixed
from cave.head.match import BACKGROUND, Match, Nearest
from cave.head.pooled import USUAL_CONCEPTS, ReadoutMatch

PREFIX, FINDER = "close-ups.", "finder."  # A bundle stores the weights under these.
LENGTHS = np.array([[1], [0.6], [0.6]], np.float32)  # of a close-up's three whitened features
MISSING = (
    0.4,
    1.0,
)  # Over these shares of the parts out of sight, the whole object takes their place.


@dataclass(frozen=True)
class CloseUpMatch(ReadoutMatch):
    """A match of close-ups. Its cells only say where each was, and several may share a cell."""

    features: Floats  # slots, 3, C
    shown: Bools  # slots, h, w
    middles: Floats  # slots, h, w: how near each shown cell is to the middle of its window
    located: Bools  # slots: whether its window follows what it shows
    objects: Bools  # h, w
    similarities: Floats

    def cells(self, label: int, concept: int) -> Bools:
        return self.shown[concept] & (self.contributions[label][concept] > 0)

    def paid_for(self, label: int, concept: int) -> Floats:
        own = self.middles[concept]
        return self.contributions[label][concept] * own / max(own.sum(), TINY)

    def strengths(self, label: int, concept: int) -> Floats:
        return self.middles[concept]

    def likeness(self, label: int, concept: int) -> float:
        return float(self.contributions[label][concept])

    def support(self, label: int, concept: int, row: int) -> Floats:
        return self.paid_for(label, concept) * self.located[concept]

    def object_cells(self) -> dict[int, Bools]:
        return {int(self.logits.argmax()): self.objects}

    def lead(self, label: int, concept: int) -> float:
        paid = np.array(self.contributions)[:, concept]
        return float(paid[label] - np.delete(paid, label).max(initial=0))


@dataclass(frozen=True)
class CloseUpHead(Head):
    """docs/bundle.md lists its `weights`. Its `vectors` only say what the parts look like."""

    shares_parts = True
    threshold_limit = 0.55

    payment: Rule = "close-ups"
    weights: Weights = field(default_factory=dict)
    finder: Finder = field(kw_only=True)

    @property
    def live(self) -> Bools:
        """Mark the concepts (classes, slots) that are not switched off."""
        return ~np.isin(self.rows, self.off)

    def similarities(self, features: Floats, match: Match) -> Floats:
        assert isinstance(match, CloseUpMatch)
        return match.similarities

    def judged(self, features: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the classes' contributions and similarities, and the recognition score."""
        paid, cosines, recognition = self.scored(described(self.weights, features)[None])
        return paid[0, : len(self.classes)], cosines[0], recognition[0]

    def scored(self, vectors: Floats) -> tuple[Floats, Floats, Floats]:
        """Judge several photos' `vectors` (n, slots, D), with a contribution for every row.

        Recognition is the geometric mean of the best logit, which is low for a new class of the
        same kind, and of that class's cosine, which is low for a thing of another kind.
        """
        count, paid = len(self.classes), self._paid(vectors)
        flat, logits = vectors.reshape(len(vectors), -1), paid.sum(axis=2)
        lengths = np.sqrt((flat * flat).sum(axis=1, keepdims=True) + TINY)
        cosines = flat @ self.weights["means"].reshape(count, -1).T / lengths
        best = ((logits >= logits.max(axis=1, keepdims=True)) * logits)[:, :count]
        return paid, cosines, np.sqrt((best * cosines.clip(min=0)).max(axis=1))

    def _paid(self, vectors: Floats) -> Floats:
        """Return what each slot pays each row, as (n, rows, slots). A row's sum is at most 1."""
        weights, (count, slots, _) = self.weights, vectors.shape
        present = _present(vectors).reshape(count, slots)
        scores = vectors.transpose(1, 0, 2) @ weights["readout"].transpose(1, 2, 0)
        more = (vectors[:, WHOLE] - weights["usual"][WHOLE]) @ weights["stand_in"].T
        more = (more * self._missing(present)).reshape(count, -1, 1) * (np.arange(slots) == WHOLE)
        scores = (scores.transpose(1, 2, 0) + weights["bias"] + more).clip(0, 1 / slots)
        live = np.ones(weights["bias"].shape, np.float32)
        live[: len(self.classes)] = self.live
        return scores * live * present.reshape(count, 1, slots)

    def _missing(self, present: Floats) -> Floats:
        """Say how far (n, 1) the whole object stands in for the parts, given the slots present."""
        parts = self.finder.weights["parts"].any(axis=1, keepdims=True).astype(np.float32)
        return ramp((1 - present) @ (parts / np.maximum(parts.sum(), 1)), *MISSING)

    def placed(
        self,
        features: Floats,
        shown: Bools,
        windows: Floats,
        counted: Bools,
        objects: Bools,
        too_small: bool,
    ) -> CloseUpMatch:
        """Score the close-ups, and place them on their cells. `windows` are in cells too."""
        paid, cosines, familiarity = self.judged(features)
        contributions = list(paid.astype(float))
        spread = spread_of(middles := middles_of(windows, shown))
        slots = spread.argmax(axis=0)

        @cache
        def seen_by(label: int) -> Match:
            payments = np.tensordot(contributions[label], spread, 1)
            nearest = Nearest.unrivalled(self.rows[label][slots], middles.max(axis=0))
            labels = np.where(payments > 0, label, BACKGROUND)
            return Match(nearest, labels, slots, payments, contributions, counted, payments)

        best = replace(seen_by(int(paid.sum(axis=1).argmax())), too_small=too_small)
        return CloseUpMatch(
            **vars(best),
            features=features,
            shown=shown,
            middles=middles,
            located=np.arange(len(shown)) >= self.finder.fixed,
            objects=objects,
            similarities=cosines.astype(float),
            familiarity=float(familiarity),
            seen_by=seen_by,
        )

    def readout(self, features: Floats, label: int) -> Floats:
        """Return a class's readout (slots, D) for a photo, which depends on the parts found."""
        readout = self.weights["readout"][label].copy()
        readout[WHOLE] += (
            self._missing(_present(features[:, 0]).T)[0] * self.weights["stand_in"][label]
        )
        return readout

    def directions(self, features: Floats, readout: Floats) -> Floats:
        """Return the gradient (slots, 3, C) of a `readout`, with each feature's length held."""
        lengths = np.linalg.norm(_whitened(self.weights, features), axis=-1, keepdims=True)
        own = readout.reshape(features.shape) * LENGTHS / np.maximum(lengths, TINY)
        return (own.transpose(1, 0, 2) @ self.weights["whitening"].mT).transpose(1, 0, 2)

    def logits_without(self, features: Floats, match: Match, label: int) -> Floats:
        return match.logits[label] - match.contributions[label]

    def thresholded(self, scores: Floats) -> Floats:
        """Leave out the zeros, since a photo taken for an outlier scores 0 at any threshold."""
        return scores[scores > 0] if scores.any() else scores

    def tensors(self) -> Weights:
        own = prefixed(PREFIX, self.weights) | prefixed(FINDER, self.finder.weights)
        return super().tensors() | own

    @property
    def most_listed(self) -> int:
        return max(self.most_concepts, USUAL_CONCEPTS)


def middles_of(windows: Floats, shown: Bools) -> Floats:
    """Score the `shown` cells (slots, h, w) by their nearness to their window's middle."""
    spots = np.indices(shown.shape[1:])[::-1] + 0.5
    low, high = windows[:, :2, None, None], windows[:, 2:, None, None]
    squares = (((spots - (low + high) / 2) / (high - low)) ** 2).sum(axis=1)
    return np.exp(-8 * squares) * shown


def spread_of(middles: Floats) -> Floats:
    return middles / middles.sum(axis=(1, 2), keepdims=True).clip(min=TINY)


def described(weights: Weights, features: Floats) -> Floats:
    """Whiten close-ups' `features` (n, 3, C) into vectors (n, 3 C). An absent one stays zero."""
    whitened = _whitened(weights, features)
    lengths = np.sqrt((whitened * whitened).sum(axis=2, keepdims=True) + TINY)
    return (whitened / lengths * LENGTHS).reshape(features.shape[0], -1) * _present(features[:, 0])


def _whitened(weights: Weights, features: Floats) -> Floats:
    by_feature = (features - weights["centre"]).transpose(1, 0, 2)
    return (by_feature @ weights["whitening"]).transpose(1, 0, 2)


def _present(vectors: Floats) -> Floats:
    return (np.abs(vectors).max(axis=-1, keepdims=True) > 0) * np.float32(1)
