"""Give a transformer's decoder a unit and a channel for each of a new class's concepts.

A unit is silent unless a patch is like its concept, so other photos keep their features.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from rich.progress import Progress
from safetensors.numpy import load
from scipy.linalg import block_diag

from cave.arrays import Floats, Weights, unit
from cave.bundle.manifest import WEIGHTS
from cave.bundle.writing import tensor_file
from cave.extractor.network import network_input
from cave.head.boxes import Boxes
from cave.photos.decoding import Photo
from cave.photos.framing import Framing
from cave.photos.grid import Grid
from cave_training.backbones.registry import rebuilt_network
from cave_training.data.dataset import Object
from cave_training.editing.edited_model import EditedModel
from cave_training.learners.appearance.kinds import kinds_of

MOST_PATCHES = 8000
OUTSKIRTS = 0.6  # the greatest share of patches that are left out as surroundings
ONSET = 0.72  # of the usual likeness to a concept, at which its unit starts to speak
LEAST_ONSET = 0.5  # as a cosine; unrelated patches stay under it
LOUDNESS = 4.0  # of the new channels on a usual patch, in lengths of the old feature
OWN = 0.4  # the weight of a concept's own channel, beside 1 for the channel of its class


def with_detectors(
    edited: EditedModel, objects: Sequence[Object], framing: Framing, count: int, progress: Progress
) -> tuple[EditedModel, Floats]:
    """The wider model, and the new concepts' vectors in it."""
    tokens, central, length = _tokens(edited, objects, framing, progress)
    directions, size = unit(tokens), np.linalg.norm(tokens, axis=1).mean()
    # A thing is in the middle of its photos more often than its surroundings are.
    affinity = np.exp(20 * (directions[::2] @ directions.T - 1))
    inward = central[::2] @ affinity / affinity.sum(axis=0)
    directions = directions[inward >= min(np.quantile(inward, OUTSKIRTS), central.mean())]
    kinds = kinds_of(directions, count, seed=0)
    cosines = directions @ kinds.T
    usual = np.array([np.median(np.sort(c)[-max(1, len(c) // count) :]) for c in cosines.T])
    onsets = np.maximum(ONSET * usual, LEAST_ONSET)
    gain = LOUDNESS * length / max(np.median((cosines - onsets).clip(min=0).sum(axis=1)), 0.05)

    channels = unit(np.column_stack([np.ones(count), OWN * np.eye(count)]))
    weights = _wider(load(edited.network.files[WEIGHTS]), kinds / size, -onsets, gain * channels.T)
    network = replace(edited.network, files=edited.network.files | {WEIGHTS: tensor_file(weights)})
    old = edited.head.vectors.shape[1]
    vectors = np.pad(channels, ((0, 0), (old, 0))).astype(np.float32)
    return _padded(replace(edited, network=network), count + 1), vectors


@torch.no_grad()
def _tokens(
    edited: EditedModel, objects: Sequence[Object], framing: Framing, progress: Progress
) -> tuple[Floats, Floats, float]:
    """Each patch's last token, whether it is central, and the usual length of a feature."""
    network = rebuilt_network(edited.network).cpu()
    tokens, central, lengths = [], [], []
    for item in progress.track(objects, description="Reading the new class"):
        frame = framing.frame(item.scene.size, item.box)
        image = network_input(
            frame.canvas(Photo(item.scene.path).crop(frame.region, frame.view_size))
        )
        taps = network.backbone(torch.from_numpy(image)[None])
        grid = Grid(frame, framing.width // taps[0].shape[3])
        tokens.append(taps[0][0, -network.pooled // 2 :].numpy()[:, grid.counted].T)
        offsets = np.abs(grid.centres[grid.counted] / item.scene.size - 0.5)
        central.append(offsets.max(axis=1) < 0.33)
        lengths.append(float(network.decoder(*taps).norm(dim=1).median()))
    some = np.random.default_rng(0).permutation(sum(map(len, tokens)))[:MOST_PATCHES]
    return (
        np.concatenate(tokens)[some],
        np.concatenate(central)[some] * 1.0,
        float(np.mean(lengths)),
    )


def _wider(weights: Weights, units: Floats, biases: Floats, outputs: Floats) -> Weights:
    """The new `units` read the last tap, and pass unchanged through any later hidden layer."""
    weights = dict(weights)
    layers = sorted(n.removesuffix(".bias") for n in weights if re.fullmatch(r"decoder.*bias", n))
    for layer in layers:
        kernel = weights[f"{layer}.weight"][..., 0, 0]
        if layer == layers[0]:
            wide = np.vstack(
                [kernel, np.pad(units, ((0, 0), (kernel.shape[1] - units.shape[1], 0)))]
            )
        else:
            wide = block_diag(kernel, outputs if layer == layers[-1] else np.eye(len(units)))
        added = biases if layer == layers[0] else np.zeros(len(wide) - len(kernel))
        weights[f"{layer}.weight"] = wide.astype(kernel.dtype)[..., None, None]
        weights[f"{layer}.bias"] = np.append(weights[f"{layer}.bias"], added).astype(np.float32)
    return weights


def _padded(edited: EditedModel, more: int) -> EditedModel:
    """All that lives among the features has zeros for the new channels."""

    def pad(values: Floats) -> Floats:
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, more)])

    head, boxes = edited.head, edited.head.boxes
    if boxes:  # its last two inputs are the cell's place
        first = np.insert(boxes.weights["0.weight"], [-2] * more, 0, axis=1)
        boxes = Boxes(boxes.weights | {"0.weight": first})
    entries = []
    for entry in edited.entries:
        patches = entry.page.patches
        page = replace(entry.page, patches=None if patches is None else pad(patches))
        entries.append(entry._replace(page=page, gaussians=pad(entry.gaussians)))
    return replace(
        edited, head=replace(head, vectors=pad(head.vectors), boxes=boxes), entries=entries
    )
