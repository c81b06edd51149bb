"""The model card, and its figures. It is written from the manifest, so the two cannot disagree."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from cave.bundle.atlas import ClassAtlas
from cave.bundle.manifest import FEATURES, LESSONS, Manifest
from cave.families import family_of
from cave.text import without_overrides
from cave_training.data.dataset import HELD_OUT, VAL, Dataset
from cave_training.evaluation.accuracy import measure_accuracy, measure_conditions
from cave_training.evaluation.decisions import Cases
from cave_training.evaluation.figures import Figure, Results, markdown, proportion
from cave_training.evaluation.inspection import measure_inspection
from cave_training.evaluation.localisation import measure_inside
from cave_training.evaluation.options import Options
from cave_training.evaluation.report.glossary import meaning, sections
from cave_training.evaluation.trial import make_trial
from cave_training.learners.evidence.fitting import WAYS
from cave_training.methods.cave import Cave
from cave_training.packaging.atlas.building import Atlas

_POSES = {
    "labelled": "It was trained with labelled viewpoints.",
    "estimated": "Some or all of its training viewpoints were estimated by a model.",
    "none": "It has learnt no viewpoints, so it gives no 3D consistency and no pose.",
}
_LEAD = (
    "\nEach cell of the photo pays its class by how far it leads every other class and the\n"
    "background, so a concept's contribution is its evidence, and not only its area."
)
WITHOUT_3D = "without_3d"  # in the manifest's data: why each class stayed flat
_PURITY = "\nA cell counts only as far as it shows one part and no other."
_HELD_OUT = """\
The `train` objects fitted the model. The `held-out` ones set its probabilities and its recognition
threshold. The `val` ones were used only for the figures and the atlas."""
_FOLDED = """\
All the `train` objects fitted the model. Cross-validation among them, with photos of one subject
kept together, set its probabilities, its recognition threshold and these settings:
{}. Any `val` objects were used only for the figures."""


def write_card(manifest: Manifest, method: str, files: Collection[str]) -> str:
    """Return the model card as Markdown. `method` is the learner's description of itself."""
    data, recipe, framing = manifest.data, manifest.recipe, manifest.framing
    counts = [[_plain(name), *map(str, row.values())] for name, row in data["objects"].items()]
    counts.append(["(no class)", *map(str, data["backgrounds"].values())])
    figures = [["Figure", "Value", "95% interval", "n"]]
    for name, entry in manifest.figures.items():
        figure = Figure.model_validate(entry)
        figures.append(
            [meaning(name), figure.text(), figure.interval(), figure.counts().removeprefix("n=")]
        )
    network = family_of(manifest.architecture).title
    lead = _LEAD if manifest.payment == "lead" else ""
    lead += _PURITY if recipe.get("part_gate") else ""
    if way := data.get("folds", {}).get("reading"):
        lead += f"\n{WAYS[way]}"
    imported = (
        f"Its weights were imported from {_plain(data['imported_from'])}, which may have been\n"
        "fitted to any of the `train` and `held-out` photos.\n"
        if "imported_from" in data
        else ""
    )
    outliers = (
        "A photo of anything else should get no label, but some get one."
        if any(data["backgrounds"].values())
        else "There were no background photos, so the recognition threshold\n"
        "  comes from the objects' scores alone. Test it on other things before you rely on it."
    )
    meshes = (
        ""
        if manifest.poses == "none"
        else "\n- 3D consistency rises on coarser meshes, so compare it only between models on the "
        "same mesh."
    )
    for name, reason in data.get(WITHOUT_3D, {}).items():
        meshes += f"\n- The class {_plain(name)} has no 3D: {reason}."
    guessed = ""
    if recipe.get("vocabulary"):  # Only a bundle from before version 0.2 has one.
        guessed = " Those from an image-text model are model-labelled."
    if recipe.get("marks"):
        whose = "are model-labelled" if recipe["marked_by"] == "model" else "its owner made"
        guessed += f"\n- Its parts were taught by marks, which {whose}: `{recipe['marks']}`."
    if area := manifest.calibration.least_area:
        guessed += f"\n- A box with an area under {area:,} square pixels gets no label."
    patches = (
        "\nThe atlas holds small patches of the `train` photos, and the service shows them.\n"
        if recipe.get("examples")
        else ""
    )
    if FEATURES in files:
        patches += (
            f"\n`{FEATURES}` holds each photo's features, from which an edit fits it again.\n"
        )
    if copies := sum(name.startswith(f"{LESSONS}/") for name in files):
        patches += f"\n`{LESSONS}/` holds copies of the photos that its edits need ({copies}).\n"
    has_val = any(row.get("val") for row in data["objects"].values())
    source = "`val` comes from the same source as `train`." if has_val else "There was no `val`."
    edits = "".join(f"\n- {_plain(edit)}" for edit in manifest.edits)
    edits = edits and f"\n## Edits\n\nThese were made after training.\n{edits}\n"
    warnings = "".join(f"\n- {_plain(line.replace('`', ''))}" for line in manifest.warnings)
    edits = (warnings and f"\n## Warnings\n{warnings}\n") + edits
    splits, folds = _HELD_OUT, ""
    if chosen := {k: v for k, v in data.get("folds", {}).items() if k != "weaknesses"}:
        splits = _FOLDED.format(", ".join(f"{name} {value}" for name, value in chosen.items()))
        if any(row.get(HELD_OUT) for row in data["objects"].values()):
            splits += "\nThe `held-out` objects came later, and calibrated it without being fitted."
        folds = " A cross-validated figure is from fits to four fifths of `train`."
    measured = (
        f"Measured{' on `val`' * has_val} by `cave-train`, in the runtime that serves the model\n"
        f"({data['measured_with']}).{folds}\n\n{markdown(figures)}"
        if manifest.figures or not manifest.edits
        else "There are none, since the model has changed. Add `--data` to an edit to measure it."
    )
    return f"""# {_plain(manifest.name)}

A CAVE model of {len(manifest.classes)} classes. It reads a {framing.width}×{framing.height} canvas
with a {network}, `{recipe["backbone"]}`, which has its own licence.
{method}
{_POSES[manifest.poses]}{lead}
{imported}`manifest.json` holds the whole recipe.
{edits}
## Terms

{manifest.terms}

## Data

{data["credit"]}
{patches}
{splits}

{markdown([["Class", *data["backgrounds"]], *counts])}

## Figures

{measured}

## Limits

- It knows only these classes. {outliers}
- {source} Run `cave-train evaluate` on your own photos.
- A name from part labels has a measured precision, and any other is unchecked.
  `GET /concepts/CLASS` says what each rests on.{guessed}{meshes}
"""


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&])", r"\\\1", without_overrides(text))


