"""Training's stages: from data to a checkpoint, and from there or from a bundle to a bundle."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress
from safetensors.numpy import load

from cave.bundle import manifest as names
from cave.bundle.manifest import Manifest
from cave.bundle.names import read_names_file, read_renames
from cave.bundle.reading import Bundle
from cave.bundle.writing import check_target
from cave.geometry.volume import Volume
from cave.matching import Dictionary
from cave.terminal import printable
from cave_training.assembly import Fitted, Material, assemble
from cave_training.atlas.meshes import atlas_mesh
from cave_training.concepts import extract
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset, Object
from cave_training.data.reader import read_dataset, short_name
from cave_training.data.source import Source
from cave_training.data.volumes import flatten, make_volumes, place_cameras
from cave_training.errors import DataError, RecipeError
from cave_training.evaluation.subject import BASELINE_FILE
from cave_training.export import export
from cave_training.fitting import ranks
from cave_training.fitting.learner import Learner
from cave_training.fitting.loop import fit
from cave_training.poses import DEFAULT_ESTIMATOR
from cave_training.poses.estimates import (
    Estimates,
    needing,
    with_estimates,
    write_estimates,
)
from cave_training.poses.estimators import estimate
from cave_training.recipes import Recipe, as_first_released
from cave_training.workspace import work_folder

VAL_SHARE = 0.15  # when the data has no `val` rows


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
    learner, material, first = train(data, recipe, progress, work, estimator)
    if not first:
        return None
    graph, weights = export(learner.network, recipe.framing.height, recipe.framing.width)
    hub = None if recipe.train_backbone else learner.hub_weights
    own = {name: w for name, w in weights.items() if not (hub and name.startswith(hub.prefix))}
    fitted = Fitted(
        graph,
        weights | (_halved(own) if recipe.half_weights else {}),
        hub,
        material.volumes,
        learner.banks.gaussians.detach().cpu().numpy(),
        learner.visibility,
        learner.dictionary(),
        learner.baseline.cpu().folded() if hub else None,
    )
    return assemble(fitted, material, out, force, progress)


def train(
    data: Path | Source, recipe: Recipe, progress: Progress, work: Path | None, estimator: str
) -> tuple[Learner, Material, bool]:
    """Fit, or finish fitting. The flag says whether this is the first process."""
    with ranks.together():
        material = prepare(data, recipe, progress, work, estimator)
        checkpoint = checkpoint_path(work, material.dataset, recipe)
        earlier = checkpoint_path(work, material.dataset, as_first_released(recipe))
        if earlier.exists() and not checkpoint.exists():
            advice = 'To finish it instead, use --recipe quick-1, or base = "quick-1" in your file.'
            progress.console.print(printable(f"{earlier} is from an earlier recipe. {advice}"))
        progress.console.print(printable(f"The checkpoint is {checkpoint}"))
        progress.console.print(
            printable(f"Watch with: tensorboard --logdir {checkpoint.with_suffix('')}")
        )
        learner = fit(material.dataset, material.volumes, recipe, checkpoint, progress)
        return learner, material, ranks.is_first()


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
    names_file = None
    if not new_concepts and read_renames(bundle.folder):
        names_file = read_names_file(bundle.folder)
    check_target(out, force, names_file == read_names_file(out))
    old = bundle.manifest
    material = prepare(
        data, recipe, progress, None, estimator, dict(zip(old.classes, bundle.volumes, strict=True))
    )
    meshes = [
        new if page.name in recipe.meshes else (page.mesh, page.measured_on.mesh)
        for page, new in zip(bundle.atlas, material.meshes, strict=True)
    ]
    material = replace(material, meshes=meshes, facts=_provenance(old) | material.facts)
    dictionary = bundle.dictionary
    if new_concepts:
        dictionary = Dictionary(
            extract(bundle.gaussians, bundle.visibility, recipe), dictionary.background
        )
    fitted = Fitted(
        bundle.read(names.GRAPH),
        bundle.weights(),
        old.backbone,
        bundle.volumes,
        bundle.gaussians,
        bundle.visibility,
        dictionary,
        load(bundle.read(BASELINE_FILE)) if BASELINE_FILE in old.files else None,
        None if new_concepts else old.calibration,
        names_file,
    )
    return assemble(fitted, material, out, force, progress)


def prepare(
    data: Path | Source,
    recipe: Recipe,
    progress: Progress,
    work: Path | None = None,
    estimator: str = DEFAULT_ESTIMATOR,
    volumes: dict[str, Volume] | None = None,
) -> Material:
    """Read and split the data, and give it volumes, cameras and meshes. Any mistake shows here."""
    source = data if isinstance(data, Source) else Source(data)
    dataset = read_dataset(source)
    for note in dataset.notes:
        progress.console.print(printable(note))
    _check_classes(dataset, volumes)
    facts = {
        "credit": recipe.credit or f"Read from {short_name(source.path)}.",
        "fingerprint": dataset.fingerprint()[:16],
    }
    if recipe.poses == "none":
        dataset = flatten(dataset)
    elif wanted := needing(dataset, recipe.poses):
        estimates = ranks.from_first(lambda: _estimates(dataset, wanted, estimator, work, progress))
        dataset, recipe = (
            with_estimates(dataset, estimates),
            recipe.model_copy(update={"poses": "estimated"}),
        )
    if not dataset.objects_in(VAL):
        dataset = dataset.set_aside(VAL_SHARE, VAL, recipe.seed)
    dataset = dataset.set_aside(recipe.held_out, HELD_OUT, recipe.seed)
    volumes = volumes or dict(zip(dataset.classes, make_volumes(dataset, recipe), strict=True))
    dataset = place_cameras(dataset, volumes)
    meshes = [atlas_mesh(name, volume, dataset, recipe) for name, volume in volumes.items()]
    progress.console.print(_census(dataset))
    return Material(dataset, list(volumes.values()), meshes, recipe, facts)


def checkpoint_path(work: Path | None, dataset: Dataset, recipe: Recipe) -> Path:
    """Named by all that decides the fit, so that only the same run is resumed."""
    # Defaults are left out, so that a key added later does not orphan old checkpoints.
    fitted = recipe.model_dump_json(
        exclude={"credit", "terms", "meshes", "examples", "split_idle"}, exclude_defaults=True
    )
    return _work_file(work, fitted + dataset.fingerprint(), ".pt")


def _provenance(manifest: Manifest) -> dict[str, Any]:
    return {key: value for key, value in manifest.data.items() if key == "imported_from"}


def _work_file(work: Path | None, identity: str, suffix: str) -> Path:
    return work_folder(work) / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}{suffix}"


def _estimates(
    dataset: Dataset, wanted: list[Object], estimator: str, work: Path | None, progress: Progress
) -> Estimates:
    """Kept beside the checkpoint, so that a resumed run has the very same ones."""
    if not estimator.lower().endswith(".csv"):
        path = _work_file(work, repr([estimator, [(o.key, o.scene.path) for o in wanted]]), ".csv")
        if not path.exists():
            found = estimate(wanted, estimator, progress)
            write_estimates(path, replace(dataset, objects=tuple(wanted)), found)
        progress.console.print(printable(f"The estimated viewpoints are in {path}"))
        estimator = str(path)
    return estimate(wanted, estimator, progress)


def _check_classes(dataset: Dataset, volumes: dict[str, Volume] | None) -> None:
    if volumes and list(volumes) != dataset.classes:
        odd = min(set(volumes) ^ set(dataset.classes))
        raise RecipeError(
            f"the model and the data must have the same classes, but only one has {odd}"
        )
    if untrained := [name for name in dataset.classes if not dataset.objects_in(TRAIN, name)]:
        raise DataError(f"the class {untrained[0]} has no object in the train split")


def _halved(weights: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Kernels only: batch norm's statistics are few, and can pass float16's range."""
    return {name: w.astype(np.float16) if w.ndim == 4 else w for name, w in weights.items()}


def _census(dataset: Dataset) -> str:
    train, held_out, val = (len(dataset.objects_in(split)) for split in (TRAIN, HELD_OUT, VAL))
    posed = sum(item.pose is not None for item in dataset.objects_in(TRAIN))
    unchecked = ", so it will give a label to most other things too"
    return (
        f"{len(dataset.classes)} classes: {train} objects to fit ({posed} with a viewpoint), "
        f"{held_out} to calibrate and {val} to measure; "
        f"{len(dataset.backgrounds)} background photos{'' if dataset.backgrounds else unchecked}"
    )
