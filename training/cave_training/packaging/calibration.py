"""Fit the probabilities and the recognition threshold, on photos that were not fitted."""

from dataclasses import replace
from typing import Any, TypeVar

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

AnyHead = TypeVar("AnyHead", bound=Head)


def calibrate(
    head: AnyHead, folded: Validation | None, held: Validation | None, alpha: float
) -> tuple[AnyHead, dict[str, Any]]:
    """Calibrate the head on one or both kinds of answers. Return the manifest's fields too."""
    found = _together(folded, held) if folded and held else folded or held
    assert found
    # With a normal class, the logits are probabilities already.
    power, floor = (
        fit_probabilities(found.logits, found.truth) if head.normal is None else (1, 1e-6)
    )
    scores, outliers = found.recognition[found.usual], found.outliers
    threshold = fit_threshold(known := head.thresholded(scores), outliers, alpha)
    basis = (
        f"It was set on {len(known)} {found.source} photos of the classes and "
        f"{len(outliers) or 'none'} of other things, so that {KEPT:.0%} of new ones like them "
        "keep a label."
    )
    if head.calibration.score == "match":
        most = head.threshold_limit
        threshold = min(threshold, most * head.usual_score(known))
        basis += f" It is at most {most:.0%} of their usual score, to allow for other places."
    fitted = {"power": round(power, 4), "floor": round(floor, 6), "threshold": round(threshold, 4)}
    calibration = Calibration(**head.calibration.model_dump() | fitted)
    probabilities, conformal = calibration.probabilities(found.logits), None
    if found.source != TRAIN:
        groups = np.arange(len(found.truth)) if found.groups is None else found.groups
        conformal = Conformal.of(probabilities, found.truth, groups, head.normal)
    confidence = probabilities[found.usual].max(axis=1)
    means = confidence.mean(), scores.mean(), 1 - calibration.recognises(scores).mean()
    usual = Usual(**dict(zip(Usual.model_fields, np.round(means, 4), strict=True)))
    head = replace(head, calibration=calibration, conformal=conformal)
    return head, {"threshold_basis": basis, "usual": usual}


def held_out_answers(engine: Engine, dataset: Dataset) -> Validation:
    """Answer the held-out objects, in their boxes and as whole photos."""
    split = HELD_OUT if dataset.objects_in(HELD_OUT) else TRAIN  # Small data sets hold none out.
    boxed, whole = dataset.objects_in(split), dataset.dominant_in(split)
    cases = [(o.photo, o.box) for o in boxed] + [(o.photo, o.photo.whole) for o in whole]
    cases += [(photo, photo.whole) for photo in dataset.backgrounds_in(split)]
    read = {}
    # Without boxes, the boxed and whole cases are the same, and are read once.
    for photo, box in track(list(dict.fromkeys(cases)), "Calibrating"):
        match = engine.read(Photo(photo.path), box, traceable=False).match
        read[photo, box] = match.logits, match.recognition
    logits, scores = map(np.array, zip(*map(read.__getitem__, cases), strict=True))
    truth = np.array([engine.head.classes.index(item.label) for item in boxed + whole])
    count, usual = len(truth), slice(len(boxed) if len(whole) >= MIN_PHOTOS else 0, None)
    answers = logits[:count], scores[:count], scores[count:], np.full(count, -1)
    return Validation(truth, *answers, [], {}, group_numbers(boxed + whole), split, usual)


def with_least_area(head: Head, dataset: Dataset) -> Head:
    """Set the least box area that gets a label. It is 0 for inspection, which judges any box."""
    small = np.quantile([item.box.area for item in dataset.objects_in(TRAIN)], 0.01) ** 0.5
    area = int(min(LEAST_SIDE, small / 2)) ** 2 if head.normal is None else 0
    return replace(head, calibration=head.calibration.model_copy(update={"least_area": area}))


def _together(folded: Validation, held: Validation) -> Validation:
    """Join the two. Held-out photos are more like new ones, so enough of them stand alone."""
    assert folded.groups is not None and held.groups is not None
    kept = np.array(held.group_counts)[folded.truth] < MIN_PHOTOS
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(folded, name)[kept], getattr(held, name)])
        for name in ("truth", "logits", "recognition")
    }
    groups = np.append(folded.groups[kept] + held.groups.max() + 1, held.groups)
    source = f"{folded.source} or {held.source}" if kept.any() else held.source
    outliers = np.append(folded.outliers, held.outliers)
    return replace(held, **joined, outliers=outliers, groups=groups, source=source)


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
