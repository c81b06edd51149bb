"""Learn one more class from a few photos, without those of the others."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from rich.progress import Progress

from cave.arrays import Floats, unit
from cave.bundle.atlas import ClassAtlas
from cave.bundle.manifest import Manifest, atlas_file
from cave.bundle.network import is_transformer
from cave.engine import Engine
from cave.errors import OptionError, quoted
from cave.head.matching import BACKGROUND, Head
from cave.photos.decoding import Photo
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset, Object, evenly
from cave_training.data.geometry import surfaces
from cave_training.data.geometry.anatomy import anatomies
from cave_training.data.geometry.meshes import FLAT, flat_mesh
from cave_training.data.geometry.volumes import flatten
from cave_training.data.reader import read_class
from cave_training.data.training_photos import TrainingPhotos
from cave_training.editing.detectors import with_detectors
from cave_training.editing.edited_model import ClassEntry, EditedModel, pictures_of
from cave_training.errors import DataError
from cave_training.export.atlas.files import page_files
from cave_training.export.atlas.painting import paint_atlas
from cave_training.export.atlas.survey import survey
from cave_training.learners.appearance.kinds import as_gaussians, kinds_of

LEAST_PHOTOS, MOST_PHOTOS = 10, 100
KNOWN = 0.5  # a cell so like a background concept is background


def read_new_class(folder: Path) -> Dataset:
    dataset = flatten(read_class(folder))
    if (count := len(dataset.objects)) < LEAST_PHOTOS:
        raise DataError(f"--add needs {LEAST_PHOTOS} different photos, and {folder} has {count}")
    return replace(dataset, objects=tuple(evenly(list(dataset.objects), MOST_PHOTOS)))


def with_class(
    edited: EditedModel, dataset: Dataset, manifest: Manifest, progress: Progress
) -> EditedModel:
    name, objects = dataset.classes[0], list(dataset.objects)
    if name.casefold() in map(str.casefold, edited.head.classes):
        raise OptionError(
            f"the model already has {quoted(name)}: rename the folder, or --drop the class too"
        )
    count, recipe = edited.head.most_concepts, manifest.recipe
    # A decoder that was trained on some classes has learnt to discard what tells others apart.
    computed = recipe.get("fit") == "appearance"
    trained = is_transformer(edited.network.architecture) and not computed
    if trained:
        edited, vectors = with_detectors(edited, objects, manifest.framing, count, progress)
    engine = Engine.start(manifest.framing, edited.network.read, edited.head)
    if not trained:
        vectors = kinds_of(_cells(engine, objects, progress), count, seed=0)

    # To the new class, every other is as good as background.
    others = np.delete(edited.head.vectors, edited.head.off, axis=0)
    alone = replace(Head.of([name], [vectors], others), payment=edited.head.payment)
    meshes = [(flat_mesh(), FLAT)]
    ranking = survey(
        replace(engine, head=alone),
        dataset,
        anatomies(dataset, meshes),
        None,
        progress,
        colours=computed,
    )
    engine, vectors = replace(engine, head=ranking.head), ranking.head.concepts(0)
    page = paint_atlas(engine, dataset, meshes, ranking, progress, TRAIN).classes[0]
    files = page_files(0, page, ranking.examples[0], recipe.get("examples", 0))
    stored = (files[atlas_file(0, each)] for each in ("mesh.safetensors", "concepts.json"))

    head, size = edited.head, len(edited.entries[0].visibility)
    entry = ClassEntry(
        ClassAtlas.decode(name, *stored),
        pictures_of(files, 0),
        surfaces.disc(size),
        *as_gaussians(vectors, size),
        {TRAIN: len(objects), HELD_OUT: 0, VAL: 0},
    )
    return replace(
        edited,
        head=replace(
            head,
            classes=[*head.classes, name],
            vectors=np.vstack([head.vectors, vectors]),
            owners=np.append(head.owners, np.full(len(vectors), len(head.classes))),
        ),
        entries=[*edited.entries, entry],
        baseline=None,
        seen=edited.seen and edited.seen | TrainingPhotos.of(dataset),
        edits=[
            *edited.edits,
            f"The class {name} was added, from {len(objects)} photos, with no 3D.",
        ],
    )


def _cells(engine: Engine, objects: list[Object], progress: Progress) -> Floats:
    """Those that the model does not already know as background, if there are enough."""
    cells, known = [], []
    for item in progress.track(objects, description="Reading the new class"):
        reading = engine.read(Photo(item.scene.path), item.box, traceable=False)
        nearest, counted = reading.match.nearest, reading.grid.counted
        cells.append(unit(reading.features[:, counted].T))
        known.append((nearest.cosines * (engine.head.owners[nearest.best] == BACKGROUND))[counted])
    likeness = np.concatenate(known)
    return np.concatenate(cells)[likeness <= max(KNOWN, np.median(likeness))]
