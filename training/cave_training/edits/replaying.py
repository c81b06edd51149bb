"""`run --decisions`: make a log's edits on a model that has just been trained."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cave.progress import say
from cave_training.data.dataset import Dataset
from cave_training.edits.copies import beside
from cave_training.edits.log import EditLog, Inbox, in_words
from cave_training.edits.saving import edited, unseen
from cave_training.edits.session import Session
from cave_training.learners.base import Learner
from cave_training.packaging.draft import Draft


def replayed(
    draft: Draft, learner: Learner[Any], dataset: Dataset, found: EditLog, file: Path
) -> tuple[Draft, Dataset]:
    """Return the edited draft, and the data with which to measure it."""
    edits = tuple(edit for edit in found.decisions if not isinstance(edit, Inbox))
    with TemporaryDirectory() as copies:
        session = Session(draft, learner, [Path(copies), beside(file)])
        session.shelf.add(dataset)
        session.replay(found.model_copy(update={"decisions": edits}))
        for step in session.steps:
            if step.fault:
                say(f"Left out, since {step.fault}: {in_words(step.edit)}")
        draft = edited(session)
    return draft, unseen(draft, dataset)
