"""Is the label right: with a box, without one, under other conditions, and for unknown things."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from sklearn.metrics import roc_auc_score

from cave_training.evaluation.conditions import CLEAN, WHOLE
from cave_training.evaluation.figures import (
    Figure,
    Findings,
    calibration_error,
    proportion,
    reliability,
    resampled,
)
from cave_training.evaluation.trial import OWN, Scores, Trial


def measure_accuracy(trial: Trial, findings: Findings) -> Scores:
    """Returns the scores of the clean objects, one row for each."""
    scores = trial.score(trial.objects, CLEAN)
    record_accuracy(findings, CLEAN, scores)
    right, logits, classes = scores.right(), scores.logits[OWN], trial.method.classes

    groups = defaultdict(list)
    for item, hit in zip(trial.objects, right, strict=True):
        for column, value in (("class", item.label), *item.tags):
            groups[column, value].append(hit)
    by_column = findings.details.setdefault("groups", {})
    for (column, value), hits in sorted(groups.items()):
        by_column.setdefault(column, {})[value] = proportion(hits).model_dump()

    confusion = np.zeros((len(classes), len(classes) + 1), int)
    np.add.at(confusion, (scores.truth, np.where(logits.any(axis=1), logits.argmax(axis=1), -1)), 1)
    findings.details["confusion"] = {
        "truth": classes,
        "predicted": [*classes, "no match"],
        "counts": confusion.tolist(),
    }

    confidence = scores.confidence
    findings.figures["calibration_error"] = resampled(
        lambda rows: calibration_error(confidence[rows], right[rows]), len(right), percent=True
    )
    findings.details["reliability"] = [
        {"n": int(count), "confidence": claimed / count, "accuracy": earned / count}
        for count, claimed, earned in zip(*reliability(confidence, right), strict=True)
        if count
    ]
    _measure_without_boxes(trial, findings, scores)
    return scores


def measure_conditions(trial: Trial, findings: Findings, conditions: Iterable[str]) -> None:
    for condition in conditions:
        record_accuracy(findings, condition, trial.score(trial.objects, condition))


def _measure_without_boxes(trial: Trial, findings: Findings, boxed: Scores) -> None:
    if not trial.dominant:
        reason = "no object is alone in its photo and fills 15% of it"
        findings.skipped |= {f"{OWN}.{WHOLE}": reason, "rejection": reason}
        return
    unboxed = all(item.box == item.scene.whole for item in trial.objects)
    whole = (
        boxed
        if unboxed and len(trial.dominant) == len(trial.objects)
        else trial.score(trial.dominant, WHOLE)
    )
    record_accuracy(findings, WHOLE, whole)
    findings.figures["kept"] = proportion(whole.recognised)
    if not trial.strangers:
        findings.skipped["rejection"] = (
            "there are no photos without a known class: add background.csv, or --background"
        )
        return
    strangers = trial.score_strangers()
    findings.figures["rejection"] = proportion(~strangers.recognised)
    kinds = np.array([scene.kind or "own" for scene in trial.strangers])
    for kind in np.unique(kinds) if len(set(kinds)) > 1 else ():
        findings.figures[f"rejection.{kind}"] = proportion(~strangers.recognised[kinds == kind])
    known = np.repeat([1, 0], [len(whole.recognition), len(strangers.recognition)])
    area = roc_auc_score(known, np.concatenate([whole.recognition, strangers.recognition]))
    findings.figures["rejection_auroc"] = Figure(value=area, n=len(known))


def record_accuracy(findings: Findings, condition: str, scores: Scores) -> None:
    for model in scores.logits:
        findings.figures[f"{model}.{condition}"] = proportion(scores.right(model))
