"""A model's figures on photos that it did not fit, and warnings that each name the next step."""

from collections.abc import Mapping
from typing import Any

from cave.arrays import Bools
from cave_training.data.dataset import HELD_OUT
from cave_training.evaluation.figures import FOLDS, Figure, proportion
from cave_training.learners.base import Validation

BEHIND = 0.02  # A smaller gap in accuracy is often chance.
FAR_BEHIND = 0.1
LEAST_GROUPS = 10  # With fewer groups, a class's accuracy is known to no better than 30 points.
MOST_NAMED = 5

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


def answer_figures(folded: Validation | None, held: Validation | None) -> dict[str, Any]:
    figures = {}
    if folded:
        figures[f"accuracy.{FOLDS}"] = proportion(_right(folded))
        if (folded.baseline >= 0).any():
            figures[f"baseline.{FOLDS}"] = proportion(folded.baseline == folded.truth)
    if held and held.source == HELD_OUT:
        figures[f"accuracy.{HELD_OUT}"] = proportion(_right(held), held.groups)
    return {name: figure.model_dump() for name, figure in figures.items()}


def still_standing(warnings: list[str], measured: Mapping[str, Any]) -> list[str]:
    """Return the earlier `warnings` that the newly `measured` figures do not replace."""

    def condition(line: str) -> str:
        return next((name for name, words in WHERE.items() if words in line), FOLDS)

    return [w for w in warnings if w == UNCHECKED or f"accuracy.{condition(w)}" not in measured]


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
