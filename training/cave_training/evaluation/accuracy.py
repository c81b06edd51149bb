"""Measure accuracy with a box, without one and under other conditions, and outlier rejection."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from sklearn.metrics import roc_auc_score

from cave_training.evaluation.conditions import CLEAN, WHOLE
from cave_training.evaluation.figures import (
    Figure,
    Results,
    calibration_error,
    proportion,
    reliability,
    resampled,
)
from cave_training.evaluation.trial import OWN, Scores, Trial


def measure_accuracy(trial: Trial, results: Results) -> Scores:
    """Record accuracy, calibration and rejection, and return the scores of the clean objects."""
    scores = trial.score(trial.objects, CLEAN)
    record_accuracy(results, CLEAN, scores)
    right, logits, classes = scores.right(), scores.logits[OWN], trial.method.classes

    groups = defaultdict(list)
    for item, hit in zip(trial.objects, right, strict=True):
        for column, value in (("class", item.label), *item.tags):
            groups[column, value].append(hit)
    by_column = results.details.setdefault("groups", {})
    for (column, value), hits in sorted(groups.items()):
        by_column.setdefault(column, {})[value] = proportion(hits).model_dump()

    confusion = np.zeros((len(classes), len(classes) + 1), int)
    np.add.at(confusion, (scores.truth, np.where(logits.any(axis=1), logits.argmax(axis=1), -1)), 1)
    results.details["confusion"] = {
        "truth": classes,
        "predicted": [*classes, "no match"],
        "counts": confusion.tolist(),
    }

    confidence = scores.confidence
    results.figures["calibration_error"] = resampled(
        lambda rows: calibration_error(confidence[rows], right[rows]), len(right), percent=True
    )
    results.details["reliability"] = [
        {"n": int(count), "confidence": claimed / count, "accuracy": earned / count}
        for count, claimed, earned in zip(*reliability(confidence, right), strict=True)
        if count
    ]
    _measure_without_boxes(trial, results, scores)
    return scores


def measure_conditions(trial: Trial, results: Results, conditions: Iterable[str]) -> None:
    for condition in conditions:
        record_accuracy(results, condition, trial.score(trial.objects, condition))


def _measure_without_boxes(trial: Trial, results: Results, boxed: Scores) -> None:
    if not trial.dominant:
        reason = "no object is alone in its photo and fills 15% of it"
        results.skipped |= {f"{OWN}.{WHOLE}": reason, "rejection": reason}
        return
    unboxed = all(item.box == item.photo.whole for item in trial.objects)
    whole = (
        boxed
        if unboxed and len(trial.dominant) == len(trial.objects)
        else trial.score(trial.dominant, WHOLE)
    )
    record_accuracy(results, WHOLE, whole)
    results.figures["kept"] = proportion(whole.recognised)
    if not trial.outliers:
        results.skipped["rejection"] = (
            "there are no photos without a known class: add background.csv, or --background"
        )
        return
    outliers = trial.score_outliers()
    results.figures["rejection"] = proportion(~outliers.recognised)
    origins = np.array([photo.origin or "own" for photo in trial.outliers])
    for name in np.unique(origins) if len(set(origins)) > 1 else ():
        results.figures[f"rejection.{name}"] = proportion(~outliers.recognised[origins == name])
    known = np.repeat([1, 0], [len(whole.recognition), len(outliers.recognition)])
    area = roc_auc_score(known, np.concatenate([whole.recognition, outliers.recognition]))
    results.figures["rejection_auroc"] = Figure(value=area, n=len(known))


def record_accuracy(results: Results, condition: str, scores: Scores) -> None:
    for model in scores.logits:
        results.figures[f"{model}.{condition}"] = proportion(scores.right(model))
