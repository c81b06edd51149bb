"""Run the measures that were asked for, into a report."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cave import OptionError
from cave.bundle.reading import Bundle
from cave.engine import Engine
from cave.geometry.mesh import Mesh
from cave.options import check_rate
from cave_training.data import sampling
from cave_training.data.dataset import TRAIN, Dataset
from cave_training.data.masks import read_masks
from cave_training.data.reader import read_dataset, short_name
from cave_training.data.source import Source
from cave_training.data.training_photos import TrainingPhotos
from cave_training.evaluation import accuracy
from cave_training.evaluation.conditions import CLEAN, CORRUPTIONS, REMOVALS
from cave_training.evaluation.consistency import AnyRasteriser, chosen_rasteriser
from cave_training.evaluation.decisions import Cases, measure_decisions
from cave_training.evaluation.detection import measure_objects
from cave_training.evaluation.explanations import measure_conservation, measure_maps
from cave_training.evaluation.figures import Figure, Results, folds_of
from cave_training.evaluation.inspection import measure_inspection, measure_places
from cave_training.evaluation.localisation import measure_inside
from cave_training.evaluation.options import (
    FOR_ANY_CLASSIFIER,
    FOR_ANY_METHOD,
    USUAL,
    Options,
)
from cave_training.evaluation.report import mistakes
from cave_training.evaluation.report.document import Report, report_files
from cave_training.evaluation.study import Study
from cave_training.evaluation.trial import Scores, Trial, choose_split, make_trial, surfaces, unseen
from cave_training.evaluation.viewpoints import measure_pose
from cave_training.extensions import study_class
from cave_training.folders import report_folder
from cave_training.geometry.volumes import align
from cave_training.methods.cave import Cave
from cave_training.methods.protocol import BASELINE, OtherMethod
from cave_training.pages import Shown

NEED_CONCEPTS = (*FOR_ANY_METHOD, "conservation", "randomisation", "clusters")
FLATTERED = ("accuracy", "occlusion", "corruption", "context", "dictionaries", "faithfulness")


def evaluate(
    bundle: Bundle,
    data: Source,
    out: Path | None,
    options: Options,
    cad: Path | None = None,
    work: Path | None = None,
) -> Report:
    """Measure a bundle. Another method takes CAVE's place on the same photos and meshes."""
    # Whatever a user can get wrong is checked before the long work starts.
    rasteriser = chosen_rasteriser(options.rasteriser)
    study: Study = study_class()(bundle, options, work)
    other = study.other
    if cad and not cad.is_dir():
        raise OptionError(f"--cad {cad} is not a folder")
    if options.miss_rate:
        check_rate(bundle.head, options.miss_rate)
    if options.false_alarm_rate and not bundle.manifest.normal:
        raise OptionError("--false-alarm-rate needs a model with a normal class")
    if bundle.manifest.normal and options.measure == USUAL:  # An occluder would be a defect.
        options = options.model_copy(update={"measure": ("accuracy",)})
    given = read_dataset(data, unposed=False)
    results, split = (Results(notes=list(given.notes)), choose_split(given, options.split))
    seen = {bundle.manifest.name: TrainingPhotos.by(bundle, given)}
    given = align(given, bundle, cad or given.cad)
    folds = {} if other else folds_of(bundle.manifest.figures)
    dataset = unseen(given, split, seen, options.fitted, results.notes, bool(folds))
    results.figures |= {name: Figure.model_validate(figure) for name, figure in folds.items()}
    if other:
        options = _narrowed(options, other, results)
    method = other.method if other else study.ablated(_cave(bundle, options, results), results)
    trial = make_trial(method, dataset, options, results)
    for item in trial.objects:
        if item.masks:
            read_masks(item)
    meshes = surfaces(bundle, cad or dataset.cad, trial.objects)
    if out:
        report_folder(out).check(True, dataset.files)
    torch.manual_seed(options.seed)

    wanted, gallery, predictions = set(options.measure), list[tuple[str, Shown]](), None
    known = seen[bundle.manifest.name] or TrainingPhotos({})
    asked = options.fitted or split == TRAIN
    if not asked and all(item.photo in known for item in trial.objects):
        reason = "the model was fitted on all these photos: give others, or add --fitted"
        results.skipped |= {name: reason for name in FLATTERED if name in wanted}
        wanted -= set(FLATTERED)
    if options.dense:
        reason = "dense matching has hundreds of Gaussians for each class, and no concepts"
        results.skipped |= {name: reason for name in NEED_CONCEPTS if name in wanted}
        wanted -= set(NEED_CONCEPTS)
    if wanted & {"accuracy", "dictionaries"}:
        scores = accuracy.measure_accuracy(trial, results)
        predictions, gallery = _measure_answers(trial, scores, options, results, bundle, dataset)
    if wanted & {"occlusion", "dictionaries"}:
        accuracy.measure_conditions(trial, results, options.occlusions)
    if "corruption" in wanted:
        accuracy.measure_conditions(trial, results, CORRUPTIONS)
    if isinstance(method, Cave):
        method = replace(method, variants={})
        trial = replace(trial, method=method)
    if "context" in wanted:
        _measure_context(trial, results)
    if bundle.manifest.poses == "none" and "consistency" in wanted:
        results.skipped["consistency"] = "the model was trained without viewpoints"
        wanted.remove("consistency")
    if wanted & set(FOR_ANY_METHOD):
        own = [] if other or options.concepts or options.extraction else bundle.atlas
        parts = {page.name: [facts.part for facts in page.concepts] for page in own}
        mapped = study.traced(trial, options.attribution)
        _measure_heatmaps(mapped, results, options, wanted, meshes, rasteriser, parts)
    results.details["names"] = {}
    if isinstance(method, Cave):
        _measure_parts(trial, method.engine, results, options, wanted, bundle, dataset, study)
    study.measure(trial, dataset, wanted, results)

    report = Report(
        model={
            "name": bundle.manifest.name,
            "version": bundle.manifest.version,
            "terms": bundle.manifest.terms,
            "trained_on": bundle.manifest.data.get("fingerprint", ""),
            "edits": bundle.manifest.version if bundle.manifest.edits else "",
        },
        recipe=bundle.manifest.recipe,
        data=_describe(data, given, trial, options),
        options=options.model_dump(),
        **vars(results),
    )
    files = partial(report_files, report, predictions, gallery, study.plots)
    return report.with_files(files, dataset.files)


