"""Fit the finder, and study what its parts look like in each class."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from cave.arrays import Floats, Weights
from cave.close_ups.finder import Finder
from cave.close_ups.head import CloseUpHead
from cave.graph.threads import one_blas_thread
from cave.head.calibration import BY_MATCH
from cave.progress import say
from cave_training.data.dataset import TRAIN, Dataset, Object, evenly
from cave_training.learners.evidence import parts
from cave_training.learners.evidence.marks import find_marks
from cave_training.learners.evidence.outlines import Outlines
from cave_training.learners.evidence.parts import Sighting
from cave_training.learners.evidence.reader import Reader
from cave_training.learners.evidence.seeds import is_labelled

SURVEYED = 160  # objects, from which the finder learns
EACH_CLASS = 8  # objects, in which a class's marks are sought and its parts compared

Way = Literal["auto", "object", "whole"]
WAYS = {
    "object": "The photos show an object, so only what lies inside its outline is scored.",
    "whole": "The photos show no one object, so each is read whole, background and all.",
}


@one_blas_thread
def fit_finder(
    reader: Reader, dataset: Dataset, way: Way, count: int, most: int
) -> tuple[Finder, list[str], list[Sighting]]:
    """Fit a finder of `count` parts and at most `most` slots, with its names and sightings."""
    objects = dataset.objects_in(TRAIN)
    told = evenly([o for o in objects if is_labelled(o) or o.parts], SURVEYED)
    others = [o for o in objects if not (is_labelled(o) or o.parts)]
    surveyed = told + evenly(others, max(SURVEYED - len(told), SURVEYED // 2))
    outlines = Outlines(reader, surveyed, dataset.crowded)
    chosen = way if way != "auto" else "object" if outlines.show_object else "whole"
    other = "whole" if chosen == "object" else "object"
    say(f"{WAYS[chosen]} To change that, add --set reading={other}.")
    weights = outlines.weights() if chosen == "object" else {}
    finder = parts.without_parts(weights | {"mean": outlines.mean})
    names = list(parts.OBJECT_NAMES if finder.outlines else parts.TILE_NAMES)

    seen = sightings(reader, finder, surveyed, "Finding the parts")
    finder = parts.with_shapes(finder, seen)
    vectors, labels = parts.find_parts(finder, seen, count, max(most - len(names), 0), reader.seed)
    names += [label or f"part {slot}" for slot, label in enumerate(labels, len(names))]
    least = parts.least_strengths(finder, vectors, seen)
    return parts.with_slots(finder, vectors, least), names, seen


def sightings(
    reader: Reader, finder: Finder, objects: Sequence[Object], stage: str
) -> list[Sighting]:
    def sighting(item: Object) -> Sighting:
        frame, _, found = reader.find(finder, item)
        return Sighting.of(item, frame, found)

    return list(reader.each(sighting, objects, stage))


def unfitted_head(
    reader: Reader, finder: Finder, names: list[str], surveyed: list[Sighting], dataset: Dataset
) -> CloseUpHead:
    """Study each class's parts and marks, and return a head that lacks only its readout."""
    classes = dataset.classes

    def study(name: str) -> tuple[Floats, Floats, Floats]:
        by_group = {item.photo.group_key: item for item in dataset.objects_in(TRAIN, name)}
        own = []
        for item in evenly(list(by_group.values()), EACH_CLASS):
            frame, _, found = reader.find(finder, item)
            own.append(Sighting.of(item, frame, found))
        others = [each for each in surveyed if each.item.label != name]
        return *parts.looks_of(own), find_marks(own, others, finder.outlines)

    studied = zip(*reader.each(study, classes, "Comparing the classes"), strict=True)
    looks, differences, marks = map(list, studied)
    same = np.ones((len(classes), len(names)), bool)
    same[:, finder.fixed :] = parts.shared(np.array(differences)[:, finder.fixed :])
    called = [
        [name if own[slot] else f"{label} part {slot}" for slot, name in enumerate(names)]
        for label, own in zip(classes, same, strict=True)
    ]
    if marked := [name for name, own in zip(classes, marks, strict=True) if len(own)]:
        say(f"A small mark recurs in the photos of {', '.join(marked)}. It is read on its own.")
        found: Weights = {"marks": np.concatenate(marks), "marking": np.array([len(names)], "i")}
        finder = parts.with_slots(Finder(finder.weights | found), 0 * looks[0][:1], np.ones(1))
        look = found["marks"][:1] / np.linalg.norm(found["marks"][0])
        looks = [np.vstack([own, look]) for own in looks]
        called = [[*own, parts.MARKING] for own in called]
    owners = np.arange(len(classes)).repeat(len(called[0]))
    vectors = np.concatenate(looks, dtype="f")
    return CloseUpHead(classes, vectors, owners, BY_MATCH, called, finder=finder)
