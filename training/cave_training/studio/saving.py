"""Write what a session has made as a new bundle."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cave.bundle.manifest import DECISIONS
from cave.bundle.writing import check_target, rewrite
from cave.progress import track
from cave_training.data.dataset import TRAIN, VAL, Dataset
from cave_training.data.training_photos import TrainingPhotos
from cave_training.edits.adding import entry_of
from cave_training.edits.edit import finish
from cave_training.edits.edited_model import EditedModel
from cave_training.edits.log import EditLog, Label, in_words
from cave_training.evaluation.figures import FOLDS, proportion
from cave_training.learners.stored import learner_of
from cave_training.learners.training_set import flat_set
from cave_training.packaging.atlas.building import build_atlas
from cave_training.studio.session import REFITTING, Session


def save(session: Session, out: Path, force: bool = False) -> None:
    check_target(out, force)
    bundle, plan, head = session.model.bundle, session.plan, session.refit.head
    every = EditLog(model=session.model.version, decisions=(*session.earlier, *session.steps))
    files = {DECISIONS: every.encode()}
    if not (changes := [each for each in session.steps if isinstance(each, REFITTING)]):
        return rewrite(bundle, out, files, force, plan.renames.file(plan.pages))

    edited, photos = EditedModel.of(bundle), _fitted(session)
    learner, engine = learner_of(bundle.manifest), replace(session.model.engine, head=head)
    atlas = build_atlas(engine, flat_set(photos, {}), learner, recall=session.shelf.reader)
    most, entries = learner.recipe.examples, []
    for label, page in enumerate(track(atlas.pages, "Rendering")):
        counts = edited.entries[label].counts | {TRAIN: int(np.sum(session.refit.labels == label))}
        entries.append(entry_of(page, atlas.examples[label], most, counts))
    lines = [in_words(each) for each in changes if not isinstance(each, Label)]
    if labelled := len({each.photo for each in changes if isinstance(each, Label)}):
        lines.append(f"It was taught {labelled} corrected photo{'s' * (labelled > 1)}.")
    lines += [f"“{part}” is called “{name}”." for part, name in plan.renames.parts.items()]
    lines.append("It was fitted again in the studio, which kept how it finds the object.")
    edited = replace(
        edited,
        head=head,
        entries=entries,
        renames=plan.renames,
        seen=TrainingPhotos.of(photos) | edited.seen,
        edits=[*edited.edits, *lines],
        notes=files,
    )
    figures = {
        f"accuracy.{FOLDS}": proportion(session.refit.right[session.refit.scored]).model_dump()
    }
    measured = session.shelf.dataset if session.shelf.dataset.objects_in(VAL) else None
    finish(bundle, edited, session.data, measured, out, force, figures)


def _fitted(session: Session) -> Dataset:
    """Return the objects that the readout was solved from, with the owner's labels."""
    classes, pairs = (
        session.plan.head.classes,
        zip(session.shelf.objects, session.refit.labels, strict=False),
    )
    objects = tuple(replace(o, label=classes[n]) for o, n in pairs if 0 <= n < len(classes))
    return replace(session.shelf.dataset, objects=objects)
