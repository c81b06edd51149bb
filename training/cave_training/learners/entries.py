"""The objects that a model remembers, and their answers from fits that left them out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from cave.arrays import Bools, Floats, Ints, Weights
from cave.geometry.camera import Pose
from cave.head.base import Head
from cave.photos.box import Box
from cave_training.data.dataset import HELD_OUT, Object, key_of
from cave_training.learners.base import Validation
from cave_training.learners.folds import FOLDS

ALWAYS, NEVER = FOLDS, -1  # the folds of an object that is in every fit, and of one that calibrates
UNUSED = -1  # the label of an object that is left out


class Entry(NamedTuple):
    """What is known of one object, apart from its features."""

    sha256: str
    box: Box
    label: str  # empty for a photo of no class
    group: int
    fold: int
    taught: bool = False  # whether the model is made to get it right
    left_out: bool = False
    marks: tuple[tuple[float, float], ...] = ()  # of its defects, as shares of its box
    angles: tuple[float, float, float] | None = None  # of its viewpoint, if that was given

    @classmethod
    def of(cls, item: Object, fold: int) -> "Entry":
        return cls(item.photo.sha256, item.box, item.label, group_of(item.photo.group_key), fold)

    def facing(self, pose: Pose | None) -> "Entry":
        return self._replace(angles=(pose.azimuth, pose.elevation, pose.theta) if pose else None)

    @property
    def key(self) -> str:
        return key_of(self.sha256, self.box)

    @property
    def fitted(self) -> bool:
        return not self.left_out and self.fold != NEVER

    @property
    def calibrates(self) -> bool:
        return not self.left_out and self.fold == NEVER


@dataclass(frozen=True)
class Answered(ABC):
    head: Head
    entries: list[Entry]
    labels: Ints  # for each object: a class, one more for no class, or UNUSED
    folds: Ints
    contributions: Floats  # objects, classes, slots
    recognition: Floats

    @cached_property
    def logits(self) -> Floats:
        return self.contributions.sum(axis=2, dtype=float)

    @property
    def known(self) -> Bools:
        return (self.labels != UNUSED) & (self.labels < len(self.head.classes))

    @property
    def folded(self) -> Bools:
        return (self.folds != ALWAYS) & (self.folds != NEVER)

    @property
    def scored(self) -> Bools:
        """Mark the objects that cross-validation measures."""
        return self.known & self.folded

    @property
    def right(self) -> Bools:
        return self.scored & (self.logits.argmax(axis=1) == self.labels) & self.logits.any(axis=1)

    @abstractmethod
    def validation(self, with_linear: bool = True) -> Validation:
        """Return the folds' answers. A linear classifier's may take far longer than the rest."""

    def linear(self, before: Weights | None) -> Weights | None:
        """Return the linear classifier for these labels."""
        return before

    def held_out(self) -> Validation | None:
        never = self.folds == NEVER
        return replace(self._answers(never), source=HELD_OUT) if self.known[never].any() else None

    def _answers(self, objects: Bools) -> Validation:
        own, count = objects & self.known, len(self.head.classes)
        truth, groups = self.labels[own], np.array([entry.group for entry in self.entries])[own]
        return Validation(
            truth,
            self.logits[own],
            self.recognition[own],
            self.recognition[objects & (self.labels == count)],
            np.full(len(truth), UNUSED),
            [len(np.unique(groups[truth == label])) for label in range(count)],
            {},
            np.unique(groups, return_inverse=True)[1],
        )


def directions_in(entries: Iterable[Entry]) -> dict[str, Pose]:
    return {each.key: Pose(*each.angles) for each in entries if each.angles and each.fitted}


def group_of(name: str) -> int:
    """Number a group. Its name may be a person's, which a bundle must not hold."""
    return int(sha256(name.encode()).hexdigest()[:12], 16)


def auroc(found: Validation, normal: int) -> float | None:
    """Return the chance that a defect scores worse than a normal photo, if there are both."""
    bad = found.truth != normal
    return (
        float(roc_auc_score(bad, -found.logits[:, normal])) if bad.any() and not bad.all() else None
    )
