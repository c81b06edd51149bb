"""`edit --teach`: learn from corrected photos, without those that the model was trained on."""

from dataclasses import replace
from typing import Any

import numpy as np

from cave.errors import quoted
from cave.progress import say, track
from cave.verdict import judge
from cave_training.data.dataset import TRAIN, Dataset
from cave_training.data.sampling import respelt
from cave_training.data.training_photos import TrainingPhotos
from cave_training.edits.edited_model import EditedModel
from cave_training.errors import DataError
from cave_training.features.views import read_object
from cave_training.learners.base import Fitted, Learner


def with_lessons(edited: EditedModel, dataset: Dataset, learner: Learner[Any]) -> EditedModel:
    dataset = respelt(dataset, edited.head.classes)
    if not (objects := dataset.objects_in(TRAIN)):
        raise DataError(f"{dataset.root} has only val or test photos, which are never learnt from")
    if left := len(dataset.objects) - len(objects):
        say(f"{left} of the objects are in val or test, so they are not learnt from.")
    photos = replace(dataset, objects=tuple(objects), backgrounds=())
    for name in sorted(set(photos.classes) - set(edited.head.classes)):
        raise DataError(
            f"the model has no class {quoted(name)}: --teach takes a folder with a folder for each "
            "corrected class, and --add learns a new one"
        )
    usual = max(1, int(np.median([entry.counts.get(TRAIN, 0) for entry in edited.entries])))
    head = learner.teach(Fitted(edited.network, edited.head), photos, usual).head
    engine = edited.network.start(learner.recipe.framing, head)
    wrong = [
        dataset.name_of(item.photo)
        for item in track(objects, "Checking them")
        if judge(head, read_object(engine, item)).label != item.label
    ]
    if wrong:
        say(f"These are still wrong, so check their labels: {', '.join(wrong)}.")
    count = f"{len(objects)} corrected photo{'s' * (len(objects) > 1)}"
    but = f", and still gets {len(wrong)} wrong" if wrong else ""
    return replace(
        edited,
        head=head,
        seen=edited.seen and edited.seen | TrainingPhotos.of(photos),
        edits=[*edited.edits, f"It was taught {count} of {', '.join(photos.classes)}{but}."],
    )
