"""Measure the decisions at a stated miss rate. Intervals count groups, and not photos."""

import numpy as np
from scipy.ndimage import distance_transform_edt
from sklearn.metrics import roc_auc_score, roc_curve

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


def measure_decisions(
    trial: Trial, engine: Engine, scores: Scores, rate: float | None, results: Results
) -> None:
    head, objects, truth = engine.head, list(trial.objects), scores.truth
    logits, labelled = scores.logits[OWN], scores.recognised
    if head.normal is not None and trial.outliers:  # An outlier must not pass either.
        others = trial.score_outliers()
        objects += [Object(photo, "", photo.whole) for photo in trial.outliers]
        truth = np.append(truth, [UNKNOWN] * len(trial.outliers))
        logits, labelled = (
            np.vstack([logits, others.logits[OWN]]),
            np.append(labelled, others.recognised),
        )
    if head.normal is None and not head.conformal:
        return
    groups, chances = group_numbers(objects), head.calibration.probabilities(logits)
    if head.normal is not None:
        _measure_separation(truth != head.normal, 1 - chances[:, head.normal], groups, results)
        _measure_places(trial, engine, groups, results)
    if not (least := head.conformal and head.conformal.least_rate(head.classes, head.normal)):
        results.skipped["decisions"] = "some class had no photo to calibrate the model"
        return
    rate = rate or max(least, USUAL_RATE)
    curve = {
        each: _outcomes(head, chances, labelled, truth, groups, each)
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


def _outcomes(
    head: Head, chances: Floats, labelled: Bools, truth: Ints, groups: Ints, rate: float
) -> dict[str, Figure]:
    decisions = [decide(head, *case, rate) for case in zip(chances, labelled, strict=True)]
    outcomes, every = np.array([each.outcome for each in decisions]), np.ones(len(truth), bool)
    if head.normal is None:
        kept = [head.classes[n] in each.plausible for n, each in zip(truth, decisions, strict=True)]
        cases = {"missed": (~np.array(kept), every)}
    else:
        good = truth == head.normal
        cases = {"escaped": (outcomes == "pass", ~good & (truth != UNKNOWN))}
        cases["escaped.unknown"] = outcomes == "pass", truth == UNKNOWN
        cases |= {
            "passed": (outcomes == "pass", good),
            "false_alarms": (outcomes == "reject", good),
        }
    cases["review"] = outcomes == "review", every
    found = {n: proportion(hits[own], groups[own]) for n, (hits, own) in cases.items() if own.any()}
    if head.normal is None:
        size = np.mean([len(each.plausible) for each in decisions])
        found["plausible"] = Figure(value=size, n=len(np.unique(groups)))
    return found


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


def _measure_places(trial: Trial, engine: Engine, groups: Ints, results: Results) -> None:
    """Measure how often a caught defect's first finding is on its mask. Misses count elsewhere."""
    normal, hits = engine.head.classes[engine.head.normal or 0], {}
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
