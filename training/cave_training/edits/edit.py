"""`cave-train edit`: turn its flags into edits, and write the new bundle."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cave.bundle.manifest import FEATURES, LESSONS
from cave.bundle.reading import Bundle
from cave.progress import say
from cave_training.data.dataset import HELD_OUT, TRAIN, Dataset, Object
from cave_training.data.groups import group_numbers
from cave_training.data.reader import read_dataset
from cave_training.data.sampling import as_read_by
from cave_training.data.source import Source
from cave_training.data.training_photos import TrainingPhotos
from cave_training.edits import log
from cave_training.edits.changes import Changes, data_line, read_lessons, read_new_class
from cave_training.edits.direct.editing import edit_directly
from cave_training.edits.log import Edit, Shot
from cave_training.edits.saving import edited, save
from cave_training.edits.session import Session
from cave_training.learners.stored import learner_of
from cave_training.packaging.assembly import write
from cave_training.packaging.draft import Draft


def edit(bundle: Bundle, changes: Changes, out: Path, force: bool, work: Path | None) -> None:
    learner = learner_of(bundle.manifest, work=work)
    with TemporaryDirectory() as new:
        copies = [Path(new), bundle.folder / LESSONS]
        if FEATURES not in bundle.manifest.files:
            return edit_directly(bundle, learner, changes, copies, out, force)
        session = Session(Draft.of(bundle), learner, copies)
        # All of these get their places from one fit.
        for each in list(map(session.with_places, _of_parts(session, changes))):
            session.make(each)
        for each in _of_photos(session, changes):
            session.make(each)
        if changes.data:
            dataset = _held_out(session, changes.data)
            if line := data_line(dataset, session.plan.classes, changes.data):
                return write(edited(session).noting(line), learner, dataset, out, force)
            say(f"It was fitted on all of {changes.data.path}, so its folds calibrate it.")
        save(session, bundle, None, out, force)


def _of_parts(session: Session, changes: Changes) -> Iterator[Edit]:
    pages = session.draft.pages
    ids = {
        f"{p.name}/{n}".casefold(): (c.group, p.name)
        for p in pages
        for n, c in enumerate(p.concepts)
    }
    for found, text, _ in changes.names(session.draft):
        parts = [(part, None) for part in session.plan.parts if part.casefold() in found.parts]
        for part, only in (*parts, *map(ids.__getitem__, found.concepts)):
            yield log.Name(do="name", part=part, text=text, only=only)
    for label, slot in changes.concepts(session.draft):
        yield log.Switch(do="off", part=pages[label].concepts[slot].group, only=pages[label].name)


def _of_photos(session: Session, changes: Changes) -> Iterator[Edit]:
    """Yield the edits one by one, since each is read against the classes that the last has left."""
    for name in changes.dropped(session.draft):
        yield log.Drop(do="drop", label=name)
    for photos in map(read_new_class, changes.add):
        session.shelf.add(photos)
        shots = tuple(_shot(item, photos) for item in photos.objects)
        groups = tuple(group_numbers(photos.objects).tolist())
        yield log.Add(do="add", label=photos.classes[0], photos=shots, groups=groups)
    if changes.teach:
        session.shelf.add(
            photos := read_lessons(changes.teach, session.draft.reading(session.plan.classes))
        )
        for item in photos.objects:
            yield log.Label(do="label", photo=(shot := _shot(item, photos)), label=item.label)
            # A box or a polygon says where a defect is.
            for polygon in item.polygons if session.draft.manifest.normal else ():
                x, y = np.reshape(polygon, (-1, 2)).mean(axis=0).round().astype(int).tolist()
                yield log.Defect(do="defect", photo=shot, x=x, y=y, label=item.label)


def _held_out(session: Session, data: Source) -> Dataset:
    """Let the photos that the model has not seen calibrate it, except those in `val`."""
    plan = session.plan
    seen = TrainingPhotos.of_hashes({entry.sha256: TRAIN for entry in plan.changed.values()})
    dataset = (seen | session.draft.seen).resplit(
        as_read_by(read_dataset(data), session.draft.reading(plan.classes)), folded=True
    )
    session.shelf.add(dataset)
    held = [item for item in dataset.objects_in(HELD_OUT) if item.label in plan.classes]
    outliers = [] if session.draft.manifest.normal else dataset.backgrounds_in(HELD_OUT)
    session.hold_out([*held, *(Object(photo, "", photo.whole) for photo in outliers)])
    return dataset


def _shot(item: Object, dataset: Dataset) -> Shot:
    return Shot(path=dataset.name_of(item.photo), sha256=item.photo.sha256, box=item.box)
