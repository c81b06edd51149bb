"""`cave-train evaluate`: run the measures that were asked for, and write the report."""

import functools
from dataclasses import replace
from pathlib import Path

import torch
from rich.progress import Progress
from safetensors.numpy import load

from cave import Model, OptionError
from cave.bundle.reading import Bundle
from cave.geometry.mesh import Mesh
from cave_training.data.dataset import TRAIN, Dataset
from cave_training.data.masks import read_masks
from cave_training.data.reader import read_dataset, short_name
from cave_training.data.source import Source
from cave_training.discovery.classifiers import MatchingClassifier
from cave_training.discovery.hu_mcd import HuMcd
from cave_training.discovery.interface import Cave
from cave_training.discovery.posthoc import PostHoc
from cave_training.discovery.runner import load_method
from cave_training.evaluation import accuracy, attribution, dictionaries, selection
from cave_training.evaluation.clusters import measure_clusters
from cave_training.evaluation.conditions import CLEAN, CORRUPTIONS, REMOVALS
from cave_training.evaluation.context import measure_inside
from cave_training.evaluation.detection import measure_objects
from cave_training.evaluation.explanations import MapTrial, measure_conservation, measure_maps
from cave_training.evaluation.faithfulness import measure_faithfulness
from cave_training.evaluation.findings import Figure, Findings
from cave_training.evaluation.options import FOR_ANY_METHOD, Options
from cave_training.evaluation.report import audit
from cave_training.evaluation.report.document import Report, write_report
from cave_training.evaluation.subject import BASELINE, BASELINE_FILE, Subject, Trial
from cave_training.evaluation.viewpoints import measure_pose

NEED_CONCEPTS = (*FOR_ANY_METHOD, "conservation", "clusters")


def evaluate(
    bundle: Bundle,
    data: Source,
    out: Path,
    options: Options,
    progress: Progress,
    cad: Path | None = None,
    work: Path | None = None,
) -> Report:
    # Whatever a user can get wrong is checked before the long work starts.
    attribution.find_function(options.attribution)
    if options.dense and (options.concepts or options.extraction):
        raise OptionError("--dense has no concepts to extract: drop --concepts and --extraction")
    if cad and not cad.is_dir():
        raise OptionError(f"--cad {cad} is not a folder")
    dataset = selection.align(read_dataset(data, unposed=False), bundle)
    findings = Findings(notes=list(dataset.notes))
    model, rival = Model(bundle, threads=torch.get_num_threads()), None
    if options.method != "cave":
        rival, options = _rival(model, options, findings, work)
    subject = _subject(model, options, findings)
    trial = selection.make_trial(subject, dataset, options, findings, progress)
    for item in trial.objects:
        if item.masks:
            read_masks(item)
    meshes = selection.surfaces(bundle, cad or dataset.cad, trial.objects)
    out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(options.seed)

    wanted, gallery = set(options.measure), []
    original = not (options.dense or options.concepts or options.extraction or rival)
    names = {a.name: [c.name for c in a.concepts] for a in bundle.atlas} if original else {}
    predictions = None
    if wanted & {"accuracy", "dictionaries"}:
        scores = accuracy.measure_accuracy(trial, findings)
        predictions = audit.predictions(trial, scores, dataset.root)
        gallery = audit.confident_errors(trial, scores, dataset.root, names)
    if wanted & {"occlusion", "dictionaries"}:
        accuracy.measure_conditions(trial, findings, options.occlusions)
    trial = replace(trial, subject=replace(subject, variants={}))
    if "corruption" in wanted:
        accuracy.measure_conditions(trial, findings, CORRUPTIONS)
    if "framing" in wanted:
        accuracy.measure_framing(trial, findings)
    if "pose" in wanted:
        measure_pose(trial, findings, bundle)
    if "objects" in wanted:
        measure_objects(trial, findings, dataset)
    if "context" in wanted:
        _measure_context(trial, findings)

    if options.dense:
        reason = "dense matching has hundreds of Gaussians for each class, and no concepts"
        findings.skipped |= {name: reason for name in NEED_CONCEPTS if name in wanted}
    else:
        _measure_heatmaps(trial, findings, options, bundle, meshes, rival)
        if "clusters" in wanted:
            _measure_clusters(trial, findings, options, bundle, dataset)

    findings.details["names"] = names
    report = Report(
        model={
            "name": bundle.manifest.name,
            "version": bundle.manifest.version,
            "terms": bundle.manifest.terms,
            "trained_on": bundle.manifest.data.get("fingerprint", ""),
        },
        recipe=bundle.manifest.recipe,
        data=_describe(data, dataset, trial, options),
        options=options.model_dump(),
        **vars(findings),
    )
    write_report(out, report, predictions, gallery)
    return report


def _rival(
    model: Model, options: Options, findings: Findings, work: Path | None
) -> tuple[HuMcd | PostHoc, Options]:
    """A discovered method, and the options narrowed to its classes and to what it can answer."""
    for name in ("attribution", "concepts", "extraction", "dense", "top"):
        if getattr(options, name) != Options.model_fields[name].default:
            raise OptionError(f"--{name} changes CAVE's concepts, so it cannot go with --method")
    rival, discovery = load_method(Path(options.method), model, work)
    known = {name.casefold() for name in discovery.classes}
    if missing := [name for name in options.classes if name.casefold() not in known]:
        raise OptionError(
            f"{options.method} has no concepts of {missing[0]}, only {', '.join(discovery.classes)}"
        )
    if not (measures := tuple(name for name in options.measure if name in FOR_ANY_METHOD)):
        raise OptionError(f"with --method, --measure takes {', '.join(FOR_ANY_METHOD)}")
    if others := [name for name in options.measure if name not in measures]:
        findings.skipped[", ".join(others)] = "only CAVE's own concepts have these"
    findings.details["discovery"] = discovery.setting()
    findings.notes.append(
        f"These are the concepts that {discovery.options.method.upper()} found for "
        f"{discovery.explains()}, not CAVE's."
    )
    own = (rival.masking,) if isinstance(rival, HuMcd) else ()
    changes = {
        "method": discovery.options.method + "".join(f" ({m})" for m in own if m != "input"),
        "measure": measures,
        "classes": options.classes or tuple(discovery.classes),
        "masking": options.masking or own,
    }
    return rival, options.model_copy(update=changes)


