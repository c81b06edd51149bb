"""Turn a session into a draft, or straight into a bundle."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from cave.bundle.manifest import DECISIONS, FEATURES
from cave.bundle.reading import Bundle
from cave.bundle.writing import check_target, rewrite
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset
from cave_training.data.sampling import as_read_by
from cave_training.data.training_photos import TrainingPhotos
from cave_training.edits import log
from cave_training.edits.copies import needed_by
from cave_training.edits.log import in_words
from cave_training.edits.session import Session
from cave_training.geometry.meshes import own_meshes
from cave_training.geometry.volumes import flatten
from cave_training.learners.entries import NEVER, Entry, directions_in
from cave_training.learners.training_set import flat_set
from cave_training.packaging.assembly import entries_of, write
from cave_training.packaging.atlas.building import build_atlas
from cave_training.packaging.draft import ClassEntry, Draft

MOST_NAMED = 5  # photos


def save(session: Session, bundle: Bundle, dataset: Dataset | None, out: Path, force: bool) -> None:
    """Write the edited `bundle`. If no answer changes, it keeps its version and its figures."""
    check_target(out, force)
    plan = session.plan
    if plan.fits_like(session.editor.first):
        rewrite(bundle, out, _notes(session), force, plan.renames.file(plan.pages))
    else:
        draft = edited(session)
        write(draft, session.learner, dataset and unseen(draft, dataset), out, force)


def edited(session: Session) -> Draft:
    draft, plan = session.draft, session.plan
    draft = replace(draft, renames=plan.renames, notes=draft.notes | _notes(session))
    if plan.fits_like(session.editor.first) and draft.validation:
        return draft
    features, refit = session.editor.final(plan)
    used = [entry for entry in refit.fit.entries if not entry.left_out]
    counts = Counter((entry.label, HELD_OUT if entry.fold == NEVER else TRAIN) for entry in used)

    def counted(name: str) -> dict[str, int]:
        return {split: counts[name, split] for split in (TRAIN, HELD_OUT, VAL)}

    draft = draft.changed(refit.head, *_lines(session))
    draft = replace(draft, engine=draft.started())
    entries = _entries(session, draft, [entry for entry in used if entry.fitted])
    splits = {entry.sha256: HELD_OUT if entry.fold == NEVER else TRAIN for entry in used}
    facts = draft.manifest.data | {"backgrounds": counted("")}
    return replace(
        draft,
        manifest=draft.manifest.model_copy(update={"data": facts}),
        entries=[entry._replace(counts=counted(entry.page.name)) for entry in entries],
        baseline=refit.fit.linear(draft.baseline),
        seen=TrainingPhotos.of_hashes(splits) | draft.seen,
        notes=draft.notes | {FEATURES: features},
        validation=refit.fit.validation(),
        held_out=refit.fit.held_out(),
        faults=still_wrong(
            [session.shelf.shot(k).name for k, right in refit.lessons.items() if not right]
        ),
    )


def unseen(draft: Draft, dataset: Dataset) -> Dataset:
    """Return the data with only those photos in `val` that the model has not seen."""
    dataset = as_read_by(dataset, draft.reading())
    return draft.seen.restore(dataset) if draft.seen else dataset


def still_wrong(photos: list[str]) -> list[str]:
    if not photos:
        return []
    more = f", and {len(photos) - MOST_NAMED} more" if len(photos) > MOST_NAMED else ""
    return [
        f"It still gets these taught photos wrong: {', '.join(photos[:MOST_NAMED])}{more}. Check "
        "their labels and outlines, and the labels of the photos that are most like them."
    ]


def taught_line(labels: list[str]) -> str:
    count, classes = len(labels), ", ".join(sorted(set(labels)))
    return f"It was taught {count} corrected photo{'s' * (count > 1)} of {classes}."


def _notes(session: Session) -> dict[str, bytes]:
    if not (found := session.log()).decisions:
        return {}
    wanted = needed_by(found) if session.learner.recipe.examples else []
    return {DECISIONS: found.encode()} | session.shelf.copies.files(wanted)


def _lines(session: Session) -> list[str]:
    """Describe the session's edits for the card."""
    made, plan = [step.edit for step in session.steps if not step.fault], session.plan
    unlisted = log.Label, log.Turn, log.Dismiss, log.Inbox
    lines = [in_words(edit) for edit in made if not isinstance(edit, unlisted)]
    if turned := {edit.photo for edit in made if isinstance(edit, log.Turn)}:
        lines.append(f"It was told which way {len(turned)} of its photos face.")
    keys = {session.shelf.know(edit.photo) for edit in made if isinstance(edit, log.Label)}
    if taught := [e.label for e in map(plan.entries.__getitem__, keys) if e.taught and e.fitted]:
        lines.append(taught_line(taught))
    return lines


def _entries(session: Session, draft: Draft, fitted: list[Entry]) -> list[ClassEntry]:
    """Survey again each class of which most photos are at hand. Any other keeps its page."""
    learner, pages, objects = session.learner, session.plan.pages, []
    for page in pages if session.editor.recall else ():
        own = [session.shelf.find(entry.key) for entry in fitted if entry.label == page.name]
        if 2 * len(found := list(filter(None, own))) > len(own):
            objects += [
                replace(o, label=page.name, photo=replace(o.photo, split=TRAIN)) for o in found
            ]
    new = {}
    if objects:
        data = flat_set(flatten(Dataset(Path(), tuple(objects), (), {})), {})
        data = replace(data, directions=directions_in(fitted), own_meshes=own_meshes(pages))
        atlas = build_atlas(draft.started(), data, learner, recall=session.editor.recall)
        new = entries_of(atlas, learner.recipe)
    old = {entry.page.name: entry for entry in session.draft.entries}
    return [new.get(page.name) or old[page.name].with_page(page) for page in pages]
