"""Suggestions from an audit, for the owner to accept or dismiss."""

from dataclasses import replace
from typing import Any

import numpy as np

from cave import Model
from cave.arrays import unit
from cave.close_ups.finder import WHOLE
from cave_training.auditing.photo_faults import likely_wrong_labels
from cave_training.auditing.report import MOST_SUSPECTS, rated_concepts
from cave_training.auditing.suspects import Observations, observe
from cave_training.data.dataset import Dataset, Object, evenly, key_of
from cave_training.data.duplicates import COPY
from cave_training.edits.session import Session
from cave_training.learners.evidence.fits import Fit

STUDIED, LEAST_EACH = 300, 12  # objects in all, and of each class
MOST_PHOTOS = 60  # for wrong labels, and again for duplicates
PATCHES = 6
Suggestion = dict[str, Any]


def suggestions_of(model: Model, session: Session, dataset: Dataset) -> list[Suggestion]:
    fit, objects = session.refit.fit, dict[int, Object]()
    if not isinstance(fit, Fit):  # A defect keeps to a place and recurs, as a shortcut does.
        return []
    for number in np.flatnonzero(fit.scored).tolist():
        if item := session.shelf.find(fit.entries[number].key):
            objects[number] = replace(item, label=fit.entries[number].label)
    suspects = _suspects(model, session, objects, dataset)
    return [*suspects, *_labels(fit, objects), *_duplicates(session, dataset)]


def _suspects(
    model: Model, session: Session, objects: dict[int, Object], dataset: Dataset
) -> list[Suggestion]:
    classes, entries = model.classes, session.refit.fit.entries
    each = max(LEAST_EACH, STUDIED // len(classes))
    some = [o for c in classes for o in evenly([o for o in objects.values() if o.label == c], each)]
    seen = observe(model.engine, some, set(some), session.editor.recall)
    rated = sorted(rated_concepts(model.bundle, seen, dataset), key=lambda c: -c["suspicion"])
    places, found = {item.photo: (entries[n].key, item.box) for n, item in objects.items()}, []
    for concept in [each for each in rated if each["reason"]][:MOST_SUSPECTS]:
        page = model.bundle.atlas[classes.index(concept["class"])].as_trained
        part = page.concepts[int(concept["id"].rpartition("/")[2])].group
        examples, spots = concept["usage"].examples, []
        for photo in examples.best(PATCHES):
            key, box = places[photo]
            place = session.shelf.place(key, np.subtract(examples.spot(photo), box[:2]) / box.size)
            spots.append((key, place.x, place.y))
        facts = {"part": part, "label": page.name, "reason": concept["reason"], "spots": spots}
        found.append({"kind": "suspect", "key": f"suspect {page.name}/{part}", **facts})
    return found


def _labels(fit: Fit, objects: dict[int, Object]) -> list[Suggestion]:
    rows = list(objects)
    keys = {item: fit.entries[number].key for number, item in objects.items()}
    features = fit.table.features[fit.table.plain[rows], WHOLE] - fit.head.weights["centre"]
    summaries = unit(fit.table.summaries[rows].astype(np.float32))
    means = unit(unit(features).reshape(len(rows), features[:1].size))
    seen = Observations([], list(objects.values()), [], list(summaries), list(means))
    return [
        {"kind": "label", "key": f"label {item.photo.sha256}", "photo": keys[item], "label": other}
        for item, other, _ in likely_wrong_labels(seen)[:MOST_PHOTOS]
    ]


def _duplicates(session: Session, dataset: Dataset) -> list[Suggestion]:
    """List the training photos to leave out. In one class and split, only a copy does harm."""
    found: dict[str, Suggestion] = {}
    for *paths, likeness in dataset.duplicates:
        if not all(path in dataset.by_photo for path in paths):
            continue
        pair = {key_of(o.photo.sha256, o.box): o for o in (dataset.by_photo[p][0] for p in paths)}
        if len(pair) < 2:  # They are one photo, so to leave one out would leave out both.
            continue
        (first, one), (second, other) = sorted(
            pair.items(), key=lambda p: p[0] not in session.plan.trained
        )
        harmless = (one.photo.split, one.label) == (other.photo.split, other.label)
        if first in session.plan.trained and (likeness > 1 - COPY or not harmless):
            facts = {"key": f"duplicate {one.photo.sha256}", "photo": first, "other": second}
            found.setdefault(first, {"kind": "duplicate", **facts})
    return list(found.values())[:MOST_PHOTOS]
