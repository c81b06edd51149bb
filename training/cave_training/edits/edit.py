"""`cave-train edit`: change a model's concepts and classes, into a new bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cave.bundle import manifest as names
from cave.bundle.manifest import FORMAT, Manifest
from cave.bundle.reading import Bundle
from cave.bundle.writing import (
    atlas_files,
    head_files,
    known_files,
    own_notes,
    rewrite,
    sealed_card,
    tensor_file,
    write_bundle,
)
from cave.errors import OptionError
from cave.pictures.render import RENDERER_VERSION
from cave.progress import say
from cave_training.data import sampling
from cave_training.data.dataset import HELD_OUT, VAL, Dataset
from cave_training.data.reader import read_dataset, short_name
from cave_training.data.source import Source
from cave_training.data.training_photos import TrainingPhotos
from cave_training.edits.adding import read_new_class, with_class
from cave_training.edits.edited_model import EditedModel
from cave_training.edits.teaching import with_lessons
from cave_training.errors import DataError
from cave_training.learners.stored import learner_of
from cave_training.methods.cave import Cave
from cave_training.packaging.atlas.building import Atlas
from cave_training.packaging.calibration import ALPHA, calibrate
from cave_training.packaging.card import card_figures, write_card
from cave_training.packaging.quality import behind_linear
from cave_training.packaging.renaming import split

INHERITED = "It was kept from before the last edit, and has not been checked since."


def edit(
    bundle: Bundle,
    out: Path,
    off: Sequence[str] = (),
    add: Sequence[Path] = (),
    drop: Sequence[str] = (),
    data: Source | None = None,
    force: bool = False,
    name: Mapping[str, str] | Sequence[str] = (),
    teach: Path | None = None,
) -> None:
    old, edited = bundle.manifest, EditedModel.of(bundle)
    for key in name:
        pair = (key, name[key]) if isinstance(name, Mapping) else None
        edited = edited.named(*pair or split(edited.renames, edited.pages, key))
    changed = bool(off or add or drop or teach)
    if not (changed or data):  # No answer changes, so the version and the figures stay.
        return rewrite(bundle, out, {}, force, edited.renames.file(edited.pages))
    learner = learner_of(old)
    for concept in off:
        edited = edited.switched_off(concept)
    dropped = {edited.label_of(name) for name in drop}
    if len(dropped) == len(old.classes):
        raise OptionError("--drop would leave none of the model's classes: train a new model")
    for label in dropped:
        edited = edited.without(old.classes[label])
    new_classes = [read_new_class(folder) for folder in add]
    lessons, dataset = (read_dataset(each) if each else None for each in (teach, data))
    edited = replace(edited, seen=TrainingPhotos.by(bundle, dataset))
    for photos in new_classes:
        edited = with_class(edited, photos, learner)
    if lessons:
        edited = with_lessons(edited, lessons, learner)
    if changed:  # The conformal scores belong to the model before the edit.
        edited = replace(edited, head=replace(edited.head, conformal=None))
    finish(bundle, edited, data, dataset, out, force)


def finish(
    bundle: Bundle,
    edited: EditedModel,
    data: Source | None,
    dataset: Dataset | None,
    out: Path,
    force: bool,
    figures: dict[str, Any] | None = None,
) -> None:
    """Write the edited `bundle` to `out`, with `figures` and any measured on `dataset`."""
    old, learner = bundle.manifest, learner_of(bundle.manifest)
    facts = old.data | {"objects": {e.page.name: e.counts for e in edited.entries}}
    changes: dict[str, Any] = {"figures": {}, "warnings": [], "usual": None, "data": facts}
    changes["threshold_basis"] = INHERITED
    if data and dataset:
        edited, found = _measured(edited, old, dataset, data, facts, learner.validates)
        changes |= found
    changes["figures"] |= figures or {}
    manifest = old.model_copy(
        update=changes
        | {
            "format": FORMAT,
            "name": out.resolve().name,
            "classes": edited.head.classes,
            "calibration": edited.head.calibration,
            "edits": edited.edits,
            "renderer": RENDERER_VERSION,
        }
    )
    card = sealed_card(write_card(manifest, learner.describe()))
    card += own_notes(bundle.folder) or b""
    known = known_files(edited.network.start(manifest.framing, edited.head, device="cpu"))
    write_bundle(
        out, manifest, _files(edited) | known, card, force, edited.renames.file(edited.pages)
    )


def _measured(
    edited: EditedModel,
    old: Manifest,
    dataset: Dataset,
    data: Source,
    facts: dict[str, Any],
    cross_validated: bool,
) -> tuple[EditedModel, dict[str, Any]]:
    """Calibrate and measure the model on unseen photos, which a `cross_validated` one may lack."""
    if edited.seen is None:
        say(f"{old.name} has no list of its training photos, so all are taken as new.")
    classes = edited.head.classes
    dataset = (edited.seen or TrainingPhotos({})).resplit(
        sampling.as_read_by(dataset, old) if old.normal else sampling.respelt(dataset, classes)
    )
    known = replace(dataset, objects=tuple(o for o in dataset.objects if o.label in classes))
    if cross_validated and not known.objects_in(VAL):
        say(f"{old.name} was fitted on all of {data.path}, so only other photos can measure it.")
        return edited, {}
    if not (known.objects_in(VAL) and (cross_validated or known.objects_in(HELD_OUT))):
        raise DataError(
            f"{data.path} has too few photos of the model's classes that it was not fitted on: "
            "give more, or leave out --data"
        )
    engine = edited.network.start(old.framing, edited.head)
    head, basis = edited.head, dict[str, Any]()
    if known.objects_in(HELD_OUT):
        head, basis = calibrate(engine, known, old.recipe.get("doubt", ALPHA))
    cave = Cave(replace(engine, head=head), edited.baseline)
    figures = card_figures(cave, dataset, Atlas(head))
    for name, counts in facts["objects"].items():
        facts["objects"][name] = counts | {
            s: len(known.objects_in(s, name)) for s in (HELD_OUT, VAL)
        }
    outliers = {split: len(dataset.backgrounds_in(split)) for split in (HELD_OUT, VAL)}
    facts |= {"backgrounds": facts["backgrounds"] | outliers}
    facts |= {"measured_with": engine.extractor.provider}
    done = "calibrated and measured" if basis else "measured"
    said = f"It was {done} again on the data “{short_name(data.path)}”."
    edited = replace(
        edited,
        head=head,
        edits=[*edited.edits, said],
        seen=edited.seen and edited.seen | TrainingPhotos.of(known),
    )
    dumped = {name: figure.model_dump() for name, figure in figures.items()}
    return edited, {"figures": dumped, "warnings": behind_linear(dumped), "data": facts, **basis}


def _files(edited: EditedModel) -> dict[str, bytes]:
    pages, pictures, *_ = zip(*edited.entries, strict=True)
    files = edited.network.files | edited.notes | (edited.seen.files() if edited.seen else {})
    files |= head_files(edited.head, {e.page.name: e.volume for e in edited.entries if e.volume})
    if edited.baseline:
        files[names.BASELINE] = tensor_file(edited.baseline)
    for label, (page, own) in enumerate(zip(pages, pictures, strict=True)):
        files |= atlas_files(label, page, {})
        files |= {names.atlas_file(label, name): content for name, content in own.items()}
    return files
