"""Make the flags' changes one after another, and calibrate on any new photos."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cave.bundle.manifest import DECISIONS
from cave.bundle.reading import Bundle
from cave.bundle.writing import rewrite
from cave.progress import say
from cave_training.data import sampling
from cave_training.data.dataset import HELD_OUT, Dataset
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.data.training_photos import TrainingPhotos
from cave_training.edits.changes import Changes, data_line, read_lessons, read_new_class
from cave_training.edits.copies import Copies, needed_by
from cave_training.edits.direct import adding, concepts, teaching
from cave_training.edits.log import EditLog
from cave_training.edits.shelf import Shelf
from cave_training.errors import DataError
from cave_training.learners.base import Learner
from cave_training.packaging.assembly import write
from cave_training.packaging.calibration import held_out_answers
from cave_training.packaging.draft import Draft


def edit_directly(
    bundle: Bundle,
    learner: Learner[Any],
    changes: Changes,
    copies: list[Path],
    out: Path,
    force: bool,
) -> None:
    draft = _portable(Draft.of(bundle), copies)
    for _, _, renames in changes.names(draft):
        draft = replace(draft, renames=renames)
    dataset = read_dataset(changes.data) if changes.data else None
    draft = replace(draft, seen=TrainingPhotos.by(bundle, dataset))
    for concept in changes.concepts(draft):
        draft = concepts.switched_off(draft, *concept)
    for name in changes.dropped(draft):
        draft = concepts.without(draft, name)
    for folder in changes.add:
        draft = adding.with_class(draft, read_new_class(folder), learner)
    if changes.teach:
        draft = teaching.with_lessons(draft, read_lessons(changes.teach, draft.reading()), learner)
    if dataset and changes.data:
        draft, dataset = _held_out(draft, dataset, changes.data, learner)
    if draft.manifest is bundle.manifest:  # No answer changes, so the version and the figures stay.
        return rewrite(bundle, out, draft.notes, force, draft.renames.file(draft.pages))
    write(draft, learner, dataset, out, force)


def _held_out(
    draft: Draft, dataset: Dataset, data: Source, learner: Learner[Any]
) -> tuple[Draft, Dataset]:
    """Answer the photos that the model has not seen, which a cross-validated one may lack."""
    old, classes = (
        draft.reading(),
        draft.head.classes,
    )
    if draft.seen is None:
        say(f"{old.name} has no list of its training photos, so all are taken as new.")
    dataset = (draft.seen or TrainingPhotos({})).resplit(
        sampling.as_read_by(dataset, old), learner.validates
    )
    if not (line := data_line(dataset, classes, data)):
        if not learner.validates:
            raise DataError(
                f"{data.path} has too few photos of the model's classes that it was not fitted on: "
                "give more, or leave out --data"
            )
        say(f"{old.name} was fitted on all of {data.path}, so only other photos can measure it.")
        return draft, dataset
    known = replace(dataset, objects=tuple(o for o in dataset.objects if o.label in classes))
    draft = replace(draft.noting(line), engine=draft.started())
    if not known.objects_in(HELD_OUT):
        return draft, dataset
    outliers = old.data["backgrounds"] | {HELD_OUT: len(dataset.backgrounds_in(HELD_OUT))}
    draft = replace(
        draft,
        manifest=draft.manifest.model_copy(update={"data": old.data | {"backgrounds": outliers}}),
        entries=[
            e._replace(counts={**e.counts, HELD_OUT: len(known.objects_in(HELD_OUT, e.page.name))})
            for e in draft.entries
        ],
        seen=draft.seen and draft.seen | TrainingPhotos.of(known),
        held_out=held_out_answers(draft.started(), known),
    )
    return draft, dataset


def _portable(draft: Draft, folders: list[Path]) -> Draft:
    """Keep the photos that an earlier release's log gave by their paths, and drop those paths."""
    if DECISIONS not in draft.notes:
        return draft
    found = EditLog.decode(draft.notes[DECISIONS], Path(DECISIONS))
    shelf = Shelf(Copies(draft.manifest.framing, folders))
    for key in filter(shelf.find, map(shelf.know, needed_by(found))):
        shelf.keep(key)
    copies = shelf.copies.files(needed_by(found) if draft.manifest.recipe.get("examples") else [])
    return replace(draft, notes=draft.notes | copies | {DECISIONS: found.portable().encode()})
