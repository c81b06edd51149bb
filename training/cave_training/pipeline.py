"""`cave-train run`: from a CSV to a bundle that can be served."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress
from safetensors.numpy import save

from cave.bundle.manifest import Manifest
from cave.bundle.writing import atlas_files, check_target, model_files, write_bundle
from cave.engine import Engine
from cave.graph.network import read_network
from cave.graph.runtime import Runtime
from cave.pictures.render import RENDERER_VERSION, MeshView
from cave_training.atlas.meshes import atlas_mesh
from cave_training.atlas.painting import Atlas, paint_atlas
from cave_training.atlas.survey import survey
from cave_training.calibration import calibrate
from cave_training.card import write_card
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset
from cave_training.data.reader import read_dataset, short_name
from cave_training.data.volumes import make_volumes, place_cameras
from cave_training.evaluation.accuracy import measure_accuracy, measure_conditions
from cave_training.evaluation.context import measure_inside
from cave_training.evaluation.findings import Figure, Findings
from cave_training.evaluation.options import Options
from cave_training.evaluation.report.glossary import sections
from cave_training.evaluation.selection import make_trial
from cave_training.evaluation.subject import BASELINE_FILE, Subject
from cave_training.export import export
from cave_training.fitting.loop import fit
from cave_training.recipes import Recipe

VAL_SHARE = 0.15  # when the data has no `val` rows


def run(
    data: Path,
    out: Path,
    recipe: Recipe,
    progress: Progress,
    work: Path | None = None,
    force: bool = False,
) -> Manifest:
    check_target(out, force)
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    source = read_dataset(data)
    dataset = source if source.objects_in(VAL) else source.set_aside(VAL_SHARE, VAL, recipe.seed)
    dataset = dataset.set_aside(recipe.held_out, HELD_OUT, recipe.seed)
    volumes = make_volumes(dataset, recipe)
    by_class = dict(zip(dataset.classes, volumes, strict=True))
    dataset = place_cameras(dataset, by_class)
    meshes = [atlas_mesh(name, volume, dataset, recipe) for name, volume in by_class.items()]
    checkpoint = checkpoint_path(work, dataset, recipe)
    progress.console.print(f"{_census(dataset)}\nThe checkpoint is {checkpoint}")

    learner = fit(dataset, volumes, recipe, checkpoint, progress)
    graph, weights = export(learner.network, recipe.framing.height, recipe.framing.width)
    hub = None if recipe.train_backbone else learner.hub_weights
    own = {name: w for name, w in weights.items() if not (hub and name.startswith(hub.prefix))}
    own = _halved(own) if recipe.half_weights else own

    # From here on the model is the one that will be served, rounded weights and all.
    engine = Engine(
        Runtime(read_network(graph, weights | own)), learner.dictionary(), recipe.framing
    )
    ranking = survey(engine, dataset, [mesh for mesh, _ in meshes], progress)
    engine = replace(engine, dictionary=ranking.dictionary)
    calibration = calibrate(engine, dataset, progress)
    atlas = paint_atlas(engine, dataset, meshes, ranking, progress)
    baseline = learner.baseline.folded() if hub else None
    figures = _figures(
        Subject(engine, dataset.classes, calibration, baseline), dataset, atlas, progress
    )

    gaussians = learner.banks.gaussians.cpu().numpy()
    files = model_files(graph, own, engine.dictionary, volumes, gaussians, learner.visibility)
    if baseline:
        files[BASELINE_FILE] = save(baseline)
    for label, page in enumerate(progress.track(atlas.classes, description="Rendering")):
        view = MeshView(page)
        files |= atlas_files(label, page, {c: view.png(c) for c in (None, *range(recipe.concepts))})
    manifest = Manifest(
        name=out.resolve().name,
        terms=recipe.terms or "not stated",
        classes=dataset.classes,
        architecture={"backbone": "resnet50", "decoder": recipe.decoder},
        backbone=hub,
        framing=recipe.framing,
        calibration=calibration,
        recipe=recipe.model_dump()
        | {"meshes": {k: Path(v).name for k, v in recipe.meshes.items()}},
        data=_counts(dataset)
        | {
            "credit": recipe.credit or f"Read from {short_name(data)}.",
            "fingerprint": source.fingerprint()[:16],
            "measured_with": engine.runtime.provider,
        },
        figures={name: figure.model_dump() for name, figure in figures.items()},
        renderer=RENDERER_VERSION,
    )
    write_bundle(out, manifest, files, write_card(manifest), force)
    return manifest


def checkpoint_path(work: Path | None, dataset: Dataset, recipe: Recipe) -> Path:
    """Named by all that decides the fit, so that only the same run is resumed."""
    if work is None:
        work = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cave"
    # Defaults are left out, so that a key added later does not orphan old checkpoints.
    fitted = recipe.model_dump_json(exclude={"credit", "terms", "meshes"}, exclude_defaults=True)
    return work / f"{hashlib.sha256((fitted + dataset.fingerprint()).encode()).hexdigest()[:16]}.pt"


def _halved(weights: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Kernels only: batch norm's statistics are few, and can pass float16's range."""
    return {name: w.astype(np.float16) if w.ndim == 4 else w for name, w in weights.items()}


def _figures(
    subject: Subject, dataset: Dataset, atlas: Atlas, progress: Progress
) -> dict[str, Figure]:
    """The card's figures, measured as `cave-train evaluate` measures them."""
    findings = Findings()
    if dataset.objects_in(VAL):
        trial = make_trial(subject, dataset, Options(), findings, progress)
        measure_accuracy(trial, findings)
        measure_conditions(trial, findings, ["occluded_40_60"])
        measure_inside(trial, findings)
    if scored := [page for page in atlas.classes if page.consistency is not None]:
        mean = np.mean(np.array([page.consistency for page in scored]))
        photos = sum(page.measured_on.photos for page in scored)
        findings.figures["consistency.atlas"] = Figure(value=mean, n=photos)
    if errors := atlas.conservation_errors:
        findings.figures["conservation_worst"] = Figure(value=max(errors), n=len(errors))
    return {name: f for found in sections(findings.figures).values() for name, f in found.items()}


def _counts(dataset: Dataset) -> dict[str, Any]:
    splits = (TRAIN, HELD_OUT, VAL)
    return {
        "objects": {c: {s: len(dataset.objects_in(s, c)) for s in splits} for c in dataset.classes},
        "backgrounds": {split: len(dataset.backgrounds_in(split)) for split in splits},
    }


def _census(dataset: Dataset) -> str:
    train, held_out, val = (len(dataset.objects_in(split)) for split in (TRAIN, HELD_OUT, VAL))
    posed = sum(item.camera is not None for item in dataset.objects_in(TRAIN))
    return (
        f"{len(dataset.classes)} classes: {train} objects to fit ({posed} with a viewpoint), "
        f"{held_out} to calibrate and {val} to measure; "
        f"{len(dataset.backgrounds)} background photos"
    )
