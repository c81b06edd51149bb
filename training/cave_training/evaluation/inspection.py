"""Measure a model with a normal class by what passes, for each kind of defect."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import distance_transform_edt
from sklearn.metrics import roc_auc_score, roc_curve

from cave.answers import Decision
from cave.arrays import Bools, Floats, Ints
from cave.engine import Engine
from cave.progress import track
from cave_training.data.dataset import Object
from cave_training.data.defects import KIND, kind_of
from cave_training.data.masks import read_masks
from cave_training.evaluation.decisions import Cases
from cave_training.evaluation.figures import Figure, Results, proportion, resampled
from cave_training.evaluation.options import Options
from cave_training.evaluation.trial import UNKNOWN
from cave_training.features.views import read_object

NEAR = 0.02  # A finding within this share of the photo's long side from the mask is on it.
NAMING = "accuracy", "baseline", "calibration_error"


def measure_inspection(
    objects: Sequence[Object], cases: Cases, options: Options, results: Results
) -> list[Decision]:
    """Record what passes at the model's own rates, or the options', and return the decisions."""
    alarms, bad = options.false_alarm_rate, cases.truth != cases.head.normal
    decisions = cases.decided(options.miss_rate, alarms)
    results.figures |= _outcomes(cases, decisions)
    results.details["decisions"] = {
        "miss_rate": decisions[0].miss_rate,
        "false_alarm_rate": decisions[0].false_alarm_rate,
        "curve": cases.curve(
            decisions[0].miss_rate, lambda rate: _outcomes(cases, cases.decided(rate, alarms))
        ),
    }
    kinds = np.array(list(map(kind_of, objects)))
    passed = np.array([each.outcome == "pass" for each in decisions])
    escapes = {
        str(kind): proportion(passed[kinds == kind], cases.groups[kinds == kind])
        for kind in np.unique(kinds[bad])
    }
    ranked = sorted(escapes, key=lambda kind: -escapes[kind].value)
    results.details["escapes"] = {kind: escapes[kind].model_dump() for kind in ranked}
    results.details.get("groups", {}).pop(KIND, None)
    _measure_auroc(bad, 1 - cases.probabilities[:, cases.head.normal], cases.groups, results)
    if not (bad & (cases.truth != UNKNOWN)).any():  # To call everything normal would score 100%.
        results.figures = {n: f for n, f in results.figures.items() if not n.startswith(NAMING)}
        for name in "groups", "confusion", "reliability":
            results.details.pop(name, None)
    return decisions


def _outcomes(cases: Cases, decisions: list[Decision]) -> dict[str, Figure]:
    outcomes = np.array([each.outcome for each in decisions])
    good, unknown = cases.truth == cases.head.normal, cases.truth == UNKNOWN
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


def _measure_auroc(bad: Bools, anomaly: Floats, groups: Ints, results: Results) -> None:
    if bad.all() or not bad.any():
        return
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]

    def area(drawn: Ints) -> float:
        rows = np.concatenate([members[n] for n in drawn])
        return roc_auc_score(bad[rows], anomaly[rows]) if len(set(bad[rows])) > 1 else 0.5

    results.figures["auroc"] = found = resampled(area, len(members), percent=True)
    if found.value == 1:  # Every resample is then perfect too, however few the photos are.
        found.low = 0.025 ** (1 / min(len(np.unique(groups[side])) for side in (bad, ~bad)))
    alarms, caught, _ = roc_curve(bad, anomaly)
    results.details["trade_off"] = {
        "false_alarms": alarms.tolist(),
        "misses": (1 - caught).tolist(),
    }


def measure_places(
    objects: Sequence[Object], cases: Cases, engine: Engine, results: Results
) -> None:
    """Measure how often a caught defect's first finding is on its mask. Misses count elsewhere."""
    hits, bad = {}, cases.truth != cases.head.normal
    marked = [number for number, item in enumerate(objects) if item.outlined and bad[number]]
    for number in track(marked, "Placing the findings"):
        masks = read_masks(item := objects[number])
        reading = read_object(engine, item)
        if masks.source != "box" and engine.head.defects(reading.match):
            x, y = reading.grid.centres.reshape(-1, 2)[reading.match.payments.argmax()].astype(int)
            gaps = distance_transform_edt(~masks.whole)
            gap = gaps[min(y, len(gaps) - 1), min(x, gaps.shape[1] - 1)]
            hits[number] = gap <= NEAR * max(item.photo.size)
    if hits:
        results.figures["on_mask"] = proportion([*hits.values()], cases.groups[[*hits]])
