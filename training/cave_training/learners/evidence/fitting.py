"""The steps of a fit, in their order. Photos of no class are learnt as one more, last class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from cave.arrays import Floats, Ints, Weights
from cave.close_ups.finder import Finder
from cave.close_ups.head import CloseUpHead
from cave.head.calibration import BY_MATCH
from cave.progress import say
from cave_training.data.dataset import TRAIN, Dataset, Object, evenly
from cave_training.learners.evidence import parts
from cave_training.learners.evidence.marks import find_marks
from cave_training.learners.evidence.outlines import Outlines
from cave_training.learners.evidence.parts import Sighting
from cave_training.learners.evidence.reader import Reader, Table
from cave_training.learners.evidence.readout import fit_readout
from cave_training.learners.evidence.seeds import is_labelled
from cave_training.learners.evidence.teaching import memory_of
from cave_training.learners.evidence.views import Change
from cave_training.learners.folds import FOLDS, all_but

SURVEYED = 160  # objects, from which the finder learns
EACH_CLASS = 8  # objects, in which a class's marks are sought and its parts compared

Way = Literal["auto", "object", "whole"]
WAYS = {
    "object": "The photos show an object, so only what lies inside its outline is scored.",
    "whole": "The photos show no one object, so each is read whole, background and all.",
}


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


class Fits(NamedTuple):
    """A head that was fitted on every object, and one without each fold."""

    head: CloseUpHead
    by_fold: list[CloseUpHead]
    unfit: set[tuple[int, Change]]

    @classmethod
    def of(cls, head: CloseUpHead, table: Table, labels: Ints, folds: Ints) -> "Fits":
        """Fit the objects whose `labels` are not negative. Those of fold FOLDS are in every fit."""
        count, used = max(len(head.classes), labels.max() + 1), labels >= 0
        by_fold, live = [], np.any(head.live, axis=0, keepdims=True)
        if not live.all():  # The other slots make up for one that is off in every class.
            table = replace(table, features=table.features * live[..., None, None])
        for fold in range(FOLDS):
            own = labels.copy()
            own[used] = np.where(all_but(folds[used], fold), labels[used], -1)
            weights = fit_readout(table, own, folds, count, head.finder).weights
            by_fold.append(replace(head, weights=weights))
        weights, unfit = fit_readout(table, labels, folds, count, head.finder)
        weights |= memory_of(weights, table.features, table.plain[used])
        return cls(replace(head, weights=weights), by_fold, unfit)

    def answers(self, table: Table, folds: Ints) -> tuple[Floats, Floats]:
        """Return each object's contributions and recognition, by the head that left it out."""
        heads = [*self.by_fold, self.head]
        pairs = zip(table.plain, folds, strict=True)
        found = [heads[fold].judged(table.features[row].astype("f")) for row, fold in pairs]
        return np.array([each[0] for each in found]), np.array([each[2] for each in found])
