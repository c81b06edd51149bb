"""What the gated head and the inspection head share: a logit is a weighted mean over the cells.

The weights are the gate. Classes do not compete for a cell, so it may pay several.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from cave.arrays import Bools, Floats, Weights
from cave.graph.standard import NEVER, Standard
from cave.head.base import CellHead, Rule, prefixed
from cave.head.match import Match

PREFIX = "gated."  # A bundle stores the weights under this, beside the concepts.
FAINT = 0.1  # This much of a usual cell's share of the gate is taken off every cell's.
USUAL_CONCEPTS = 20  # The data decides the number of concepts, so a request may not know it.


@dataclass(frozen=True)
class ReadoutMatch(Match):
    """The match of a head whose readout pays every class, so that each sees its own payments."""

    familiarity: float  # how near the photo is to what training saw
    seen_by: Callable[[int], Match]

    def _recognition(self) -> float:
        return self.familiarity

    def of(self, label: int) -> Match:
        return self.seen_by(label)


@dataclass(frozen=True)
class PooledMatch(ReadoutMatch):
    """A pooled head's match, which has the fields of `Match` as the top class sees them."""

    gate: Floats  # h, w; it adds up to 1, or to 0 if no cell may pay
    scores: Floats  # h, w, classes; at most 1, and negative where a cell speaks against one

    def strengths(self, label: int, concept: int) -> Floats:
        own = self.of(label)
        return own.payments * (own.nearest.cosines + 1)

    def support(self, label: int, concept: int, row: int) -> Floats:
        return self.paid_for(label, concept)

    def lead(self, label: int, concept: int) -> float:
        scores = self.scores[self.cells(label, concept)]
        others = np.delete(scores, label, axis=1).max(axis=1, initial=0)
        return float((scores[:, label] - others).mean())


@dataclass(frozen=True)
class PooledHead(CellHead):
    """A head with `weights` of its own, which docs/bundle.md lists."""

    shares_parts = True
    threshold_limit = 0.66

    payment: Rule = "gate"
    weights: Weights = field(default_factory=dict)

    def contrast(
        self, match: Match, labels: tuple[int, int], cosines: Sequence[Floats]
    ) -> tuple[Floats, tuple[Bools, Bools]]:
        """Return the leads in payment. A cell pays both classes, and the better paid wins it."""
        leads = match.paid_to(labels[0]) - match.paid_to(labels[1])
        return leads, (leads > 0, leads < 0)

    def logits_without(self, features: Floats, match: Match, label: int) -> Floats:
        return match.logits[label] - match.contributions[label]

    def thresholded(self, scores: Floats) -> Floats:
        """Leave out the zeros, since a photo taken for an outlier scores 0 at any threshold."""
        return scores[scores > 0] if scores.any() else scores

    def tensors(self) -> Weights:
        own = {name: values.astype(np.float32) for name, values in self.weights.items()}
        return super().tensors() | prefixed(PREFIX, own)

    @property
    def most_listed(self) -> int:
        return max(self.most_concepts, USUAL_CONCEPTS)


def shares_of(logits: Floats, allowed: Bools) -> Floats:
    """Take a softmax over the `allowed` entries of the last axis, and cut off its tail."""
    logits = np.where(allowed, logits.astype(float), -np.inf)
    shares = np.exp(logits - logits.max(axis=-1, keepdims=True))
    usual = (shares**2).sum(axis=-1, keepdims=True) / shares.sum(axis=-1, keepdims=True)
    shares = (shares - FAINT * usual).clip(min=0)
    return shares / shares.sum(axis=-1, keepdims=True)


def exported_shares(add: Standard, logits: str, allowed: str) -> str:
    """Add `shares_of` to a graph, along the first axis."""
    shares = add("Softmax", add("Where", allowed, logits, NEVER), axis=0)
    usual = add.total(add("Mul", shares, shares), 0)
    shares = add("Relu", add("Sub", shares, add("Mul", usual, FAINT)))
    shares = add("Mul", shares, add.floats(allowed))
    return add("Div", shares, add("Max", add.total(shares, 0), 1e-30))
