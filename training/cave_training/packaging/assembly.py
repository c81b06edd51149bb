"""The steps from a fitted network to a bundle, in their order."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from cave.bundle.manifest import BACKBONE, BASELINE, Manifest
from cave.bundle.names import Renames
from cave.bundle.reading import Bundle
from cave.bundle.writing import head_files, known_files, tensor_file, write_bundle
from cave.head.base import Head
from cave.pictures.render import RENDERER_VERSION
from cave.progress import track
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset
from cave_training.data.training_photos import TrainingPhotos
from cave_training.evaluation.figures import FOLDS, folds_of
from cave_training.learners.base import Fitted, Learner, Taught
from cave_training.learners.training_set import TrainingSet
from cave_training.methods.cave import Cave
from cave_training.packaging.atlas.building import Atlas, build_atlas
from cave_training.packaging.atlas.painting import page_files
from cave_training.packaging.calibration import calibrate, calibrate_on_folds, with_least_area
from cave_training.packaging.card import card_figures, write_card
from cave_training.packaging.quality import behind_linear, fold_figures, weaknesses
from cave_training.packaging.renaming import carried
from cave_training.recipes import Recipe


def assemble(
    fitted: Fitted,
    learner: Learner[Any],
    data: TrainingSet,
    out: Path,
    force: bool,
    seen: TrainingPhotos | None = None,
    earlier: Bundle | None = None,
) -> None:
    """Calibrate and describe a fitted model, and write it as a bundle.

    If the network comes from a bundle, `earlier` is that bundle and `seen` is its training photos.
    """
    dataset, recipe, network = data.dataset, learner.recipe, fitted.network
    # From here on the model is the one that will be served, rounded weights and all.
    engine = network.start(recipe.framing, fitted.head, threads=torch.get_num_threads())
    atlas = build_atlas(engine, data, learner, recall=fitted.recall, taught=fitted.taught)
    head = with_least_area(atlas.head, dataset)
    folds: dict[str, Any] = {}
    if found := fitted.validation:
        head, basis = calibrate_on_folds(head, found, recipe.doubt)
        folds["figures"] = {name: f.model_dump() for name, f in fold_figures(found).items()}
        folds["facts"] = {FOLDS: found.settings | {"weaknesses": weaknesses(found, head.classes)}}
    else:
        head, basis = calibrate(replace(engine, head=head), dataset, recipe.doubt)

    files = {name: content for name, content in network.files.items() if name != BACKBONE}
    files |= head_files(head, fitted.volumes) | (TrainingPhotos.of(dataset) | seen).files()
    if fitted.baseline:
        files[BASELINE] = tensor_file(fitted.baseline)
    cave = Cave(replace(engine, head=head), fitted.baseline)
    pages, described = _describe(cave, atlas, data, recipe, out, **folds)
    manifest = Manifest(
        classes=dataset.classes,
        architecture=network.architecture,
        backbone=network.hub,
        framing=recipe.framing,
        calibration=head.calibration,
        payment=head.payment,
        normal=None if head.normal is None else head.classes[head.normal],
        **basis,
        **described,
    )
    card = write_card(manifest, learner.describe())
    renames = carried(earlier, head, atlas.pages) if earlier else Renames()
    write_bundle(out, manifest, files | pages, card, force, renames.file(atlas.pages))


def repaint(
    bundle: Bundle,
    learner: Learner[Any],
    data: TrainingSet,
    out: Path,
    force: bool,
    names_file: bytes | None,
) -> None:
    """Write a bundle with a new atlas and card. No answer changes, so the version stays."""
    engine = bundle.start(threads=torch.get_num_threads())
    named = replace(engine, head=by_part(bundle))
    atlas = build_atlas(named, data, learner, rank=False, taught=_taught(bundle))
    cave, folds = Cave(engine, bundle.baseline()), _folds_of(bundle.manifest)
    pages, described = _describe(cave, atlas, data, learner.recipe, out, **folds)
    kept = {n: bundle.read(n) for n in bundle.manifest.files if not n.startswith("atlas/")}
    manifest = bundle.manifest.model_copy(update=described)
    card = write_card(manifest, learner.describe())
    write_bundle(
        out, manifest, kept | pages, card, force, names_file or Renames().file(atlas.pages)
    )


def by_part(bundle: Bundle) -> Head:
    """Return the bundle's head with each concept named after its part, as a learner gives it."""
    names = [[facts.group for facts in page.as_trained.concepts] for page in bundle.atlas]
    return replace(bundle.head, names=names)


def _taught(bundle: Bundle) -> Taught:
    """Return the parts that marks taught. They are kept, since the bundle lacks the marks."""
    pages = (page.as_trained for page in bundle.atlas if bundle.manifest.recipe.get("marks"))
    return {p.name: [c.group for c in p.concepts] for p in pages if all(c.part for c in p.concepts)}


def _folds_of(manifest: Manifest) -> dict[str, Any]:
    facts = {name: value for name, value in manifest.data.items() if name == FOLDS}
    return {"figures": folds_of(manifest.figures), "facts": facts}


def _describe(
    cave: Cave,
    atlas: Atlas,
    data: TrainingSet,
    recipe: Recipe,
    out: Path,
    figures: dict[str, Any] | None = None,
    facts: dict[str, Any] | None = None,
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Return the atlas's files, and the manifest's fields that affect no answer."""
    dataset, facts, files = data.dataset, data.facts | (facts or {}), known_files(cave.engine)
    poses, measured = facts.pop("poses", recipe.poses), card_figures(cave, dataset, atlas)
    figures = (figures or {}) | {name: figure.model_dump() for name, figure in measured.items()}
    for label, page in enumerate(track(atlas.pages, "Rendering")):
        files |= page_files(label, page, atlas.examples[label], recipe.examples)
    return files, {
        "name": out.resolve().name,
        "terms": recipe.terms or "not stated",
        "poses": poses,
        "recipe": recipe.without_paths() | {"poses": poses},
        "data": _counts(dataset) | facts | {"measured_with": cave.engine.extractor.provider},
        "figures": figures,
        "warnings": behind_linear(figures) + facts.get(FOLDS, {}).get("weaknesses", []),
        "renderer": RENDERER_VERSION,
    }


def _counts(dataset: Dataset) -> dict[str, Any]:
    splits = (TRAIN, HELD_OUT, VAL)
    return {
        "objects": {c: {s: len(dataset.objects_in(s, c)) for s in splits} for c in dataset.classes},
        "backgrounds": {split: len(dataset.backgrounds_in(split)) for split in splits},
    }
