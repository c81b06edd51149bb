"""Learn from corrected photos, without those that the model was trained on."""

from dataclasses import replace
from typing import Any

import numpy as np

from cave.progress import track
from cave.verdict import judge
from cave_training.data.dataset import TRAIN, Dataset
from cave_training.data.training_photos import TrainingPhotos
from cave_training.edits.saving import still_wrong, taught_line
from cave_training.features.views import read_object
from cave_training.learners.base import Fitted, Learner
from cave_training.packaging.draft import Draft


def with_lessons(draft: Draft, photos: Dataset, learner: Learner[Any]) -> Draft:
    usual = max(1, int(np.median([entry.counts.get(TRAIN, 0) for entry in draft.entries])))
    head = learner.teach(Fitted(draft.network, draft.head), photos, usual).head
    draft = draft.changed(head, taught_line([item.label for item in photos.objects]))
    engine = draft.started()
    wrong = [
        item.photo.path.name
        for item in track(photos.objects, "Checking them")
        if judge(head, read_object(engine, item)).label != item.label
    ]
    seen = draft.seen and draft.seen | TrainingPhotos.of(photos)
    return replace(draft, seen=seen, faults=still_wrong(wrong), engine=engine)