def val_figures(cave: Cave, dataset: Dataset | None) -> dict[str, Any]:
    results = Results()
    if dataset and dataset.objects_in(VAL):
        trial = make_trial(cave, dataset, Options(), results)
        objects, scores = trial.with_untaught(measure_accuracy(trial, results))
        if (head := cave.engine.head).normal is None:  # An occluder would be a defect.
            measure_conditions(trial, results, ["occluded_40_60"])
        else:
            measure_inspection(objects, Cases.of(head, objects, scores), Options(), results)
        measure_inside(trial, results)
    return _listed(results)


def atlas_figures(atlas: Atlas) -> dict[str, Any]:
    results = Results()
    results.figures |= _consistency(atlas.pages)
    if atlas.claims:
        results.figures["names_true"] = proportion(atlas.claims)
    if errors := atlas.conservation_errors:
        results.figures["conservation_worst"] = Figure(value=max(errors), n=len(errors))
    return _listed(results)


def shape_figures(pages: Sequence[ClassAtlas]) -> dict[str, Any]:
    """Return the figures of those classes of a model of close-ups that have 3D."""
    results = Results()
    if solid := [(p, p.shape) for p in pages if p.shape and p.compass is not None]:
        # Classes that stayed flat count too. A pooled test already covers every direction.
        tests = [page.shape for page in pages if page.shape]
        tests = [each for each in tests if each.pooled][:1] or tests
        count, right, commonest = np.sum([(t.directions, t.right, t.commonest) for t in tests], 0)
        results.figures["pose.folds"] = proportion(np.arange(count) < right)
        results.figures["commonest.folds"] = proportion(np.arange(count) < commonest)
        for name in "overlap", "ellipsoid_overlap":
            mean = np.mean([getattr(shape, name) for _, shape in solid])
            results.figures[f"{name}.atlas"] = Figure(value=mean, n=len(solid))
        results.figures |= _consistency(pages)
    return _listed(results)


def _consistency(pages: Sequence[ClassAtlas]) -> dict[str, Figure]:
    if not (scored := [page for page in pages if page.consistency is not None]):
        return {}
    mean = np.mean(np.array([page.consistency for page in scored]))
    return {"consistency.atlas": Figure(value=mean, n=sum(p.measured_on.photos for p in scored))}


def _listed(results: Results) -> dict[str, Any]:
    found = sections(results.figures).values()
    return {name: figure.model_dump() for own in found for name, figure in own.items()}