def _measure_answers(
    trial: Trial,
    scores: Scores,
    options: Options,
    results: Results,
    bundle: Bundle,
    dataset: Dataset,
) -> tuple[list[dict[str, Any]], list[tuple[str, Shown]]]:
    """Measure the decisions. Return a row for each object, and pictures of the worst mistakes."""
    (objects, scores), decisions, gallery = trial.with_untaught(scores), [], []
    if isinstance(trial.method, Cave):
        engine = trial.method.engine
        cases = Cases.of(engine.head, objects, scores)
        if engine.head.normal is not None:
            decisions = measure_inspection(objects, cases, options, results)
            measure_places(objects, cases, engine, results)
            gallery = mistakes.wrong_decisions(objects, decisions, engine, dataset)
        else:
            gallery = mistakes.confident_errors(trial, engine, bundle.atlas, scores, dataset)
            if not options.ablations.keys() & {"concepts", "extraction", "dense"}:
                decisions = measure_decisions(cases, options.miss_rate, results)
    return mistakes.predictions(objects, trial.method.classes, scores, decisions, dataset), gallery


def _narrowed(options: Options, other: OtherMethod, results: Results) -> Options:
    """Restrict the options to the other method's classes, and to the measures that it supports."""
    if name := next(iter(options.ablations), None):
        raise OptionError(f"--{name} changes CAVE's concepts, so it cannot go with --method")
    known = {name.casefold() for name in other.classes}
    if missing := [name for name in options.classes if name.casefold() not in known]:
        raise OptionError(
            f"{options.method} has no concepts of {missing[0]}, only {', '.join(other.classes)}"
        )
    possible = FOR_ANY_CLASSIFIER if other.classifies else FOR_ANY_METHOD
    takes = f"with {other.name}, --measure takes only {', '.join(possible)}"
    if not (measures := tuple(name for name in options.measure if name in possible)):
        raise OptionError(takes)
    if others := [name for name in options.measure if name not in measures]:
        results.skipped[", ".join(others)] = takes
    results.details["discovery"] = other.setting
    results.notes.append(other.note)
    fewer = set(other.classes) < set(other.method.classes)
    changes = {
        "method": other.name,
        "measure": measures,
        "classes": options.classes or (other.classes if fewer else ()),
        "masking": options.masking or other.masking,
    }
    return options.model_copy(update=changes)


