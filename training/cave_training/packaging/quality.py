"""A model's figures on photos that it did not fit, and warnings that each name the next step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cave.arrays import Bools
from cave.head.base import Head
from cave.head.inspection import InspectionHead
from cave_training.data.dataset import HELD_OUT, TRAIN
from cave_training.evaluation.figures import FOLDS, Figure, proportion
from cave_training.learners.base import Validation
from cave_training.learners.entries import auroc

BEHIND = 0.02  # A smaller gap in accuracy is often chance.
FAR_BEHIND = 0.1
LEAST_GROUPS = 10  # With fewer groups, a class's accuracy is known to no better than 30 points.
MOST_NAMED = 5
OWN = "accuracy", "passed", "escaped"  # One of these is measured on any photos.

# A warning says on which photos it was found, and holds until those are measured again.
WHERE = {
    "boxed": "on `val`",
    HELD_OUT: "on the photos that calibrated it",
    FOLDS: "in cross-validation",
}
EARLIER = "Before it was edited: "
UNCHECKED = (
    "It was not calibrated after its last edit, so its threshold and its probabilities may be "
    "off, and it refuses miss_rate. Run `cave-train edit --data` with photos that it did not fit."
)


def answer_figures(
    head: Head, folded: Validation | None, held: Validation | None
) -> dict[str, Any]:
    figures: dict[str, Figure] = {}
    for name, found in (FOLDS, folded), (HELD_OUT, held):
        if not found or found.source == TRAIN:
            continue
        if head.normal is not None:
            figures |= {f"{key}.{name}": own for key, own in _inspected(head, found).items()}
            if len(set(found.truth) - {head.normal}) < 2:  # There are no kinds to tell apart.
                continue
        groups = found.groups if name == HELD_OUT else None
        figures[f"accuracy.{name}"] = proportion(_right(found), groups)
        if (found.baseline >= 0).any():
            figures[f"baseline.{name}"] = proportion(found.baseline == found.truth)
    return {name: figure.model_dump() for name, figure in figures.items()}


def _inspected(head: Head, found: Validation) -> dict[str, Figure]:
    assert head.normal is not None and found.groups is not None
    chances, good = head.calibration.probabilities(found.logits), found.truth == head.normal
    rulings = (head.ruling(own, True, None) for own in chances)
    passed = np.array([ruling and ruling.outcome == "pass" for ruling in rulings])
    figures = {
        name: proportion(passed[own], found.groups[own])
        for name, own in (("escaped", ~good), ("passed", good))
        if own.any()
    }
    if (area := auroc(found, head.normal)) is not None:
        figures["auroc"] = Figure(value=area, n=len(set(found.groups)), percent=True)
    return figures


def rates_of(head: Head) -> str:
    """Say how a model with a normal class decides. Return nothing for any other."""
    if not isinstance(head, InspectionHead):
        return ""
    alarms = f"a false alarm rate of {100 * head.false_alarm_rate:g}%"
    if not head.miss_rate:
        return (
            f"It decides at {alarms}, which is an estimate. It has seen too few defects to say "
            "how many will pass."
        )
    return (
        f"It decides at a miss rate of {100 * head.miss_rate:g}% and {alarms}. They are "
        "estimates, as far as they come from cross-validation."
    )


def still_standing(warnings: list[str], measured: Mapping[str, Any]) -> list[str]:
    """Return the earlier `warnings` that the newly `measured` figures do not replace."""

    def condition(line: str) -> str:
        return next((name for name, words in WHERE.items() if words in line), FOLDS)

    conditions = {name.partition(".")[2] or "boxed" for name in measured if name.startswith(OWN)}
    return [w for w in warnings if w == UNCHECKED or condition(w) not in conditions]


def poor_figures(figures: Mapping[str, Any], classes: int) -> list[str]:
    """Warn of an accuracy at chance, far under the folds', or under a linear classifier's."""
    lines, folded = [], figures.get(f"accuracy.{FOLDS}")
    for condition, where in WHERE.items():
        if not (entry := figures.get(f"accuracy.{condition}")):
            continue
        ours, linear = Figure.model_validate(entry), figures.get(f"baseline.{condition}")
        if classes > 1 and (ours.low or 0) <= 1 / classes:
            lines.append(
                f"It may be no better than guessing: {ours.text()} right {where}, of {ours.n}. "
                "Look for wrong labels with `cave-train audit`, and train on more such photos."
            )
        elif folded and (ours.high or 1) < folded["value"] - FAR_BEHIND:
            lines.append(
                f"It is right for only {ours.text()} {where}, where its training photos promised "
                f"{folded['value']:.1%}. Add photos like those to the data, and train it again."
            )
        if linear and ours.value < linear["value"] - BEHIND:
            lines.append(
                f"It is worse than a linear classifier on the same backbone {where}: "
                f"{ours.text()} right, against {linear['value']:.1%}. Run `cave-train evaluate` "
                "to see its mistakes, and add photos of the classes that it confuses."
            )
    return lines


def weaknesses(found: Validation, classes: list[str]) -> list[str]:
    lines, linear = [], (found.baseline == found.truth).mean()
    if found.settings.get("reading") == "object" and _right(found).mean() < linear - BEHIND:
        lines.append(
            "It reads only the object, and the linear classifier reads the background too. "
            "If what tells your classes apart lies outside its heatmaps, add --set reading=whole."
        )
    if few := [
        f"{c} ({n})"
        for c, n in zip(classes, found.group_counts, strict=True)
        if 0 < n < LEAST_GROUPS
    ]:
        more = f", and {len(few) - MOST_NAMED} more" if len(few) > MOST_NAMED else ""
        lines.append(
            f"These classes are too small to measure, with photos of under {LEAST_GROUPS} "
            f"subjects: {', '.join(few[:MOST_NAMED])}{more}. Add photos of more subjects."
        )
    return lines


def _right(found: Validation) -> Bools:
    return (found.logits.argmax(axis=1) == found.truth) & found.logits.any(axis=1)
