"""Shuffle the weights, and measure how far the heatmaps move (Adebayo et al., 2018)."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from cave.arrays import Floats
from cave.bundle.manifest import BACKBONE, WEIGHTS
from cave.bundle.network import StoredNetwork
from cave.bundle.writing import tensor_file
from cave.engine import CellEngine
from cave.progress import track
from cave_training.data.dataset import Object
from cave_training.evaluation.conditions import CLEAN
from cave_training.evaluation.figures import Results, average
from cave_training.evaluation.trial import Trial
from cave_training.features.backbones.base import PREFIX

_LAYER = re.compile(r"backbone\.(?:encoder\.)?layer(\.?)(\d+)\.")


def measure_randomisation(
    trial: Trial,
    engine: CellEngine,
    stored: StoredNetwork,
    results: Results,
    objects: Sequence[Object],
    seed: int,
) -> None:
    """Measure how much of the class's map moves as weights are shuffled, from the last layer down.

    `randomised` is the figure for the whole model. Most of it comes from cells that go to other
    concepts, so `randomised_routes` keeps the payments as they were, and tests the tracer alone.
    """
    cases = []
    for item, reading in trial.readings(engine, objects, CLEAN, "Tracing"):
        label = engine.head.classes.index(item.label)
        reading = replace(reading, match=reading.match.of(label))
        if (payments := reading.match.paid_to(label)).any():
            before = engine.trace(reading, payments)
            cases.append((replace(reading, trail=None), label, payments, before))
    if not cases:
        results.skipped["randomisation"] = "no object matched a concept of its class"
        return
    for layer, network in scrambled(stored, seed):
        other = network.start(engine.framing, engine.head, threads=torch.get_num_threads())
        assert isinstance(other, CellEngine)
        moved = defaultdict(list)
        for reading, label, payments, before in track(cases, f"Shuffling: {layer}"):
            trail = other.tracer.forward(reading.image)
            held = replace(reading, trail=trail)
            moved["randomised_routes"].append(share_moved(before, other.trace(held, payments)))
            match = engine.head.match(trail.features, reading.match.counted).of(label)
            after = other.trace(replace(held, match=match), match.paid_to(label))
            moved["randomised"].append(share_moved(before, after))
        for name, shares in moved.items():
            results.figures[f"{name}.{layer}"] = average(shares, percent=True)


def share_moved(before: Floats, after: Floats) -> float:
    """Return the total variation distance between two maps, each scaled to sum to 1.

    It is 0 for proportional maps, and 1 for maps with no pixel in common or if `after` is empty.
    """
    if not after.sum() > 0:
        return 1.0
    return float(np.abs(before / before.sum() - after / after.sum()).sum() / 2)


def scrambled(stored: StoredNetwork, seed: int) -> Iterator[tuple[str, StoredNetwork]]:
    """Yield each layer's name, and the network with that layer and all above it shuffled.

    Shuffling keeps each kernel's own values, and so the scale of the activations.
    """
    weights, random, layers = stored.weights(), np.random.default_rng(seed), defaultdict(list)
    for name in sorted(weights):
        if name.endswith(".weight") and weights[name].ndim > 1:
            layers[_place(name)].append(name)
    others = {name: content for name, content in stored.files.items() if name != BACKBONE}
    for (_, layer), kernels in sorted(layers.items(), reverse=True):
        for name in kernels:
            weights[name] = random.permutation(weights[name].ravel()).reshape(weights[name].shape)
        yield (
            layer,
            StoredNetwork(stored.architecture, None, others | {WEIGHTS: tensor_file(weights)}),
        )


def _place(name: str) -> tuple[float, str]:
    """Return a weight's height in the network, and the name of its stage or transformer block."""
    if not name.startswith(PREFIX):
        return np.inf, "decoder"
    if not (found := _LAYER.match(name)):
        return 0, "input"
    number = int(found[2]) + bool(found[1])
    return number, f"{'block' if found[1] else 'stage'}_{number}"