def _subject(model: Model, options: Options, findings: Findings) -> Subject:
    bundle, engine, variant = model.bundle, model.engine, None
    if options.dense:
        variant = dictionaries.dense(bundle)
    elif options.concepts or options.extraction:
        count = options.concepts or model.concepts_per_class
        variant = dictionaries.extract(bundle, options.extraction or "kmeans", count, options.seed)
    if variant:
        engine = replace(engine, dictionary=variant.dictionary)
        findings.notes.append(
            "Calibration and the threshold were fitted for the bundle's own concepts, not these."
        )
    swept = dictionaries.sweep(bundle, options.seed) if "dictionaries" in options.measure else {}
    for suffix, each in {"": variant, **{f".{name}": v for name, v in swept.items()}}.items():
        if each and each.sparsity is not None and each.fdd is not None:
            findings.figures[f"sparsity{suffix}"] = Figure(
                value=each.sparsity, n=len(model.classes)
            )
            findings.figures[f"fdd{suffix}"] = Figure(value=each.fdd, n=len(model.classes))

    baseline = load(bundle.read(BASELINE_FILE)) if BASELINE_FILE in bundle.manifest.files else None
    if not baseline:
        findings.skipped[BASELINE] = "only a model trained on a frozen backbone holds one"
    variants = {name: each.dictionary for name, each in swept.items()}
    return Subject(engine, model.classes, bundle.manifest.calibration, baseline, variants)


def _measure_context(trial: Trial, findings: Findings) -> None:
    outlined = [item for item in trial.objects if item.outlined]
    if not outlined:
        findings.skipped["context"] = "it needs boxes or masks, to tell the object from the rest"
        return
    accuracy.measure_conditions(replace(trial, objects=outlined), findings, REMOVALS)
    measure_inside(trial, findings)


def _measure_heatmaps(
    trial: Trial,
    findings: Findings,
    options: Options,
    bundle: Bundle,
    meshes: dict[str, tuple[Mesh, str]],
    rival: HuMcd | PostHoc | None,
) -> None:
    engine, wanted = trial.subject.engine, set(options.measure)
    if bundle.manifest.poses == "none" and "consistency" in wanted:
        findings.skipped["consistency"] = "the model was trained without viewpoints"
        wanted.remove("consistency")
    sampled = selection.sample(trial.objects, options.sample, options.seed)
    if len(sampled) < len(trial.objects) and wanted & set(FOR_ANY_METHOD):
        findings.notes.append(
            f"Heatmaps are measured on {len(sampled)} of the {len(trial.objects)} objects: "
            "--sample 0 takes all."
        )
    method = functools.partial(attribution.make_method, engine=engine, network=bundle.network)
    if "consistency" in wanted or "localisation" in wanted:
        study = MapTrial(trial, sampled, method(options.attribution), options.top, rival)
        surfaces = (
            {name: mesh for name, (mesh, _) in meshes.items()} if "consistency" in wanted else None
        )
        measure_maps(study, findings, CLEAN, surfaces, "localisation" in wanted)
        if surfaces:
            findings.details["meshes"] = {name: source for name, (_, source) in meshes.items()}
            for condition in options.occlusions:
                measure_maps(study, findings, condition, surfaces, localise=False)
    if "faithfulness" in wanted:
        classes = trial.subject.classes
        measure_faithfulness(
            trial,
            findings,
            sampled,
            rival or Cave(classes, method(options.attribution), options.top),
            rival.classifier
            if rival
            else MatchingClassifier(bundle.network(), engine.dictionary, classes),
            options.masking or ("colour",),
        )
    if "conservation" in wanted:
        # Vanilla LRP is slow, and two objects of each class already give hundreds of maps.
        study = MapTrial(
            trial, selection.sample(sampled, 2, options.seed), engine.maps, options.top
        )
        methods = {name: method(name) for name in (attribution.OURS, attribution.VANILLA)}
        measure_conservation(study, findings, methods)


def _measure_clusters(
    trial: Trial, findings: Findings, options: Options, bundle: Bundle, dataset: Dataset
) -> None:
    scored, labels = set(trial.objects), {item.label for item in trial.objects}
    others = [o for o in dataset.objects_in(TRAIN) if o.label in labels and o not in scored]
    training, sampled = (
        selection.sample(o, options.sample, options.seed) for o in (others, trial.objects)
    )
    count = trial.subject.engine.dictionary.concepts.shape[1]
    measure_clusters(
        trial, findings, training, sampled, dictionaries.learnt_gaussians(bundle, count)
    )


def _describe(
    data: Source, dataset: Dataset, trial: Trial, options: Options
) -> dict[str, str | int]:
    return {
        "name": short_name(data.path) + (f", {data.subset}" if data.subset else ""),
        "fingerprint": dataset.fingerprint()[:16],
        "split": selection.choose_split(dataset, options.split),
        "objects": len(trial.objects),
        "photos_of_no_class": len(trial.strangers),
    }
