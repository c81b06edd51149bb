"""The steps from a fitted network to a bundle, in their order."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from rich.progress import Progress

from cave.arrays import Bools, Floats, Weights
from cave.bundle.manifest import BACKBONE, BASELINE, Manifest
from cave.bundle.names import template
from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.bundle.writing import head_files, known_files, tensor_file, write_bundle
from cave.engine import Engine, Recall
from cave.head.matching import Head
from cave.pictures.render import RENDERER_VERSION
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset
from cave_training.data.geometry.anatomy import anatomies
from cave_training.data.geometry.meshes import Meshes
from cave_training.data.training_photos import TrainingPhotos
from cave_training.data.training_set import TrainingSet
from cave_training.export.atlas.files import page_files
from cave_training.export.atlas.guessing import Guesser
from cave_training.export.atlas.painting import paint_atlas
from cave_training.export.atlas.survey import Survey, survey
from cave_training.export.calibration import calibrate
from cave_training.export.card import write_card
from cave_training.export.figures import card_figures
from cave_training.learners.volumes.splitting import split_busiest
from cave_training.methods.cave import Cave
from cave_training.recipes import Recipe


@dataclass(frozen=True)
class Fitted:
    network: StoredNetwork
    head: Head
    gaussians: Floats
    visibility: Floats
    baseline: Weights | None = None
    alone: Bools | None = None  # classes, D: the concepts that are their part's only one
    seen: TrainingPhotos | None = None  # the photos behind a network that was fitted earlier
    recall: Recall | None = None


def assemble(
    fitted: Fitted,
    training: TrainingSet,
    meshes: Meshes,
    out: Path,
    force: bool,
    progress: Progress,
) -> Manifest:
    dataset, recipe, network = training.dataset, training.recipe, fitted.network
    # From here on the model is the one that will be served, rounded weights and all.
    engine = Engine.start(
        recipe.framing, network.read, fitted.head, threads=torch.get_num_threads()
    )
    if recipe.split_idle:
        engine = replace(engine, head=split_busiest(engine, dataset, progress, fitted.alone))
    ranking = _survey(engine, training, meshes, progress, recall=fitted.recall)
    calibration, basis = calibrate(
        replace(engine, head=ranking.head), dataset, progress, recipe.doubt
    )
    head = replace(ranking.head, calibration=calibration)

    files = {name: content for name, content in network.files.items() if name != BACKBONE}
    files |= head_files(head, training.volumes, fitted.gaussians, fitted.visibility)
    files |= (TrainingPhotos.of(dataset) | fitted.seen).files()
    if fitted.baseline:
        files[BASELINE] = tensor_file(fitted.baseline)
    cave = Cave(replace(engine, head=head), fitted.baseline)
    pages, described = _describe(cave, ranking, training, meshes, out, progress)
    manifest = Manifest(
        classes=dataset.classes,
        architecture=network.architecture,
        backbone=network.hub,
        framing=recipe.framing,
        calibration=calibration,
        payment=head.payment,
        **basis,
        **described,
    )
    write_bundle(out, manifest, files | pages, write_card(manifest), force, _names_file(ranking))
    return manifest


def repaint(
    bundle: Bundle,
    training: TrainingSet,
    meshes: Meshes,
    out: Path,
    force: bool,
    progress: Progress,
    names_file: bytes | None,
) -> Manifest:
    """A new atlas and card. All that decides an answer is copied, so the version stays."""
    engine = bundle.start(threads=torch.get_num_threads())
    ranking = _survey(engine, training, meshes, progress, rank=False)
    cave = Cave(engine, bundle.baseline())
    pages, described = _describe(cave, ranking, training, meshes, out, progress)
    kept = {n: bundle.read(n) for n in bundle.manifest.files if not n.startswith("atlas/")}
    manifest = bundle.manifest.model_copy(update=described)
    names_file = names_file or _names_file(ranking)
    write_bundle(out, manifest, kept | pages, write_card(manifest), force, names_file)
    return manifest


def _survey(
    engine: Engine,
    training: TrainingSet,
    meshes: Meshes,
    progress: Progress,
    rank: bool = True,
    recall: Recall | None = None,
) -> Survey:
    dataset, words = training.dataset, training.recipe.vocabulary
    guesser, colours = Guesser(words) if words else None, training.recipe.fit == "appearance"
    parts = anatomies(dataset, meshes)
    return survey(engine, dataset, parts, guesser, progress, rank, colours, recall)


def _describe(
    cave: Cave,
    ranking: Survey,
    training: TrainingSet,
    meshes: Meshes,
    out: Path,
    progress: Progress,
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """The atlas's files, and the manifest's fields that decide no answer."""
    dataset, recipe = training.dataset, training.recipe
    files = known_files(cave.engine)
    atlas = paint_atlas(cave.engine, dataset, meshes, ranking, progress)
    figures = card_figures(cave, dataset, atlas, progress)
    for label, page in enumerate(progress.track(atlas.classes, description="Rendering")):
        files |= page_files(label, page, ranking.examples[label], recipe.examples)
    provider = cave.engine.extractor.provider
    return files, {
        "name": out.resolve().name,
        "terms": recipe.terms or "not stated",
        "poses": recipe.poses,
        "recipe": _without_paths(recipe),
        "data": _counts(dataset) | training.facts | {"measured_with": provider},
        "figures": {name: figure.model_dump() for name, figure in figures.items()},
        "renderer": RENDERER_VERSION,
    }


def _without_paths(recipe: Recipe) -> dict[str, Any]:
    folder = Path(recipe.backbone)
    return recipe.model_dump() | {
        "meshes": {name: Path(path).name for name, path in recipe.meshes.items()},
        "vocabulary": Path(recipe.vocabulary).name,
        "backbone": folder.resolve().name if folder.is_dir() else recipe.backbone,
    }


def _names_file(ranking: Survey) -> bytes:
    texts = [[name.text for name in names] for names in ranking.names]
    return template(dict(zip(ranking.head.classes, texts, strict=True)))


def _counts(dataset: Dataset) -> dict[str, Any]:
    splits = (TRAIN, HELD_OUT, VAL)
    return {
        "objects": {c: {s: len(dataset.objects_in(s, c)) for s in splits} for c in dataset.classes},
        "backgrounds": {split: len(dataset.backgrounds_in(split)) for split in splits},
    }
