"""What CAVE and every rival have in common, so that each metric runs on all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from cave.arrays import Bools, Floats
from cave.engine import Reading
from cave_training.discovery.masking import Masking


class Found(NamedTuple):
    """One concept in one photo."""

    map: Floats  # H, W, on the canvas
    importance: float  # to the class's logit, here
    lead: float | None = None  # over the other classes; only CAVE has one


class Classifier(Protocol):
    classes: list[str]

    def logits(self, reading: Reading, kept: Bools, masking: Masking) -> Floats:
        """(n, classes), when only the pixels in each of `kept` (n, H, W) are shown."""


class Explainer(Protocol):
    def explain(self, reading: Reading, name: str) -> dict[int, Found]:
        """The concepts of the class `name` that the framed photo shows."""


@dataclass(frozen=True)
class Cave:
    classes: list[str]
    attribute: Callable[[Reading, int, list[int]], Floats]
    top: int | None = None  # trace only each class's first concepts

    def explain(self, reading: Reading, name: str) -> dict[int, Found]:
        label = self.classes.index(name)
        contributions = reading.match.contributions[label]
        present = np.flatnonzero(contributions[: self.top]).tolist()
        if not present:
            return {}
        maps = self.attribute(reading, label, present)
        return {
            i: Found(values, float(contributions[i]), reading.lead(label, i))
            for i, values in zip(present, maps, strict=True)
        }
