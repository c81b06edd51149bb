"""Suggestions from an audit, for the owner to accept or dismiss."""

from typing import Any

import numpy as np

from cave.arrays import unit
from cave.bundle.reading import Bundle
from cave.close_ups.finder import WHOLE
from cave_training.auditing.photo_faults import likely_wrong_labels
from cave_training.auditing.report import MOST_SUSPECTS, rated_concepts
from cave_training.auditing.suspects import Observations, observe
from cave_training.data.dataset import TRAIN, evenly
from cave_training.data.duplicates import COPY
from cave_training.studio.pointing import Pointer
from cave_training.studio.refitting import Refit

STUDIED, LEAST_EACH = 300, 12  # objects in all, and of each class
MOST_PHOTOS = 60  # for wrong labels, and again for duplicates
Suggestion = dict[str, Any]


def suggestions_of(bundle: Bundle, pointer: Pointer, refit: Refit) -> list[Suggestion]:
    return [*_suspects(bundle, pointer), *_labels(pointer, refit), *_duplicates(pointer)]


def _suspects(bundle: Bundle, pointer: Pointer) -> list[Suggestion]:
    shelf, classes = pointer.shelf, bundle.manifest.classes
    each = max(LEAST_EACH, STUDIED // len(classes))
    some = [o for name in classes for o in evenly(shelf.dataset.objects_in(TRAIN, name), each)]
    seen = observe(pointer.engine, some, set(some), shelf.reader)
    rated = sorted(rated_concepts(bundle, seen, shelf.dataset), key=lambda c: -c["suspicion"])
    numbers, found = {item.photo: n for n, item in enumerate(shelf.objects)}, []
    for concept in [each for each in rated if each["reason"]][:MOST_SUSPECTS]:
        page = bundle.atlas[classes.index(concept["class"])].as_trained
        part = page.concepts[int(concept["id"].rpartition("/")[2])].group
        examples = concept["usage"].examples
        spots = [(numbers[photo], *examples.spot(photo)) for photo in examples.best(6)]
        facts = {"part": part, "label": page.name, "reason": concept["reason"], "spots": spots}
        found.append({"kind": "suspect", "key": f"suspect {page.name}/{part}", **facts})
    return found


def _labels(pointer: Pointer, refit: Refit) -> list[Suggestion]:
    shelf, rows = pointer.shelf, np.flatnonzero(refit.scored)
    numbers = {shelf.objects[n]: int(n) for n in rows}
    table, centre = refit.table, refit.head.weights["centre"]
    features = table.features[table.plain[rows], WHOLE] - centre
    summaries, means = unit(table.summaries[rows]), unit(unit(features).reshape(len(rows), -1))
    seen = Observations([], [shelf.objects[n] for n in rows], [], list(summaries), list(means))
    return [
        {
            "kind": "label",
            "key": f"label {item.photo.sha256}",
            "photo": numbers[item],
            "label": other,
        }
        for item, other, _ in likely_wrong_labels(seen)[:MOST_PHOTOS]
    ]


def _duplicates(pointer: Pointer) -> list[Suggestion]:
    """List the training photos to leave out. In one class and split, only a copy does harm."""
    shelf, found = pointer.shelf, dict[int, int]()
    numbers = {item.photo.path: n for n, item in enumerate(shelf.objects[: shelf.given])}
    for *paths, likeness in shelf.dataset.duplicates:
        if all(path in numbers for path in paths):
            first, second = sorted(numbers[path] for path in paths)
            one, other = shelf.objects[first], shelf.objects[second]
            harmless = (one.photo.split, one.label) == (other.photo.split, other.label)
            same = one.photo.sha256 == other.photo.sha256  # To leave one out would leave out both.
            if first < shelf.trained and not same and (likeness > 1 - COPY or not harmless):
                found.setdefault(first, second)
    return [
        {"kind": "duplicate", "key": f"duplicate {shelf.shot(n).sha256}", "photo": n, "other": m}
        for n, m in list(found.items())[:MOST_PHOTOS]
    ]
