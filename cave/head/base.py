"""The base of every head. Nothing outside a head's own file needs to know which it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from cave.arrays import Bools, Floats, Ints, Weights, unit
from cave.graph.standard import Standard
from cave.graph.threads import one_blas_thread
from cave.head.boxes import PREFIX, Boxes
from cave.head.calibration import UNCALIBRATED, Calibration
from cave.head.conformal import Conformal
from cave.head.match import BACKGROUND, Match, Nearest

# A cell pays its cosine to a concept (Eq. 2), or its lead over every other owner's.
Payment = Literal["match", "lead"]
Rule = Literal[Payment, "gate", "close-ups"]  # The gate is a pooled head's.
Hidden = Bools | np.bool_
Outcome = Literal["accept", "pass", "reject", "review"]


class Paid(NamedTuple):
    """The names of a head's outputs in an exported graph."""

    payments: str  # cells, classes
    winners: str  # cells, classes, concepts: 1 for the one that takes that payment
    recognition: str  # 1, 1


class Defect(NamedTuple):
    """A place that is not normal."""

    cells: Bools
    height: Floats  # h, w: how far each cell is over the level of the defect's edge
    label: int  # the class that it is most like
    probability: float
    novel: bool  # whether it is like no defect that training saw


class Ruling(NamedTuple):
    plausible: Bools  # the classes that cannot be ruled out
    outcome: Outcome
    miss_rate: float | None
    false_alarm_rate: float | None = None


@dataclass(frozen=True)
class Head(ABC):
    """A model's concepts. A class may have any number, numbered in the order of the rows."""

    # Whether a part is the same in every class, so that one that is out of sight tells nothing.
    shares_parts: ClassVar[bool] = False
    # Held-out photos often share a day and a place with fitted ones, and so match too well.
    # A threshold on cosines is therefore at most this share of their usual score.
    threshold_limit: ClassVar[float] = 0.72

    classes: list[str]
    vectors: Floats  # K, C; of unit length, or zero for a concept that is switched off
    owners: Ints  # K: each row's class, or BACKGROUND
    calibration: Calibration = UNCALIBRATED
    names: Sequence[Sequence[str]] = ()  # for each class, if its concepts have any
    payment: Rule = "match"
    boxes: Boxes | None = None
    conformal: Conformal | None = None  # for decisions at a miss rate
    normal: int | None = None  # the class that is the absence of the others

    @abstractmethod
    def similarities(self, features: Floats, match: Match) -> Floats:
        """Return a cosine to each class, which ranks even those that scored nothing."""

    @abstractmethod
    def logits_without(self, features: Floats, match: Match, label: int) -> Floats:
        """Return the class's logit with each of its concepts in turn made background."""

    def defects(self, match: Match) -> list[Defect] | None:
        """List the places that are not normal, the worst first, if there is a normal class."""
        return None

    def ruling(
        self, probabilities: Floats, labelled: bool, rate: float | None, alarms: float | None = None
    ) -> Ruling | None:
        """Decide on a photo at a miss `rate`. Only a normal class has a rate of false `alarms`."""
        if not rate:
            return None
        assert self.conformal
        plausible = self.conformal.plausible(probabilities, rate, None)
        return Ruling(plausible, "accept" if plausible.sum() == 1 and labelled else "review", rate)

    def thresholded(self, scores: Floats) -> Floats:
        """Return those of the recognition `scores` whose label a threshold can change."""
        return scores

    def usual_score(self, scores: Floats) -> float:
        """Return the recognition score of which `threshold_limit` is a share."""
        return float(np.median(scores))

    def tensors(self) -> Weights:
        """Return the arrays that a bundle stores."""
        own: Weights = {"vectors": self.vectors.astype("f"), "owners": self.owners.astype(np.int32)}
        return own | (prefixed(PREFIX, self.boxes.weights) if self.boxes else {})

    def with_concepts(self, concepts: Sequence[Floats]) -> Self:
        """Give the classes other concepts, which have no names. The background stays."""
        vectors, owners = stacked(concepts, self.concepts(BACKGROUND))
        return replace(self, vectors=vectors, owners=owners, names=())

    def reordered(self, label: int, order: Ints) -> Self:
        """Put one class's concepts in a new order."""
        rows = np.arange(len(self.owners))
        rows[self.rows[label]] = self.rows[label][order]
        return self._only(rows)

    def _only(self, rows: Ints | Bools) -> Self:
        return replace(self, vectors=self.vectors[rows], owners=self.owners[rows])

    def concepts(self, owner: int) -> Floats:
        return self.vectors[self.owners == owner]

    def name(self, label: int, concept: int) -> str:
        return self.names[label][concept] if self.names else f"concept {concept}"

    @cached_property
    def rows(self) -> list[Ints]:
        """The rows of each class's concepts."""
        return [np.flatnonzero(self.owners == label) for label in range(len(self.classes))]

    @cached_property
    def off(self) -> Ints:
        """The rows that never win. They stay, so that the others keep their numbers."""
        return np.flatnonzero(~self.vectors.any(axis=1))

    @property
    def most_concepts(self) -> int:
        return max(map(len, self.rows))

    @property
    def most_listed(self) -> int:
        """The most concepts that a request may ask for."""
        return self.most_concepts

    @one_blas_thread
    def cosines(self, features: Floats) -> Floats:
        """Return the cosines (n, K) of the n cells of `features` (C, ...) to every concept."""
        cosines = unit(features.reshape(len(features), -1).T) @ self.vectors.T
        cosines[:, self.off] = -1
        return cosines


