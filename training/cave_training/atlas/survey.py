"""One pass over the training objects: each concept's importance (C.3), rank, name and examples."""

from dataclasses import dataclass, field

import numpy as np
from rich.progress import Progress

from cave.arrays import Floats
from cave.engine import Engine
from cave.geometry.mesh import Mesh
from cave.matching import Dictionary
from cave.photos.decoding import Photo
from cave_training.atlas.examples import Examples
from cave_training.atlas.naming import name_concepts
from cave_training.atlas.rasterisers import best_rasteriser
from cave_training.data.dataset import TRAIN, Dataset, evenly

IMPORTANCE_QUANTILE = 0.9
MOST_OBJECTS = 150  # of each class


@dataclass(frozen=True)
class Survey:
    """Everything is in the new order: each class's most important concept first."""

    dictionary: Dictionary
    importance: Floats  # classes, D
    names: list[list[str]]
    examples: list[list[Examples]] = field(default_factory=list)


def survey(
    engine: Engine, dataset: Dataset, meshes: list[Mesh], progress: Progress, rank: bool = True
) -> Survey:
    """Without `rank`, the concepts keep their order."""
    objects = {
        name: evenly(dataset.objects_in(TRAIN, name), MOST_OBJECTS) for name in dataset.classes
    }
    task = progress.add_task("Ranking concepts", total=sum(map(len, objects.values())))
    size = engine.dictionary.concepts.shape[1]
    concepts, importance, names, examples = [], [], [], []
    for label, (name, mesh) in enumerate(zip(dataset.classes, meshes, strict=True)):
        rasteriser, landings = best_rasteriser(mesh), np.zeros((size, len(mesh.faces)))
        contributions, best = [], [Examples() for _ in range(size)]
        for item in objects[name]:
            reading = engine.read(Photo(item.scene.path), item.box, traceable=False)
            contributions.append(reading.match.contributions[label])
            for concept, found in enumerate(best):
                found.offer(item, reading, label, concept)
            if item.camera:
                faces = rasteriser.pixel_to_face(item.camera, reading.frame.cell_centres())
                winners = reading.match.winners
                hit = (faces >= 0) & reading.match.won_by(label)
                weight = 0.1 if item.rough else 1
                np.add.at(
                    landings,
                    (winners[hit] % size, faces[hit]),
                    weight * reading.match.payments[hit],
                )
            progress.advance(task)
        scores = np.quantile(contributions, IMPORTANCE_QUANTILE, axis=0)
        order = np.argsort(-scores, kind="stable") if rank else np.arange(size)
        concepts.append(engine.dictionary.concepts[label, order])
        importance.append(scores[order])
        names.append(name_concepts(mesh, landings[order]))
        examples.append([best[concept] for concept in order])
    dictionary = Dictionary(np.array(concepts), engine.dictionary.background)
    return Survey(dictionary, np.array(importance), names, examples)
