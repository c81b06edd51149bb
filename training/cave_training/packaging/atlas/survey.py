"""A pass over the training objects: each concept's importance (C.3), rank, name and examples."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cave.arrays import Floats
from cave.engine import Engine, Recall
from cave.head.matching import Head
from cave.photos.decoding import Photo
from cave.progress import track
from cave_training.data.dataset import HELD_OUT, TRAIN, Object, evenly
from cave_training.geometry.anatomy import Anatomy, class_anatomies
from cave_training.learners.base import Learner, Taught
from cave_training.learners.training_set import TrainingSet
from cave_training.packaging.atlas.examples import Examples
from cave_training.packaging.atlas.naming import Name, name_concepts, name_taught
from cave_training.packaging.atlas.sightings import Sightings

IMPORTANCE_QUANTILE = 0.9
MOST_OBJECTS, MOST_TRACED = 60, 30  # of each class
LEAST_OBJECTS, IN_ALL = 10, 800  # with many classes, each gets fewer


@dataclass(frozen=True)
class Survey:
    """Everything is in the new order: each class's most important concept first."""

    head: Head
    importance: list[Floats]
    names: list[list[Name]]
    examples: list[list[Examples]]
    anatomies: list[Anatomy]


def survey(
    engine: Engine,
    data: TrainingSet,
    learner: Learner[Any],
    rank: bool = True,
    recall: Recall | None = None,
    taught: Taught | None = None,
) -> Survey:
    """Of the data's classes, which are the head's. Without `rank`, concepts keep their order."""
    dataset = data.dataset
    anatomies = class_anatomies(dataset, data.meshes)
    orders, importance, names, examples = [], [], [], []
    most = min(MOST_OBJECTS, max(LEAST_OBJECTS, IN_ALL // len(dataset.classes)))
    for label, name in enumerate(track(dataset.classes, "Naming concepts")):
        size = len(engine.head.rows[label])
        fitted, held = (Sightings(anatomies[label], size) for _ in range(2))
        contributions, best = [], [Examples() for _ in range(size)]
        for item in _telling(dataset.objects_in(TRAIN, name), most):
            reading = engine.read(Photo(item.scene.path), item.box, traceable=False, recall=recall)
            contributions.append(reading.match.contributions[label])
            fitted.add_cells(item, reading, label)
            for concept, found in enumerate(best):
                found.offer(item, reading, label, concept)
        for item in _telling(dataset.objects_in(HELD_OUT, name), MOST_TRACED):
            reading = engine.read(Photo(item.scene.path), item.box)
            held.add_peaks(item, reading, label, engine.all_maps(reading, label))
        scores = np.quantile(contributions, IMPORTANCE_QUANTILE, axis=0)
        order = np.argsort(-scores, kind="stable") if rank else np.arange(size)
        for sightings in fitted, held:
            sightings.reorder(order)
        orders.append(order)
        importance.append(scores[order])
        examples.append([best[concept] for concept in order])
        if parts := (taught or {}).get(name):
            names.append(name_taught(fitted, held, [parts[n] for n in order], learner.marked_by))
        else:
            names.append(name_concepts(fitted, held))
    return Survey(engine.head.reordered(orders), importance, names, examples, anatomies)


def _telling(objects: list[Object], most: int) -> list[Object]:
    """Those with a camera or with labelled parts, if there are any."""
    return evenly([o for o in objects if o.camera or o.parts or o.keypoints] or objects, most)
