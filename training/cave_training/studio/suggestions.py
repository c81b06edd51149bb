"""What an audit would doubt, for the owner to accept or dismiss."""

from typing import Any

import numpy as np

from cave.arrays import unit
from cave.bundle.reading import Bundle
from cave_training.auditing.photo_faults import TWINS, doubtful_labels
from cave_training.auditing.report import MOST_SUSPECTS, rated_concepts
from cave_training.auditing.suspects import Observations, observe
from cave_training.data.dataset import TRAIN, evenly
from cave_training.studio.pointing import Pointer
from cave_training.studio.refitting import Refit

STUDIED, LEAST_EACH = 300, 12  # objects in all, and of each class
MOST_PHOTOS = 60  # of each kind
COPIES = 0.99  # as TWINS, for two training photos of one class, which are often of one thing
Finding = dict[str, Any]


def findings_of(bundle: Bundle, pointer: Pointer, refit: Refit) -> list[Finding]:
    return [*_suspects(bundle, pointer), *_labels(pointer, refit), *_duplicates(pointer)]


def _suspects(bundle: Bundle, pointer: Pointer) -> list[Finding]:
    shelf, classes = pointer.shelf, bundle.manifest.classes
    each = max(LEAST_EACH, STUDIED // len(classes))
    some = [o for name in classes for o in evenly(shelf.dataset.objects_in(TRAIN, name), each)]
    seen = observe(pointer.engine, some, set(some), shelf.recall)
    rated = sorted(rated_concepts(bundle, seen, shelf.dataset), key=lambda c: -c["suspicion"])
    numbers, found = {item.scene: n for n, item in enumerate(shelf.objects)}, []
    for concept in [each for each in rated if each["reason"]][:MOST_SUSPECTS]:
        page = bundle.atlas[classes.index(concept["class"])].as_trained
        part = page.concepts[int(concept["id"].rpartition("/")[2])].group
        examples = concept["usage"].examples
        spots = [(numbers[scene], *examples.spot(scene)) for scene in examples.best(6)]
        facts = {"part": part, "label": page.name, "reason": concept["reason"], "spots": spots}
        found.append({"kind": "suspect", "key": f"suspect {page.name}/{part}", **facts})
    return found


def _labels(pointer: Pointer, refit: Refit) -> list[Finding]:
    shelf, rows = pointer.shelf, np.flatnonzero(refit.scored)
    numbers = {shelf.objects[n]: int(n) for n in rows}
    summaries, means = unit(shelf.summaries[rows]), unit(refit.seen.pooled[shelf.plain[rows]])
    seen = Observations([], [shelf.objects[n] for n in rows], [], list(summaries), list(means))
    return [
        {
            "kind": "label",
            "key": f"label {item.scene.sha256}",
            "photo": numbers[item],
            "label": other,
        }
        for item, other, _ in doubtful_labels(seen)[:MOST_PHOTOS]
    ]


def _duplicates(pointer: Pointer) -> list[Finding]:
    """The training photo comes first. It is the one to leave out."""
    shelf, pairs = pointer.shelf, list[tuple[float, int, int]]()
    objects, vectors = shelf.objects[: shelf.given], unit(shelf.summaries[: shelf.given])
    kinds, photos = (
        np.unique(values, return_inverse=True)[1]
        for values in (
            [f"{o.scene.split} {o.label}" for o in objects],
            [o.scene.sha256 for o in objects],
        )
    )
    for rows in np.array_split(np.arange(shelf.trained), 1 + shelf.trained // 1000):
        beyond = vectors[rows] @ vectors.T - np.where(kinds[rows, None] == kinds, COPIES, TWINS)
        beyond[(rows[:, None] >= np.arange(len(objects))) | (photos[rows, None] == photos)] = -1
        pairs += zip(beyond.max(axis=1), rows.tolist(), beyond.argmax(axis=1).tolist(), strict=True)
    return [
        {"kind": "duplicate", "key": f"duplicate {objects[n].scene.sha256}", "photo": n, "other": m}
        for beyond, n, m in sorted(pairs, reverse=True)[:MOST_PHOTOS]
        if beyond >= 0
    ]
