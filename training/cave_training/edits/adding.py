"""Learn one more class from a few photos, without those of the others."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cave.arrays import Floats
from cave.bundle.atlas import ClassAtlas
from cave.bundle.manifest import atlas_file
from cave.errors import OptionError, quoted
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset, evenly
from cave_training.data.reader import read_class
from cave_training.data.training_photos import TrainingPhotos
from cave_training.edits.edited_model import ClassEntry, EditedModel, pictures_of
from cave_training.errors import DataError
from cave_training.geometry.volumes import flatten
from cave_training.learners.base import Fitted, Learner
from cave_training.learners.training_set import flat_set
from cave_training.packaging.atlas.building import build_atlas
from cave_training.packaging.atlas.examples import Examples
from cave_training.packaging.atlas.painting import page_files

LEAST_PHOTOS, MOST_PHOTOS = 10, 100


def read_new_class(folder: Path) -> Dataset:
    dataset = flatten(read_class(folder))
    if (count := len(dataset.objects)) < LEAST_PHOTOS:
        raise DataError(f"--add needs {LEAST_PHOTOS} different photos, and {folder} has {count}")
    return replace(dataset, objects=tuple(evenly(list(dataset.objects), MOST_PHOTOS)))


def with_class(edited: EditedModel, dataset: Dataset, learner: Learner[Any]) -> EditedModel:
    name, count = dataset.classes[0], len(dataset.objects)
    if name.casefold() in map(str.casefold, edited.head.classes):
        raise OptionError(
            f"the model already has {quoted(name)}: rename the folder, or --drop the class too"
        )
    model = learner.add_class(Fitted(edited.network, edited.head), dataset)
    engine = model.network.start(learner.recipe.framing, model.head)
    atlas = build_atlas(engine, flat_set(dataset, {}), learner, recall=model.recall)
    counts = {TRAIN: count, HELD_OUT: 0, VAL: 0}
    entry = entry_of(atlas.pages[0], atlas.examples[0], learner.recipe.examples, counts)
    more = atlas.head.vectors.shape[1] - edited.head.vectors.shape[1]
    return replace(
        edited,
        network=model.network,
        head=atlas.head,
        entries=[*(_widened(each, more) for each in edited.entries), entry],
        baseline=None,
        seen=edited.seen and edited.seen | TrainingPhotos.of(dataset),
        edits=[*edited.edits, f"The class {name} was added, from {count} photos, with no 3D."],
    )


def entry_of(
    page: ClassAtlas, examples: list[Examples], most: int, counts: dict[str, int]
) -> ClassEntry:
    files = page_files(0, page, examples, most)
    stored = (files[atlas_file(0, each)] for each in ("mesh.safetensors", "concepts.json"))
    return ClassEntry(ClassAtlas.decode(page.name, *stored), pictures_of(files, 0), None, counts)


def _widened(entry: ClassEntry, more: int) -> ClassEntry:
    """Pad the class's patches and volume with zeros for any channels that the learner has added."""

    def pad(values: Floats) -> Floats:
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, more)])

    page, volume = entry.page, entry.volume
    return entry._replace(
        page=replace(page, patches=None if page.patches is None else pad(page.patches)),
        volume=volume and volume._replace(features=pad(volume.features)),
    )
