"""Checks of the tracer itself."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from cave.arrays import Floats
from cave.bundle.network import StoredNetwork
from cave.engine import Engine
from cave.progress import track
from cave_training.data.dataset import Object
from cave_training.evaluation.conditions import CLEAN
from cave_training.evaluation.findings import Figure, Findings, average
from cave_training.evaluation.subject import Trial
from cave_training.methods.scrambling import scrambled


def measure_conservation(
    trials: Mapping[str, Trial], findings: Findings, objects: Sequence[Object]
) -> None:
    """|ΣR / contribution - 1| for each map, in each of `trials`."""
    errors = defaultdict(list)
    for name, trial in trials.items():
        for item, _, look in trial.looks(objects, CLEAN, "Conservation"):
            for found in look.concepts(item.label).values():
                errors[name].append(abs(float(found.map.sum(dtype=float)) / found.importance - 1))
    for name, found_errors in errors.items():
        for figure, value in (("median", np.median(found_errors)), ("worst", max(found_errors))):
            findings.figures[f"conservation_{figure}.{name}"] = Figure(
                value=value, n=len(found_errors)
            )
    findings.details["conservation"] = dict(errors)


def measure_randomisation(
    trial: Trial,
    engine: Engine,
    stored: StoredNetwork,
    findings: Findings,
    objects: Sequence[Object],
    seed: int,
) -> None:
    """How much of the class's map moves as the weights are shuffled, from the last layer down.

    `randomised` is the whole model's. Most of that comes from cells changing hands, so
    `randomised_routes` keeps the payments as they were, and tests the tracer alone.
    """
    cases = []
    for item, reading in trial.readings(engine, objects, CLEAN, "Tracing"):
        label = engine.head.classes.index(item.label)
        if (payments := reading.match.paid_to(label)).any():
            before = engine.trace(reading, payments)
            cases.append((replace(reading, trail=None), label, payments, before))
    if not cases:
        findings.skipped["randomisation"] = "no object matched a concept of its class"
        return
    for layer, network in scrambled(stored, seed):
        other = network.start(engine.framing, engine.head, threads=torch.get_num_threads())
        moved = defaultdict(list)
        for reading, label, payments, before in track(cases, f"Shuffling: {layer}"):
            trail = other.tracer.forward(reading.image)
            held = replace(reading, trail=trail)
            moved["randomised_routes"].append(share_moved(before, other.trace(held, payments)))
            match = engine.head.match(trail.features, reading.match.counted)
            after = other.trace(replace(held, match=match), match.paid_to(label))
            moved["randomised"].append(share_moved(before, after))
        for name, shares in moved.items():
            findings.figures[f"{name}.{layer}"] = average(shares, percent=True)


def share_moved(before: Floats, after: Floats) -> float:
    """0 for maps of one shape, and 1 for maps with no pixel in common, or if `after` is empty."""
    if not after.sum() > 0:
        return 1.0
    return float(np.abs(before / before.sum() - after / after.sum()).sum() / 2)
