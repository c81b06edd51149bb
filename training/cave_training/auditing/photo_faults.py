"""Faults of the data itself: likely wrong labels, and near-duplicates across splits."""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict

from cave.arrays import unit
from cave_training.auditing.suspects import Observations
from cave_training.data.dataset import Object

FOLDS = 10
LEAST_MARGIN = 0.25  # by which another class must beat the label, where a sure one scores 1
TWINS = 0.96  # the cosine between the backbone's summaries of two near-duplicates


class Doubt(NamedTuple):
    item: Object
    likelier: str
    margin: float


def doubtful_labels(seen: Observations) -> list[Doubt]:
    """By a classifier that has not seen the photo, since the model may have learnt it by heart."""
    classes, labels = np.unique([item.label for item in seen.objects], return_inverse=True)
    if len(classes) < 2 or len(labels) < FOLDS:
        return []
    blocks = (unit(np.array(rows) - np.mean(rows, axis=0)) for rows in (seen.summaries, seen.means))
    values = np.hstack([weight * block for weight, block in zip((0.6, 1), blocks, strict=True)])
    folds = KFold(FOLDS, shuffle=True, random_state=0)
    margins, targets = np.zeros(len(labels)), np.eye(len(classes))[labels]
    for _ in range(2):  # a wrong label casts doubt on its neighbours, until it is left out
        trusted = {"sample_weight": np.where(margins < LEAST_MARGIN, 1, 1e-6)}
        scores = cross_val_predict(Ridge(0.3), values, targets, cv=folds, params=trusted)
        margins = scores.max(axis=1) - scores[np.arange(len(labels)), labels]
    telling = np.bincount(labels)[labels] > 3  # a class of so few cannot vouch for its own
    return [
        Doubt(seen.objects[n], str(classes[scores[n].argmax()]), float(margins[n]))
        for n in np.argsort(-margins)
        if margins[n] >= LEAST_MARGIN and telling[n]
    ]


def near_duplicates(seen: Observations) -> list[tuple[Object, Object, float]]:
    """Each object's nearest in an earlier split, the most alike first."""
    order = {split: rank for rank, split in enumerate(("train", "held-out", "val", "test"))}
    ranks = np.array([order[item.scene.split] for item in seen.objects]).clip(min=1)
    vectors, found = unit(np.array(seen.summaries)), []
    for n in np.flatnonzero(ranks > 1):
        cosines = vectors @ vectors[n] * (ranks < ranks[n])
        if cosines.max() >= TWINS:
            found.append((seen.objects[n], seen.objects[cosines.argmax()], float(cosines.max())))
    return sorted(found, key=lambda row: -row[2])
