"""A model's cross-validated figures, and warnings about its weaknesses."""

from collections.abc import Mapping
from typing import Any

from cave_training.evaluation.figures import FOLDS, Figure, proportion
from cave_training.learners.base import Validation

BEHIND = 0.02  # A smaller gap in accuracy is often chance.
LEAST_GROUPS = 10  # With fewer groups, a class's accuracy is known to no better than 30 points.
MOST_NAMED = 5


def fold_figures(found: Validation) -> dict[str, Figure]:
    right = (found.logits.argmax(axis=1) == found.truth) & found.logits.any(axis=1)
    figures = {f"accuracy.{FOLDS}": proportion(right)}
    if (found.baseline >= 0).any():
        figures[f"baseline.{FOLDS}"] = proportion(found.baseline == found.truth)
    return figures


def behind_linear(figures: Mapping[str, Any]) -> list[str]:
    """Warn if a linear classifier beats the model, on any `val` split or in cross-validation."""
    found = []
    for condition, where in ("boxed", "on `val`"), (FOLDS, "in cross-validation"):
        ours, linear = (figures.get(f"{name}.{condition}") for name in ("accuracy", "baseline"))
        if ours and linear and ours["value"] < linear["value"] - BEHIND:
            found.append(
                f"It is worse than a linear classifier on the same backbone {where}: "
                f"{ours['value']:.1%} right, against {linear['value']:.1%}."
            )
    return found


def weaknesses(found: Validation, classes: list[str]) -> list[str]:
    lines, accuracy = [], fold_figures(found)[f"accuracy.{FOLDS}"]
    if len(set(found.truth)) > 1 and (accuracy.low or 0) <= 1 / len(classes):
        lines.append(
            f"It may be no better than guessing: {accuracy.text()} right in cross-validation."
        )
    linear = (found.baseline == found.truth).mean()
    if found.settings.get("reading") == "object" and accuracy.value < linear - BEHIND:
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
