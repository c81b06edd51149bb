"""Measure the decisions at a stated miss rate. Intervals count groups, and not photos."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cave.answers import Decision
from cave.arrays import Bools, Floats, Ints
from cave.head.base import Head
from cave.verdict import decide
from cave_training.data.dataset import Object
from cave_training.data.groups import group_numbers
from cave_training.evaluation.figures import Figure, Results, proportion
from cave_training.evaluation.trial import OWN, Scores

USUAL_RATE = 0.1
RATES = 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3


class Cases(NamedTuple):
    """The photos that decisions are measured on."""

    head: Head
    probabilities: Floats
    labelled: Bools
    truth: Ints
    groups: Ints

    @classmethod
    def of(cls, head: Head, objects: Sequence[Object], scores: Scores) -> "Cases":
        chances = head.calibration.probabilities(scores.logits[OWN])
        return cls(head, chances, scores.recognised, scores.truth, group_numbers(objects))

    def decided(self, rate: float | None, alarms: float | None = None) -> list[Decision]:
        answers = zip(self.probabilities, self.labelled, strict=True)
        return [found for each in answers if (found := decide(self.head, *each, rate, alarms))]

    @property
    def least_rate(self) -> float | None:
        head = self.head
        return head.conformal.least_rate(head.classes, head.normal) if head.conformal else None

    def curve(
        self, rate: float | None, figures: Callable[[float], dict[str, Figure]]
    ) -> list[dict[str, object]]:
        """Return the `figures` at each miss rate that the model supports."""
        if not (least := self.least_rate):
            return []
        return [
            {"miss_rate": each} | {name: own.model_dump() for name, own in figures(each).items()}
            for each in sorted({rate or least, least, *(each for each in RATES if each > least)})
        ]


def measure_decisions(cases: Cases, rate: float | None, results: Results) -> list[Decision]:
    """Record how a model with no normal class decides, and return its decisions, if any."""
    if not (least := cases.least_rate):
        if cases.head.conformal:
            results.skipped["decisions"] = "some class had no photo to calibrate the model"
        return []

    def figures(rate: float) -> dict[str, Figure]:
        decisions, names = cases.decided(rate), cases.head.classes
        pairs = zip(cases.truth, decisions, strict=True)
        missed = [names[label] not in each.plausible for label, each in pairs]
        size = np.mean([len(each.plausible) for each in decisions])
        return {
            "missed": proportion(missed, cases.groups),
            "review": proportion([each.outcome == "review" for each in decisions], cases.groups),
            "plausible": Figure(value=size, n=len(np.unique(cases.groups))),
        }

    rate = rate or max(least, USUAL_RATE)
    results.figures |= figures(rate)
    results.details["decisions"] = {"miss_rate": rate, "curve": cases.curve(rate, figures)}
    return cases.decided(rate)
