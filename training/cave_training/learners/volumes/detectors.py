"""Give a transformer's decoder a unit and a channel for each of a new class's concepts.

A unit is silent unless a patch is like its concept, so other photos keep their features.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from safetensors.numpy import load
from scipy.linalg import block_diag

from cave.arrays import Floats, Weights, unit
from cave.bundle.manifest import WEIGHTS
from cave.bundle.network import StoredNetwork
from cave.bundle.writing import tensor_file
from cave.head.base import EditableHead
from cave.head.boxes import Boxes
from cave.photos.framing import Framing
from cave.photos.grid import Grid
from cave.progress import track
from cave_training.data.dataset import Dataset, Object
from cave_training.features.backbones.registry import rebuilt_network
from cave_training.features.reader import FeatureReader
from cave_training.features.views import plain_view
from cave_training.learners.base import Fitted, editable
from cave_training.learners.centroids import centroids_of

MOST_PATCHES = 8000
OUTSKIRTS = 0.6  # the greatest share of patches that are left out as surroundings
ONSET = 0.72  # of the usual likeness to a concept, at which its unit starts to respond
LEAST_ONSET = 0.5  # as a cosine; unrelated patches stay under it
LOUDNESS = 4.0  # of the new channels on a usual patch, in lengths of the old feature
OWN = 0.4  # the weight of a concept's own channel, beside 1 for the channel of its class


def with_detectors(model: Fitted, photos: Dataset, framing: Framing) -> Fitted:
    """Return the model with the new class, and a decoder that is widened to detect its concepts."""
    count = model.head.most_concepts
    tokens, central, length = _tokens(model.network, photos.objects, framing)
    directions, size = unit(tokens), np.linalg.norm(tokens, axis=1).mean()
    # An object is in the middle of its photos more often than its surroundings are.
    affinity = np.exp(20 * (directions[::2] @ directions.T - 1))
    inward = central[::2] @ affinity / affinity.sum(axis=0)
    directions = directions[inward >= min(np.quantile(inward, OUTSKIRTS), central.mean())]
    centres = centroids_of(directions, count, seed=0)
    cosines = directions @ centres.T
    usual = np.array([np.median(np.sort(c)[-max(1, len(c) // count) :]) for c in cosines.T])
    onsets = np.maximum(ONSET * usual, LEAST_ONSET)
    gain = LOUDNESS * length / max(np.median((cosines - onsets).clip(min=0).sum(axis=1)), 0.05)

    channels = unit(np.column_stack([np.ones(count), OWN * np.eye(count)]))
    weights = _wider(load(model.network.files[WEIGHTS]), centres / size, -onsets, gain * channels.T)
    network = replace(model.network, files=model.network.files | {WEIGHTS: tensor_file(weights)})
    old = model.head.vectors.shape[1]
    vectors = np.pad(channels, ((0, 0), (old, 0))).astype(np.float32)
    head = _padded(editable(model.head), count + 1).with_class(photos.classes[0], vectors)
    return replace(model, network=network, head=head)


@torch.no_grad()
def _tokens(
    stored: StoredNetwork, objects: Sequence[Object], framing: Framing
) -> tuple[Floats, Floats, float]:
    """Return each patch's last token, whether it is central, and the usual length of a feature."""
    network = rebuilt_network(stored)
    features = FeatureReader(network, None)
    tokens, central, lengths = [], [], []
    for item in track(objects, "Reading the new class"):
        frame, image = plain_view(item, framing)
        taps = tuple(tap.float() for tap in features(torch.from_numpy(image)[None]))
        grid = Grid(frame, framing.width // taps[0].shape[3])
        tokens.append(taps[0][0, -network.pooled // 2 :].cpu().numpy()[:, grid.counted].T)
        offsets = np.abs(grid.centres[grid.counted] / item.photo.size - 0.5)
        central.append(offsets.max(axis=1) < 0.33)
        lengths.append(float(network.decoder(*taps).norm(dim=1).median()))
    some = np.random.default_rng(0).permutation(sum(map(len, tokens)))[:MOST_PATCHES]
    return (
        np.concatenate(tokens)[some],
        np.concatenate(central)[some] * 1.0,
        float(np.mean(lengths)),
    )


def _wider(weights: Weights, units: Floats, biases: Floats, outputs: Floats) -> Weights:
    """Add `units` that read the last tap, and pass unchanged through any later hidden layer."""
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


def _padded(head: EditableHead, more: int) -> EditableHead:
    """Return the head with zeros for `more` new channels."""
    if boxes := head.boxes:  # its last two inputs are the cell's place
        first = np.insert(boxes.weights["0.weight"], [-2] * more, 0, axis=1)
        boxes = Boxes(boxes.weights | {"0.weight": first})
    return replace(head, vectors=np.pad(head.vectors, ((0, 0), (0, more))), boxes=boxes)
