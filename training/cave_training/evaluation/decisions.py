"""Measure the decisions at a stated miss rate. Intervals count groups, and not photos."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt
from sklearn.metrics import roc_auc_score, roc_curve

from cave.answers import Decision
from cave.arrays import Bools, Floats, Ints
from cave.engine import Engine
from cave.head.base import Head
from cave.progress import track
from cave.verdict import decide, findings_of
from cave_training.data.dataset import Object
from cave_training.data.groups import group_numbers
from cave_training.data.masks import read_masks
from cave_training.evaluation.figures import Figure, Results, proportion, resampled
from cave_training.evaluation.trial import OWN, Scores, Trial
from cave_training.features.views import read_object

USUAL_RATE = 0.1
RATES = 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3
NEAR = 0.02  # A finding within this share of the photo's long side from the mask is on it.
UNKNOWN = -1  # the class of a defect that the model has not learnt


class Cases(NamedTuple):
    """The photos that decisions are measured on."""

    probabilities: Floats
    labelled: Bools
    truth: Ints
    groups: Ints


def measure_decisions(
    trial: Trial, engine: Engine, scores: Scores, rate: float | None, results: Results
) -> None:
    head = engine.head
    if head.normal is not None:
        cases = _cases(head, trial, scores, with_outliers=True)  # An outlier must not pass either.
        anomaly = 1 - cases.probabilities[:, head.normal]
        _measure_separation(cases.truth != head.normal, anomaly, cases.groups, results)
        _measure_places(trial, engine, head.classes[head.normal], cases.groups, results)
        _measure_rates(head, cases, rate, _inspection_figures, results)
    elif head.conformal:
        cases = _cases(head, trial, scores, with_outliers=False)
        _measure_rates(head, cases, rate, _classification_figures, results)


def _cases(head: Head, trial: Trial, scores: Scores, with_outliers: bool) -> Cases:
    objects, truth = list(trial.objects), scores.truth
    logits, labelled = scores.logits[OWN], scores.recognised
    if with_outliers and trial.outliers:
        others = trial.score_outliers()
        objects += [Object(photo, "", photo.whole) for photo in trial.outliers]
        truth = np.append(truth, [UNKNOWN] * len(trial.outliers))
        logits = np.vstack([logits, others.logits[OWN]])
        labelled = np.append(labelled, others.recognised)
    return Cases(head.calibration.probabilities(logits), labelled, truth, group_numbers(objects))


def _measure_rates(
    head: Head,
    cases: Cases,
    rate: float | None,
    figures: Callable[[Head, Cases, list[Decision]], dict[str, Figure]],
    results: Results,
) -> None:
    if not (least := head.conformal and head.conformal.least_rate(head.classes, head.normal)):
        results.skipped["decisions"] = "some class had no photo to calibrate the model"
        return
    rate = rate or max(least, USUAL_RATE)
    answers = list(zip(cases.probabilities, cases.labelled, strict=True))
    curve = {
        each: figures(head, cases, [decide(head, *answer, each) for answer in answers])
        for each in sorted({rate, least, *(each for each in RATES if each > least)})
    }
    results.figures |= curve[rate]
    results.details["decisions"] = {
        "miss_rate": rate,
        "curve": [
            {"miss_rate": each, **{name: figure.model_dump() for name, figure in found.items()}}
            for each, found in curve.items()
        ],
    }


def _classification_figures(
    head: Head, cases: Cases, decisions: list[Decision]
) -> dict[str, Figure]:
    pairs = zip(cases.truth, decisions, strict=True)
    missed = np.array([head.classes[label] not in each.plausible for label, each in pairs])
    reviewed = np.array([each.outcome == "review" for each in decisions])
    size = np.mean([len(each.plausible) for each in decisions])
    return {
        "missed": proportion(missed, cases.groups),
        "review": proportion(reviewed, cases.groups),
        "plausible": Figure(value=size, n=len(np.unique(cases.groups))),
    }


def _inspection_figures(head: Head, cases: Cases, decisions: list[Decision]) -> dict[str, Figure]:
    outcomes = np.array([each.outcome for each in decisions])
    good, unknown = cases.truth == head.normal, cases.truth == UNKNOWN
    counted = {
        "escaped": ("pass", ~good & ~unknown),
        "escaped.unknown": ("pass", unknown),
        "passed": ("pass", good),
        "false_alarms": ("reject", good),
        "review": ("review", np.ones_like(good)),
    }
    return {
        name: proportion(outcomes[among] == outcome, cases.groups[among])
        for name, (outcome, among) in counted.items()
        if among.any()
    }


def _measure_separation(bad: Bools, anomaly: Floats, groups: Ints, results: Results) -> None:
    if bad.all() or not bad.any():
        return
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]

    def area(drawn: Ints) -> float:
        rows = np.concatenate([members[n] for n in drawn])
        return roc_auc_score(bad[rows], anomaly[rows]) if len(set(bad[rows])) > 1 else 0.5

    results.figures["separation"] = resampled(area, len(members), percent=True)
    alarms, caught, _ = roc_curve(bad, anomaly)
    results.details["trade_off"] = {
        "false_alarms": alarms.tolist(),
        "misses": (1 - caught).tolist(),
    }


def _measure_places(
    trial: Trial, engine: Engine, normal: str, groups: Ints, results: Results
) -> None:
    """Measure how often a caught defect's first finding is on its mask. Misses count elsewhere."""
    hits = {}
    marked = [n for n, o in enumerate(trial.objects) if o.outlined and o.label != normal]
    for number in track(marked, "Placing the findings"):
        masks = read_masks(item := trial.objects[number])
        reading = read_object(engine, item)
        if masks.source != "box" and findings_of(engine.head, reading):
            x, y = reading.grid.centres.reshape(-1, 2)[reading.match.payments.argmax()].astype(int)
            gaps = distance_transform_edt(~masks.whole)
            hits[number] = gaps[min(y, len(gaps) - 1), min(x, gaps.shape[1] - 1)] <= NEAR * max(
                item.photo.size
            )
    if hits:
        results.figures["on_mask"] = proportion(np.array([*hits.values()]), groups[[*hits]])
