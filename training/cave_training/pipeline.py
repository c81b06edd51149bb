"""The stages in their order: read the data, fit a network to it, and build the bundle."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from rich.progress import Progress

from cave.bundle.manifest import Manifest
from cave.bundle.names import read_names_file, read_renames
from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.bundle.writing import check_target
from cave.errors import OptionError
from cave.head.calibration import BY_MATCH
from cave.outputs.staging import check_writable
from cave.terminal import printable
from cave_training.backbones import ranks
from cave_training.backbones.registry import servable
from cave_training.data.dataset import Dataset
from cave_training.data.geometry.meshes import atlas_meshes
from cave_training.data.geometry.poses import DEFAULT_ESTIMATOR
from cave_training.data.source import Source
from cave_training.data.training_photos import TrainingPhotos
from cave_training.data.training_set import TrainingSet, prepare
from cave_training.export.assembly import Fitted, assemble, repaint
from cave_training.export.atlas.guessing import Guesser
from cave_training.folders import work_file, work_folder
from cave_training.learners.appearance.kinds import as_gaussians
from cave_training.learners.volumes.concepts import extract
from cave_training.learners.volumes.loop import fit
from cave_training.learners.volumes.model import VolumeModel
from cave_training.recipes import DEFAULT, Recipe, rebased


def run(
    data: Path | Source,
    out: Path,
    recipe: Recipe,
    progress: Progress,
    work: Path | None = None,
    force: bool = False,
    estimator: str = DEFAULT_ESTIMATOR,
) -> Manifest | None:
    """Of several processes, only the first writes the bundle, and returns its manifest."""
    check_target(out, force)
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    stage = by_appearance if recipe.fit == "appearance" else _by_volumes
    if not (done := stage(data, recipe, progress, work, estimator)):
        return None
    fitted, training = done
    return assemble(fitted, training, atlas_meshes(training), out, force, progress)


def by_appearance(
    data: Path | Source, recipe: Recipe, progress: Progress, work: Path | None, estimator: str
) -> tuple[Fitted, TrainingSet] | None:
    """One process does it all. It needs no checkpoint: the feature cache holds the slow part."""
    from cave_training.learners.appearance.fit import (
        fit_appearance,  # transformers is slow to import
    )

    with ranks.together():
        if not ranks.is_first():
            return None
    training = _checked(data, recipe, progress, work, estimator)
    dataset, recipe, cache = training.dataset, training.recipe, work_folder(work) / "features"
    check_writable(cache / "views")
    _point_to_earlier_runs(work, dataset, rebased(recipe, "appearance", DEFAULT), progress)
    network, head, baseline, recall = fit_appearance(dataset, recipe, cache, progress)
    dense = (as_gaussians(head.concepts(n), recipe.gaussians) for n in range(len(head.classes)))
    stored = network.stored(recipe.framing.height, recipe.framing.width, True, recipe.half_weights)
    gaussians, visibility = map(np.array, zip(*dense, strict=True))
    head = replace(head, payment=recipe.payment, calibration=BY_MATCH)
    return Fitted(stored, head, gaussians, visibility, baseline, recall=recall), training


def _by_volumes(
    data: Path | Source, recipe: Recipe, progress: Progress, work: Path | None, estimator: str
) -> tuple[Fitted, TrainingSet] | None:
    learner, training, first = train(data, recipe, progress, work, estimator)
    if not first:
        return None
    frozen, framing = not recipe.train_backbone, training.recipe.framing
    fitted = Fitted(
        learner.network.stored(framing.height, framing.width, frozen, recipe.half_weights),
        learner.head(training.dataset.classes),
        learner.banks.gaussians.detach().cpu().numpy(),
        learner.visibility,
        learner.baseline.cpu().folded() if frozen else None,
        learner.parts.alone if learner.parts else None,
    )
    return fitted, training


def train(
    data: Path | Source, recipe: Recipe, progress: Progress, work: Path | None, estimator: str
) -> tuple[VolumeModel, TrainingSet, bool]:
    """Fit, or finish fitting. The flag says whether this is the first process."""
    with ranks.together():
        training = _checked(data, recipe, progress, work, estimator)
        checkpoint = checkpoint_path(work, training.dataset, recipe)
        check_writable(checkpoint)
        if not checkpoint.exists():
            _point_to_earlier_runs(work, training.dataset, recipe, progress)
        progress.console.print(printable(f"The checkpoint is {checkpoint}"))
        progress.console.print(
            printable(f"Watch with: tensorboard --logdir {checkpoint.with_suffix('')}")
        )
        recipe = recipe.model_copy(update={"framing": training.recipe.framing})
        learner = fit(training.dataset, training.volumes, recipe, checkpoint, progress)
        return learner, training, ranks.is_first()


def rebuild(
    bundle: Bundle,
    data: Source,
    out: Path,
    recipe: Recipe,
    progress: Progress,
    force: bool = False,
    estimator: str = DEFAULT_ESTIMATOR,
    new_concepts: bool = False,
) -> Manifest:
    """Paint a bundle's atlas again; with `new_concepts`, extract and calibrate those first."""
    if new_concepts and bundle.manifest.edits:
        raise OptionError("new concepts would undo this model's edits: start from the unedited one")
    names_file = None
    if not new_concepts and read_renames(bundle.folder):
        names_file = read_names_file(bundle.folder)
    check_target(out, force, names_file == read_names_file(out))
    volumes = dict(zip(bundle.manifest.classes, bundle.volumes, strict=True))
    training = prepare(data, recipe, progress, None, estimator, volumes)
    training.facts.update({k: v for k, v in bundle.manifest.data.items() if k == "imported_from"})
    meshes = atlas_meshes(training, kept=bundle.atlas)
    if not new_concepts:
        return repaint(bundle, training, meshes, out, force, progress, names_file)
    head = bundle.head.with_concepts(extract(bundle.gaussians, bundle.visibility, recipe))
    head = replace(head, payment=recipe.payment)
    fitted = Fitted(
        StoredNetwork.of(bundle),
        head,
        bundle.gaussians,
        bundle.visibility,
        bundle.baseline(),
        seen=TrainingPhotos.by(bundle),
    )
    return assemble(fitted, training, meshes, out, force, progress)


