"""The card's figures, measured as `cave-train evaluate` measures them."""

import numpy as np

from cave_training.data.dataset import VAL, Dataset
from cave_training.evaluation.accuracy import measure_accuracy, measure_conditions
from cave_training.evaluation.context import measure_inside
from cave_training.evaluation.findings import Figure, Findings, proportion
from cave_training.evaluation.options import Options
from cave_training.evaluation.report.glossary import sections
from cave_training.evaluation.selection import make_trial
from cave_training.export.atlas.painting import PaintedAtlas
from cave_training.methods.protocol import Method


def card_figures(method: Method, dataset: Dataset, atlas: PaintedAtlas) -> dict[str, Figure]:
    findings = Findings()
    if dataset.objects_in(VAL):
        trial = make_trial(method, dataset, Options(), findings)
        measure_accuracy(trial, findings)
        measure_conditions(trial, findings, ["occluded_40_60"])
        measure_inside(trial, findings)
    if scored := [page for page in atlas.classes if page.consistency is not None]:
        mean = np.mean(np.array([page.consistency for page in scored]))
        photos = sum(page.measured_on.photos for page in scored)
        findings.figures["consistency.atlas"] = Figure(value=mean, n=photos)
    if atlas.claims:
        findings.figures["names_true"] = proportion(atlas.claims)
    if errors := atlas.conservation_errors:
        findings.figures["conservation_worst"] = Figure(value=max(errors), n=len(errors))
    return {name: f for found in sections(findings.figures).values() for name, f in found.items()}