class CellHead(Head):
    """A head that scores the cells of one pass over the canvas."""

    # Whether a cell's own place is what it tells of, so that only an exact heatmap is traced.
    local: ClassVar[bool] = False

    @abstractmethod
    def match(self, features: Floats, counted: Bools, hidden: Hidden = np.False_) -> Match:
        """Match the `counted` cells of `features` (C, h, w) to the concepts.

        Those that are `hidden` pay nothing, since grey paint could pass for a class's own.
        """

    @abstractmethod
    def exported(self, add: Standard, cells: str, counted: str) -> Paid:
        """Add `match` to a graph, for unit `cells` (n, C) and `counted` (n, 1)."""

    @abstractmethod
    def directions(self, nearest: Nearest, features: Floats | None = None) -> Floats:
        """Return the direction (h, w, C) in which each cell's unit feature would pay more.

        Only a head that is not linear needs the `features`.
        """

    @abstractmethod
    def contrast(
        self, match: Match, labels: tuple[int, int], cosines: Sequence[Floats]
    ) -> tuple[Floats, tuple[Bools, Bools]]:
        """Return the first class's lead over the second in each cell, and the cells of each.

        `cosines` has each cell's best cosine to each of the two.
        """


class EditableHead(Head):
    """A head whose concepts and classes can be changed without training."""

    @abstractmethod
    def without(self, label: int) -> Self:
        """Remove a class, in such a way that its objects do not go to the next best one."""

    def _only_others(self, label: int) -> Self:
        """Remove a class's name and its concepts."""
        owners = self.owners[kept := self.owners != label]
        return replace(
            self,
            classes=[name for n, name in enumerate(self.classes) if n != label],
            vectors=self.vectors[kept],
            owners=owners - (owners > label),
        )

    def with_class(self, name: str, concepts: Floats) -> Self:
        owners = np.append(self.owners, np.full(len(concepts), len(self.classes)))
        vectors = np.vstack([self.vectors, concepts])
        return replace(self, classes=[*self.classes, name], vectors=vectors, owners=owners)

    def switched_off(self, label: int, concept: int) -> Self:
        """Make a concept background. If it were only deleted, its siblings would take its cells."""
        row = self.rows[label][concept]
        vectors = np.vstack([self.vectors, self.vectors[row]])
        vectors[row] = 0
        return replace(self, vectors=vectors, owners=np.append(self.owners, BACKGROUND))


def stacked(concepts: Sequence[Floats], background: Floats) -> tuple[Floats, Ints]:
    """Return the vectors and owners for each class's (D, C) concepts and the background's."""
    groups = [*concepts, background]
    owners = np.repeat([*range(len(concepts)), BACKGROUND], list(map(len, groups)))
    return np.concatenate(groups), owners


def prefixed(prefix: str, weights: Weights) -> Weights:
    return {prefix + name: values for name, values in weights.items()}


def under(prefix: str, weights: Weights) -> Weights:
    return {k.removeprefix(prefix): values for k, values in weights.items() if k.startswith(prefix)}
