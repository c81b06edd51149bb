"""The steps from a fitted network to a bundle. Every model leaves through `write`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from cave.bundle.atlas import ClassAtlas
from cave.bundle.manifest import BACKBONE, FORMAT, Manifest
from cave.bundle.names import Renames
from cave.bundle.reading import Bundle
from cave.bundle.writing import known_files, sealed_card, write_bundle
from cave.pictures.render import RENDERER_VERSION
from cave.progress import track
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset
from cave_training.data.training_photos import TrainingPhotos
from cave_training.evaluation.figures import FOLDS
from cave_training.learners.base import Fitted, Learner, Taught
from cave_training.learners.training_set import TrainingSet
from cave_training.methods.cave import Cave
from cave_training.packaging.atlas.building import Atlas, build_atlas
from cave_training.packaging.calibration import calibrate, held_out_answers, with_least_area
from cave_training.packaging.card import (
    WITHOUT_3D,
    atlas_figures,
    shape_figures,
    val_figures,
    write_card,
)
from cave_training.packaging.draft import ClassEntry, Draft, by_part
from cave_training.packaging.quality import (
    UNCHECKED,
    answer_figures,
    poor_figures,
    rates_of,
    still_standing,
    weaknesses,
)
from cave_training.recipes import Recipe

SPLITS = TRAIN, HELD_OUT, VAL
NOT_OF_VAL = f".{FOLDS}", f".{HELD_OUT}", ".atlas", "names_true", "conservation_worst"  # endings


def drafted(fitted: Fitted, learner: Learner[Any], data: TrainingSet) -> Draft:
    """Give a fitted model its atlas, and the answers that will calibrate it."""
    dataset, recipe, network = data.dataset, learner.recipe, fitted.network
    # From here on the model is the one that will be served, rounded weights and all.
    engine = network.start(recipe.framing, fitted.head, threads=torch.get_num_threads())
    atlas = build_atlas(engine, data, learner, recall=fitted.recall, taught=fitted.taught)
    head, folded = with_least_area(atlas.head, dataset), fitted.validation
    manifest = Manifest(
        name="",
        classes=dataset.classes,
        architecture=network.architecture,
        backbone=network.hub,
        framing=recipe.framing,
        calibration=head.calibration,
        payment=head.payment,
        normal=None if head.normal is None else head.classes[head.normal],
        figures=atlas_figures(atlas),
        **_described(data, recipe, {FOLDS: folded.settings} if folded else {}),
    )
    counts = manifest.data["objects"]
    return Draft(
        manifest,
        replace(network, files={n: own for n, own in network.files.items() if n != BACKBONE}),
        head,
        [
            entry._replace(volume=fitted.volumes.get(name), counts=counts[name])
            for name, entry in entries_of(atlas, recipe).items()
        ],
        Renames(),
        fitted.baseline,
        TrainingPhotos.of(dataset),
        fitted.files,
        validation=folded,
        held_out=None if folded else held_out_answers(replace(engine, head=head), dataset),
        engine=engine,
    )


def write(
    draft: Draft, learner: Learner[Any], dataset: Dataset | None, out: Path, force: bool
) -> None:
    """Calibrate a model, measure it on any `val` split of `dataset`, and write it as a bundle."""
    manifest, folded, held = draft.manifest, draft.validation, draft.held_out
    if folded or held:
        head, basis = calibrate(draft.head, folded, held, learner.recipe.doubt)
        standing = [line for line in manifest.warnings if line != UNCHECKED]
        draft, manifest = (
            replace(draft, head=head),
            manifest.model_copy(update=basis | {"warnings": standing}),
        )
    engine, head = draft.started(), draft.head
    counts = {entry.page.name: dict(entry.counts) for entry in draft.entries}
    outliers = dict(manifest.data["backgrounds"])
    measured = val_figures(Cave(engine, draft.baseline), dataset)
    if dataset and measured:
        counts = {c: own | {VAL: len(dataset.objects_in(VAL, c))} for c, own in counts.items()}
        outliers[VAL] = len(dataset.backgrounds_in(VAL))
    manifest = _with_figures(
        manifest, answer_figures(head, folded, held) | measured, len(head.classes)
    )
    manifest = _with_shapes(manifest, draft.pages)
    faults = [*(weaknesses(folded, head.classes) if folded else ()), *draft.faults]
    facts = {"objects": counts, "backgrounds": outliers, "measured_with": engine.extractor.provider}
    manifest = manifest.model_copy(
        update={
            "format": FORMAT,
            "name": out.resolve().name,
            "classes": head.classes,
            "calibration": head.calibration,
            "data": manifest.data | facts,
            "warnings": [*manifest.warnings, *faults],
            "renderer": RENDERER_VERSION,
        }
    )
    files = draft.files() | known_files(engine)
    card = (
        sealed_card(write_card(manifest, f"{learner.describe()} {rates_of(head)}".strip(), files))
        + draft.card_notes
    )
    write_bundle(out, manifest, files, card, force, draft.renames.file(draft.pages))


def repaint(
    bundle: Bundle,
    learner: Learner[Any],
    data: TrainingSet,
    out: Path,
    force: bool,
    names_file: bytes | None,
) -> None:
    """Write a bundle with a new atlas and card. No answer changes, so the version stays."""
    engine, old = bundle.start(threads=torch.get_num_threads()), bundle.manifest
    named = replace(engine, head=by_part(bundle))
    atlas = build_atlas(named, data, learner, rank=False, taught=_taught(bundle))
    measured = val_figures(Cave(engine, bundle.baseline()), data.dataset) | atlas_figures(atlas)
    facts = {name: value for name, value in old.data.items() if name == FOLDS}
    facts["measured_with"] = engine.extractor.provider
    described = _described(data, learner.recipe, facts) | {"name": out.resolve().name}
    manifest = _with_figures(old, measured, len(old.classes)).model_copy(update=described)
    manifest = _with_shapes(manifest, atlas.pages)
    files = {name: bundle.read(name) for name in old.files if not name.startswith("atlas/")}
    files |= known_files(engine)
    for label, entry in enumerate(entries_of(atlas, learner.recipe).values()):
        files |= entry.files(label)
    card = write_card(manifest, learner.describe(), files)
    write_bundle(out, manifest, files, card, force, names_file or Renames().file(atlas.pages))


def entries_of(atlas: Atlas, recipe: Recipe) -> dict[str, ClassEntry]:
    pairs = zip(track(atlas.pages, "Rendering"), atlas.examples, strict=True)
    return {page.name: ClassEntry.drawn(page, own, recipe.examples) for page, own in pairs}


def _with_figures(manifest: Manifest, measured: dict[str, Any], classes: int) -> Manifest:
    """Put newly `measured` figures, and their warnings, in place of the old ones."""
    kept, on_val = manifest.figures, not all(name.endswith(NOT_OF_VAL) for name in measured)
    kept = {name: own for name, own in kept.items() if name.endswith(NOT_OF_VAL) or not on_val}
    figures = measured | {name: own for name, own in kept.items() if name not in measured}
    warnings = [*still_standing(manifest.warnings, measured), *poor_figures(figures, classes)]
    return manifest.model_copy(update={"figures": figures, "warnings": [*dict.fromkeys(warnings)]})


def _with_shapes(manifest: Manifest, pages: list[ClassAtlas]) -> Manifest:
    """Say whether a model of close-ups has 3D, which only its atlas knows."""
    if manifest.payment != "close-ups":
        return manifest
    figures = shape_figures(pages)
    poses = manifest.poses.replace("none", "labelled") if figures else "none"
    shapes = {page.name: page.shape for page in pages if page.shape}
    flat = {name: shape.why_flat for name, shape in shapes.items() if shape.why_flat}
    directed = any(shape.directions for shape in shapes.values())
    data = manifest.data | {WITHOUT_3D: flat if directed else {}}
    changes = {"figures": manifest.figures | figures, "poses": poses, "data": data}
    return manifest.model_copy(update=changes)


def _taught(bundle: Bundle) -> Taught:
    """Return the parts that marks taught. They are kept, since the bundle lacks the marks."""
    pages = (page.as_trained for page in bundle.atlas if bundle.manifest.recipe.get("marks"))
    return {p.name: [c.group for c in p.concepts] for p in pages if all(c.part for c in p.concepts)}


def _described(data: TrainingSet, recipe: Recipe, facts: dict[str, Any]) -> dict[str, Any]:
    """Return the manifest's fields that describe the training."""
    dataset, facts = data.dataset, data.facts | facts
    poses = facts.pop("poses", recipe.poses)
    objects = {c: {s: len(dataset.objects_in(s, c)) for s in SPLITS} for c in dataset.classes}
    outliers = {split: len(dataset.backgrounds_in(split)) for split in SPLITS}
    return {
        "terms": recipe.terms or "not stated",
        "poses": poses,
        "recipe": recipe.without_paths() | {"poses": poses},
        "data": {"objects": objects, "backgrounds": outliers} | facts,
        "renderer": RENDERER_VERSION,
    }
