"""The head of close-ups. Each slot's readout scores its close-up alone, and a logit is their sum.

Every class has one concept for each slot. Readout rows beyond the classes score photos of none.
"""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Self

import numpy as np

from cave.arrays import Bools, Floats, Weights, unit
from cave.close_ups.finder import Finder
from cave.close_ups.windows import TINY
from cave.head.base import EditableHead, Rule, prefixed
from cave.head.match import BACKGROUND, Match, Nearest
from cave.head.pooled import USUAL_CONCEPTS, ReadoutMatch, moved_last

PREFIX, FINDER = "close-ups.", "finder."  # A bundle stores the weights under these.
LENGTHS = np.array([[1], [0.6], [0.6]], np.float32)  # of a close-up's three whitened features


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
class CloseUpHead(EditableHead):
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

    def contributions(self, features: Floats) -> Floats:
        """Return what each slot of `features` (slots, 3, C) pays each row of the readout."""
        return self._paid(described(self.weights, features))

    def _paid(self, vectors: Floats) -> Floats:
        live = np.ones(self.weights["bias"].shape, np.float32)
        live[: len(self.classes)] = self.live
        return paid(self.weights, vectors) * live

    def similarities(self, features: Floats, match: Match) -> Floats:
        assert isinstance(match, CloseUpMatch)
        return match.similarities

    def judged(self, features: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the classes' contributions and similarities, and the recognition score."""
        count, vectors = len(self.classes), described(self.weights, features)
        every, cosines = self._paid(vectors), cosines_to(self.weights["means"][:count], vectors)
        return every[:count], cosines, recognition(every.sum(axis=1), cosines)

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

    def switched_off(self, label: int, concept: int) -> Self:
        vectors = self.vectors.copy()
        vectors[self.rows[label][concept]] = 0
        return replace(self, vectors=vectors)

    def without(self, label: int) -> Self:
        """Remove a class, and keep its readout as one for photos of no class."""
        return replace(self._only_others(label), weights=moved_last(self.weights, label))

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


def paid(weights: Weights, vectors: Floats) -> Floats:
    """Return what each slot of `vectors` (slots, D) pays each row. A row's sum is at most 1."""
    scores = (weights["readout"] * vectors).sum(axis=2) + weights["bias"]
    return scores.clip(0, 1 / vectors.shape[0]) * _present(vectors).T


def cosines_to(means: Floats, vectors: Floats) -> Floats:
    """Return the cosine of a photo's `vectors` (slots, D) to each class's mean."""
    own = vectors.reshape(-1)
    return unit(means.reshape(len(means), -1)) @ own / np.sqrt((own * own).sum() + TINY)


def recognition(logits: Floats, cosines: Floats) -> Floats:
    """Return the geometric mean of the best class's logit and cosine, or 0 if an outlier wins.

    The logit is low for a new class of the same kind, and the cosine for a thing of another.
    """
    own = logits[: cosines.shape[0]]
    return np.sqrt(((own >= logits.max()) * own * cosines.clip(min=0)).max())


def _whitened(weights: Weights, features: Floats) -> Floats:
    by_feature = (features - weights["centre"]).transpose(1, 0, 2)
    return (by_feature @ weights["whitening"]).transpose(1, 0, 2)


def _present(vectors: Floats) -> Floats:
    return (np.abs(vectors).max(axis=1, keepdims=True) > 0) * np.float32(1)