def checkpoint_path(work: Path | None, dataset: Dataset, recipe: Recipe) -> Path:
    """Named by all that decides the fit, so that only the same run is resumed."""
    # Defaults are left out, so that a key added later does not orphan old checkpoints.
    later, parts = {"credit", "terms", "examples", "split_idle", "vocabulary", "doubt"}, ""
    if recipe.part_weight or recipe.views.renders:
        parts = dataset.parts_fingerprint()
    else:
        later.add("meshes")
    fitted = recipe.model_dump_json(exclude=later, exclude_defaults=True)
    return work_file(work, fitted + dataset.fingerprint() + parts, ".pt")


def _checked(
    data: Path | Source, recipe: Recipe, progress: Progress, work: Path | None, estimator: str
) -> TrainingSet:
    """A mistake must show before the long work."""
    training = prepare(data, recipe, progress, work, estimator)
    atlas_meshes(training)
    if recipe.vocabulary:
        Guesser(recipe.vocabulary)
    return replace(training, recipe=_suited(training.recipe, progress))


def _suited(recipe: Recipe, progress: Progress) -> Recipe:
    suited = servable(recipe)
    if (framing := suited.framing) != recipe.framing:
        size = f"{framing.width}×{framing.height}"
        progress.console.print(f"The canvas is {size}, so that it holds whole patches")
    return suited


def _point_to_earlier_runs(
    work: Path | None, dataset: Dataset, recipe: Recipe, progress: Progress
) -> None:
    """The same command once meant another recipe, and may have left a checkpoint of that."""
    for now, then in (DEFAULT, "quick"), (DEFAULT, "quick-1"), ("quick", "quick-1"):
        if (earlier := checkpoint_path(work, dataset, rebased(recipe, now, then))).exists():
            advice = f'To finish it instead, use --recipe {then}, or base = "{then}" in your file.'
            progress.console.print(printable(f"{earlier} is from an earlier recipe. {advice}"))
            return
