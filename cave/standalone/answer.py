"""Add the label and the decision to a graph, as `Head.ruling` makes them."""

import numpy as np

from cave.arrays import Ints
from cave.graph.builder import Operand
from cave.graph.standard import Standard
from cave.head.base import Head
from cave.head.inspection import InspectionHead

OUTCOMES = "", "review", "accept", "pass", "reject"


def add_answer(
    add: Standard, head: Head, chances: str, recognition: str, rate: float | None
) -> None:
    """Add the outputs `label` and `decision`, from the `chances` (1, classes)."""
    labelled = add(
        "And",
        add("Greater", recognition, 0.0),
        add("GreaterOrEqual", recognition, head.calibration.threshold),
    )
    best = add("ArgMax", chances, axis=1, keepdims=0)
    number = add("Where", labelled, best, np.array(len(head.classes)))
    add("Gather", np.array([*head.classes, ""], object), number, output="label")

    outcome: Operand = _numbers("")[0]
    if isinstance(head, InspectionHead):
        normal, defect = _plausible(add, head, chances, best, rate or head.miss_rate)
        clear = add("And", labelled, add("Xor", normal, defect))
        outcome = add(
            "Where", clear, add("Where", normal, *_numbers("pass", "reject")), *_numbers("review")
        )
    elif rate and head.conformal:
        kept = add("GreaterOrEqual", chances, head.conformal.cutoffs(rate, len(head.classes)))
        kept = add("Max", add.floats(kept), add.winners(chances, len(head.classes)))
        clear = add("And", labelled, add("Less", add.total(kept, 1, keep=False), 1.5))
        outcome = add("Where", clear, *_numbers("accept", "review"))
    add("Gather", np.array(OUTCOMES, object), outcome, output="decision")


def _plausible(
    add: Standard, head: InspectionHead, chances: str, best: str, rate: float | None
) -> tuple[str, str]:
    """Say whether the normal class is plausible, and whether any defect is."""
    normal, count = head.normal or 0, len(head.classes)
    others = add("MatMul", chances, 1.0 * (np.arange(count) != normal))
    unusual = add("Greater", others, head.alarm_limit(head.false_alarm_rate))
    if not (rate and head.conformal):
        return add("Not", unusual), unusual
    own, first = (
        add("Gather", chances, np.array(normal), axis=1),
        add("Equal", best, np.array(normal)),
    )
    kept = add("GreaterOrEqual", own, head.conformal.cutoffs(rate, count)[normal])
    defect = add("GreaterOrEqual", others, head.conformal.defect_cutoff(rate, normal))
    return add("Or", kept, first), add("Or", add("Or", defect, unusual), add("Not", first))


def _numbers(*outcomes: str) -> list[Ints]:
    return [np.array([OUTCOMES.index(outcome)]) for outcome in outcomes]
