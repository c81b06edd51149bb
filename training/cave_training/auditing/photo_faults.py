"""Faults of the data itself: likely wrong labels, and near-duplicates across splits."""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict

from cave.arrays import unit
from cave_training.auditing.suspects import Observations
from cave_training.data.dataset import HELD_OUT, TEST, TRAIN, VAL, Dataset, Object

FOLDS = 10
LEAST_MARGIN = 0.25  # Another class must beat the label by this much, where a sure one scores 1.


class Mislabelled(NamedTuple):
    item: Object
    likelier: str
    margin: float


def likely_wrong_labels(seen: Observations) -> list[Mislabelled]:
    """Find likely wrong labels by cross-validation, since the model may have memorised them."""
    classes, labels = np.unique([item.label for item in seen.objects], return_inverse=True)
    if len(classes) < 2 or len(labels) < FOLDS:
        return []
    blocks = (unit(np.array(rows) - np.mean(rows, axis=0)) for rows in (seen.summaries, seen.means))
    values = np.hstack([weight * block for weight, block in zip((0.6, 1), blocks, strict=True)])
    folds = KFold(FOLDS, shuffle=True, random_state=0)
    margins, targets = np.zeros(len(labels)), np.eye(len(classes))[labels]
    for _ in range(2):  # A wrong label makes its neighbours look wrong too, until it is left out.
        trusted = {"sample_weight": np.where(margins < LEAST_MARGIN, 1, 1e-6)}
        scores = cross_val_predict(Ridge(0.3), values, targets, cv=folds, params=trusted)
        margins = scores.max(axis=1) - scores[np.arange(len(labels)), labels]
    telling = np.bincount(labels)[labels] > 3  # A smaller class cannot vouch for its labels.
    return [
        Mislabelled(seen.objects[n], str(classes[scores[n].argmax()]), float(margins[n]))
        for n in np.argsort(-margins)
        if margins[n] >= LEAST_MARGIN and telling[n]
    ]


def near_duplicates(dataset: Dataset) -> list[tuple[Object, Object, float]]:
    """Pair each val or test photo with its nearest duplicate in an earlier split."""
    ranks = {TRAIN: 0, HELD_OUT: 0, VAL: 1, TEST: 2}
    found: dict[Object, tuple[Object, Object, float]] = {}
    for *paths, likeness in dataset.duplicates:
        if all(path in dataset.by_photo for path in paths):
            pair = (dataset.by_photo[path][0] for path in paths)
            earlier, later = sorted(pair, key=lambda item: ranks[item.photo.split])
            if ranks[earlier.photo.split] < ranks[later.photo.split]:
                found.setdefault(later, (later, earlier, likeness))
    return list(found.values())
