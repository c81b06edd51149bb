"""Learn one more class from a few photos, without those of the others."""

from dataclasses import replace
from typing import Any

import numpy as np

from cave.arrays import Floats
from cave.errors import OptionError, quoted
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset
from cave_training.data.training_photos import TrainingPhotos
from cave_training.learners.base import Fitted, Learner
from cave_training.learners.training_set import flat_set
from cave_training.packaging.assembly import entries_of
from cave_training.packaging.atlas.building import build_atlas
from cave_training.packaging.draft import ClassEntry, Draft


def with_class(draft: Draft, dataset: Dataset, learner: Learner[Any]) -> Draft:
    name, count = dataset.classes[0], len(dataset.objects)
    if name.casefold() in map(str.casefold, draft.head.classes):
        raise OptionError(
            f"the model already has {quoted(name)}: rename the folder, or --drop the class too"
        )
    model = learner.add_class(Fitted(draft.network, draft.head), dataset)
    engine = model.network.start(learner.recipe.framing, model.head)
    atlas = build_atlas(engine, flat_set(dataset, {}), learner, recall=model.recall)
    counts = {TRAIN: count, HELD_OUT: 0, VAL: 0}
    entry = entries_of(atlas, learner.recipe)[name]._replace(counts=counts)
    more = atlas.head.vectors.shape[1] - draft.head.vectors.shape[1]
    return replace(
        draft,
        network=model.network,
        entries=[*(_widened(each, more) for each in draft.entries), entry],
        baseline=None,
        seen=draft.seen and draft.seen | TrainingPhotos.of(dataset),
        engine=engine,
    ).changed(atlas.head, f"The class {name} was added, from {count} photos, with no 3D.")


def _widened(entry: ClassEntry, more: int) -> ClassEntry:
    """Pad the class's patches and volume with zeros for any channels that the learner has added."""

    def pad(values: Floats) -> Floats:
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, more)])

    page, volume = entry.page, entry.volume
    return entry._replace(
        page=replace(page, patches=None if page.patches is None else pad(page.patches)),
        volume=volume and volume._replace(features=pad(volume.features)),
    )
