"""Fit the probabilities and the recognition threshold, on photos held out of fitting."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.stats import binom

from cave.arrays import Floats, Ints
from cave.bundle.manifest import Usual
from cave.engine import Engine
from cave.head.base import Head
from cave.head.calibration import Calibration
from cave.head.conformal import Conformal
from cave.photos.decoding import Photo
from cave.progress import track
from cave_training.data.dataset import HELD_OUT, TRAIN, Dataset
from cave_training.data.groups import group_numbers
from cave_training.learners.base import Validation

KEPT = 0.95  # the share of new whole photos of one object that must keep their label
ALPHA = 0.05  # the chance, from having only a sample, that fewer will
MIN_PHOTOS = 20
LEAST_SIDE = 32  # pixels; it is less for a model that has learnt from objects near that size


def calibrate(engine: Engine, dataset: Dataset, alpha: float) -> tuple[Head, dict[str, Any]]:
    """Calibrate the head, and return it with the manifest's fields that describe it."""
    split = HELD_OUT if dataset.objects_in(HELD_OUT) else TRAIN  # Small data sets hold none out.
    boxed, whole = dataset.objects_in(split), dataset.dominant_in(split)
    cases = [(o.photo, o.box) for o in boxed] + [(o.photo, o.photo.whole) for o in whole]
    cases += [(photo, photo.whole) for photo in dataset.backgrounds_in(split)]
    read = {  # Without boxes, the boxed and whole cases are the same, and are read once.
        (photo, box): engine.read(Photo(photo.path), box, traceable=False).match
        for photo, box in track(list(dict.fromkeys(cases)), "Calibrating")
    }
    matches = [read[case] for case in cases]
    truth = np.array([engine.head.classes.index(item.label) for item in boxed + whole])
    logits = np.array([match.logits for match in matches[: len(truth)]])
    scores = np.array([match.recognition for match in matches])
    own = slice(len(boxed) if len(whole) >= MIN_PHOTOS else 0, len(truth))
    answers = logits[own], scores[own], scores[len(truth) :]
    head, basis = _fitted(engine.head, fit_probabilities(logits, truth), *answers, split, alpha)
    if split == HELD_OUT:
        groups = group_numbers(boxed + whole)
        head = _with_scores(head, logits, truth, groups)
    return head, basis


def calibrate_on_folds(head: Head, found: Validation, alpha: float) -> tuple[Head, dict[str, Any]]:
    answers = found.logits, found.recognition, found.outliers
    # With a normal class, the logits are probabilities already.
    curve = fit_probabilities(found.logits, found.truth) if head.normal is None else (1, 1e-6)
    head, basis = _fitted(head, curve, *answers, "cross-validated", alpha)
    groups = np.arange(len(found.truth)) if found.groups is None else found.groups
    return _with_scores(head, found.logits, found.truth, groups), basis


def with_least_area(head: Head, dataset: Dataset) -> Head:
    """Set the least box area that gets a label. It is 0 for inspection, which judges any box."""
    small = np.quantile([item.box.area for item in dataset.objects_in(TRAIN)], 0.01) ** 0.5
    area = int(min(LEAST_SIDE, small / 2)) ** 2 if head.normal is None else 0
    return replace(head, calibration=head.calibration.model_copy(update={"least_area": area}))


def _with_scores(head: Head, logits: Floats, truth: Ints, groups: Ints) -> Head:
    probabilities = head.calibration.probabilities(logits)
    return replace(head, conformal=Conformal.of(probabilities, truth, groups, head.normal))


def _fitted(
    head: Head,
    curve: tuple[float, float],
    logits: Floats,
    scores: Floats,
    outliers: Floats,
    source: str,
    alpha: float,
) -> tuple[Head, dict[str, Any]]:
    known = head.thresholded(scores)
    threshold = fit_threshold(known, outliers, alpha)
    basis = (
        f"It was set on {len(known)} {source} photos of the classes and {len(outliers) or 'none'} "
        f"of other things, so that {KEPT:.0%} of new ones like them keep a label."
    )
    if (kind := head.calibration.score) == "match":
        most = head.threshold_limit
        threshold = min(threshold, most * head.usual_score(known))
        basis += f" It is at most {most:.0%} of their usual score, to allow for other places."
    calibration = Calibration(
        least_area=head.calibration.least_area,
        power=round(curve[0], 4),
        floor=round(curve[1], 6),
        threshold=round(threshold, 4),
        score=kind,
    )
    confidence = calibration.probabilities(logits).max(axis=1)
    means = confidence.mean(), scores.mean(), 1 - calibration.recognises(scores).mean()
    usual = Usual(**dict(zip(Usual.model_fields, np.round(means, 4), strict=True)))
    return replace(head, calibration=calibration), {"threshold_basis": basis, "usual": usual}


def fit_probabilities(logits: Floats, truth: Ints) -> tuple[float, float]:
    """Return the calibration's power and floor that have the highest likelihood."""
    # Platt's correction: on a few photos, all right, the best fit would otherwise be certainty.
    alpha = 1 / (len(truth) + 2)
    targets = np.eye(logits.shape[1])[truth] * (1 - alpha) + alpha / logits.shape[1]

    def loss(logs: Floats) -> float:
        trial = Calibration(power=np.exp(logs[0]), floor=np.exp(logs[1]), threshold=0)
        return float(-(targets * np.log(trial.probabilities(logits))).sum(axis=1).mean())

    best = minimize(loss, np.log([1.5, 0.01]), bounds=np.log([(0.1, 30), (1e-4, 3)]))
    power, floor = np.exp(best.x)
    return float(power), float(floor)


def fit_threshold(known: Floats, outliers: Floats, alpha: float = ALPHA) -> float:
    """Return the highest threshold safe for `known`, or the middle of any gap above `outliers`."""
    rank = int(binom.ppf(alpha, len(known), 1 - KEPT))  # Order statistics give a tolerance bound.
    # With rank 0 there are so few that the next photo may well score under them all.
    highest = float(np.sort(known)[rank - 1] if rank else 0.75 * known.min())
    return min(highest, (highest + float(outliers.max())) / 2) if len(outliers) else highest