def _cave(bundle: Bundle, options: Options, results: Results) -> Cave:
    if not (baseline := bundle.baseline()):
        results.skipped[BASELINE] = "only a model trained on a frozen backbone holds one"
    engine = bundle.start(threads=torch.get_num_threads(), precision=options.precision)
    return Cave(engine, baseline)


def _measure_context(trial: Trial, results: Results) -> None:
    outlined = [item for item in trial.objects if item.outlined]
    if not outlined:
        results.skipped["context"] = "it needs boxes or masks, to tell the object from the rest"
        return
    accuracy.measure_conditions(replace(trial, objects=outlined), results, REMOVALS)
    measure_inside(trial, results)


def _measure_heatmaps(
    trial: Trial,
    results: Results,
    options: Options,
    wanted: set[str],
    meshes: dict[str, tuple[Mesh, str]],
    rasteriser: Callable[[Mesh], AnyRasteriser],
    parts: dict[str, list[str | None]],
) -> None:
    sampled = sampling.sample(trial.objects, options.sample, options.seed)
    if len(sampled) < len(trial.objects):
        results.notes.append(
            f"Heatmaps are measured on {len(sampled)} of the {len(trial.objects)} objects: "
            "--sample 0 takes all."
        )
    if "consistency" in wanted or "localisation" in wanted:
        rasterisers = (
            {name: rasteriser(mesh) for name, (mesh, _) in meshes.items()}
            if "consistency" in wanted
            else None
        )
        measure_maps(trial, sampled, results, CLEAN, rasterisers, "localisation" in wanted, parts)
        if rasterisers:
            results.details["meshes"] = {name: source for name, (_, source) in meshes.items()}
            for condition in options.occlusions:
                measure_maps(trial, sampled, results, condition, rasterisers, localise=False)


def _measure_parts(
    trial: Trial,
    engine: Engine,
    results: Results,
    options: Options,
    wanted: set[str],
    bundle: Bundle,
    dataset: Dataset,
    study: Study,
) -> None:
    """Take the measures that need what only CAVE has: its volumes, its cells and its tracer."""
    head, sampled = engine.head, sampling.sample(trial.objects, options.sample, options.seed)
    results.details["names"] = dict(zip(head.classes, head.names, strict=False))
    if "pose" in wanted:
        measure_pose(trial, engine, results, bundle)
    if "objects" in wanted:
        measure_objects(trial, engine, results, dataset)
    if "conservation" in wanted:
        trials = {name: study.traced(trial, name) for name in study.conserving}
        # Vanilla LRP is slow, and two objects of each class already give hundreds of maps.
        measure_conservation(trials, results, sampling.sample(sampled, 2, options.seed))


def _describe(
    data: Source, dataset: Dataset, trial: Trial, options: Options
) -> dict[str, str | int]:
    return {
        "name": short_name(data.path) + (f", {data.subset}" if data.subset else ""),
        "fingerprint": dataset.fingerprint()[:16],
        "split": choose_split(dataset, options.split),
        "objects": len(trial.objects),
        "photos_of_no_class": len(trial.outliers),
    }
