"""From a fitted network and its concepts to a bundle: rank, calibrate, paint, measure, write."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from rich.progress import Progress
from safetensors.numpy import save

from cave.arrays import Floats
from cave.bundle.atlas import ClassAtlas
from cave.bundle.backbone import HubWeights
from cave.bundle.manifest import Manifest, examples_file
from cave.bundle.names import template
from cave.bundle.writing import atlas_files, model_files, write_bundle
from cave.engine import Engine
from cave.geometry.mesh import Mesh
from cave.geometry.volume import Volume
from cave.graph.network import read_network
from cave.graph.runtime import Runtime
from cave.matching import Calibration, Dictionary
from cave.pictures.render import RENDERER_VERSION, MeshView
from cave_training.atlas.examples import Examples
from cave_training.atlas.painting import Atlas, paint_atlas
from cave_training.atlas.survey import survey
from cave_training.calibration import calibrate
from cave_training.card import write_card
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset
from cave_training.evaluation.accuracy import measure_accuracy, measure_conditions
from cave_training.evaluation.context import measure_inside
from cave_training.evaluation.findings import Figure, Findings
from cave_training.evaluation.options import Options
from cave_training.evaluation.report.glossary import sections
from cave_training.evaluation.selection import make_trial
from cave_training.evaluation.subject import BASELINE_FILE, Subject
from cave_training.recipes import Recipe
from cave_training.splitting import split_busiest


@dataclass(frozen=True)
class Fitted:
    graph: bytes
    weights: dict[str, NDArray[Any]]  # all of them, as they will be stored
    hub: HubWeights | None  # those that the bundle names instead of holding
    volumes: list[Volume]
    gaussians: Floats
    visibility: Floats
    dictionary: Dictionary
    baseline: dict[str, Floats] | None = None
    calibration: Calibration | None = None  # if given, it and the concepts' order are kept
    names_file: bytes | None = None  # the owner's, which holds only while the concepts do


@dataclass(frozen=True)
class Material:
    """The data as it is trained on: split, and with cameras."""

    dataset: Dataset
    volumes: list[Volume]
    meshes: list[tuple[Mesh, str]]
    recipe: Recipe
    facts: dict[str, Any]  # about the data, for the manifest


def assemble(
    fitted: Fitted, material: Material, out: Path, force: bool, progress: Progress
) -> Manifest:
    dataset, recipe, hub = material.dataset, material.recipe, fitted.hub
    # From here on the model is the one that will be served, rounded weights and all.
    runtime = Runtime(
        partial(read_network, fitted.graph, fitted.weights), threads=torch.get_num_threads()
    )
    engine, meshes = Engine(runtime, fitted.dictionary, recipe.framing), material.meshes
    if recipe.split_idle and not fitted.calibration:
        engine = replace(engine, dictionary=split_busiest(engine, dataset, progress))
    ranking = survey(engine, dataset, [m for m, _ in meshes], progress, not fitted.calibration)
    engine = replace(engine, dictionary=ranking.dictionary)
    calibration = fitted.calibration or calibrate(engine, dataset, progress)
    atlas = paint_atlas(engine, dataset, meshes, ranking.importance, ranking.names, progress)
    subject = Subject(engine, dataset.classes, calibration, fitted.baseline)
    figures = _figures(subject, dataset, atlas, progress)

    own = {
        name: w for name, w in fitted.weights.items() if not (hub and name.startswith(hub.prefix))
    }
    files = model_files(
        fitted.graph, own, engine.dictionary, fitted.volumes, fitted.gaussians, fitted.visibility
    )
    if fitted.baseline:
        files[BASELINE_FILE] = save(fitted.baseline)
    for label, page in enumerate(progress.track(atlas.classes, description="Rendering")):
        files |= _page_files(label, page, ranking.examples[label], recipe.examples)
    manifest = Manifest(
        name=out.resolve().name,
        terms=recipe.terms or "not stated",
        classes=dataset.classes,
        architecture={"backbone": "resnet50", "decoder": recipe.decoder},
        backbone=hub,
        framing=recipe.framing,
        calibration=calibration,
        poses=recipe.poses,
        recipe=recipe.model_dump()
        | {"meshes": {k: Path(v).name for k, v in recipe.meshes.items()}},
        data=_counts(dataset) | material.facts | {"measured_with": runtime.provider},
        figures={name: figure.model_dump() for name, figure in figures.items()},
        renderer=RENDERER_VERSION,
    )
    names_file = fitted.names_file or template({page.name: page.names for page in atlas.classes})
    write_bundle(out, manifest, files, write_card(manifest), force, names_file)
    return manifest


def _page_files(
    label: int, page: ClassAtlas, examples: list[Examples], most: int
) -> dict[str, bytes]:
    files, concepts, view = {}, [], MeshView(page)
    for index, (facts, found) in enumerate(zip(page.concepts, examples, strict=True)):
        count, strip = found.strip(most)
        concepts.append(facts.model_copy(update={"examples": count}))
        if count:
            files[examples_file(label, index)] = strip
    renders = {concept: view.png(concept) for concept in (None, *range(len(concepts)))}
    return files | atlas_files(label, replace(page, concepts=concepts), renders)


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
