"""The steps from a fitted network to a bundle, in their order."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from cave.bundle.manifest import BACKBONE, BASELINE, Manifest
from cave.bundle.names import template
from cave.bundle.reading import Bundle
from cave.bundle.writing import head_files, known_files, tensor_file, write_bundle
from cave.pictures.render import RENDERER_VERSION
from cave.progress import track
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset
from cave_training.data.training_photos import TrainingPhotos
from cave_training.data.training_set import TrainingSet
from cave_training.export.atlas.painting import page_files, paint_atlas
from cave_training.export.atlas.survey import Survey, survey
from cave_training.export.calibration import calibrate
from cave_training.export.card import card_figures, write_card
from cave_training.learners.base import Fitted, Learner
from cave_training.methods.cave import Cave
from cave_training.recipes import Recipe


def assemble(
    fitted: Fitted,
    learner: Learner[Any],
    data: TrainingSet,
    out: Path,
    force: bool,
    seen: TrainingPhotos | None = None,
) -> None:
    """`seen` has the photos behind a network that was fitted earlier."""
    dataset, recipe, network = data.dataset, learner.recipe, fitted.network
    # From here on the model is the one that will be served, rounded weights and all.
    engine = network.start(recipe.framing, fitted.head, threads=torch.get_num_threads())
    ranking = survey(engine, data, learner, recall=fitted.recall)
    calibration, basis = calibrate(replace(engine, head=ranking.head), dataset, recipe.doubt)
    head = replace(ranking.head, calibration=calibration)

    files = {name: content for name, content in network.files.items() if name != BACKBONE}
    files |= head_files(head, fitted.volumes) | (TrainingPhotos.of(dataset) | seen).files()
    if fitted.baseline:
        files[BASELINE] = tensor_file(fitted.baseline)
    cave = Cave(replace(engine, head=head), fitted.baseline)
    pages, described = _describe(cave, ranking, data, recipe, out)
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
    card = write_card(manifest, learner.describe())
    write_bundle(out, manifest, files | pages, card, force, _names_file(ranking))


def repaint(
    bundle: Bundle,
    learner: Learner[Any],
    data: TrainingSet,
    out: Path,
    force: bool,
    names_file: bytes | None,
) -> None:
    """A new atlas and card. All that decides an answer is copied, so the version stays."""
    engine = bundle.start(threads=torch.get_num_threads())
    ranking = survey(engine, data, learner, rank=False)
    pages, described = _describe(
        Cave(engine, bundle.baseline()), ranking, data, learner.recipe, out
    )
    kept = {n: bundle.read(n) for n in bundle.manifest.files if not n.startswith("atlas/")}
    manifest = bundle.manifest.model_copy(update=described)
    card = write_card(manifest, learner.describe())
    write_bundle(out, manifest, kept | pages, card, force, names_file or _names_file(ranking))


def _describe(
    cave: Cave, ranking: Survey, data: TrainingSet, recipe: Recipe, out: Path
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """The atlas's files, and the manifest's fields that decide no answer."""
    dataset, facts, files = data.dataset, dict(data.facts), known_files(cave.engine)
    atlas, poses = paint_atlas(cave.engine, data, ranking), facts.pop("poses", recipe.poses)
    figures = card_figures(cave, dataset, atlas)
    for label, page in enumerate(track(atlas.classes, "Rendering")):
        files |= page_files(label, page, ranking.examples[label], recipe.examples)
    return files, {
        "name": out.resolve().name,
        "terms": recipe.terms or "not stated",
        "poses": poses,
        "recipe": recipe.without_paths() | {"poses": poses},
        "data": _counts(dataset) | facts | {"measured_with": cave.engine.extractor.provider},
        "figures": {name: figure.model_dump() for name, figure in figures.items()},
        "renderer": RENDERER_VERSION,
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
