"""The network with its weights shuffled from the top down (Adebayo et al., 2018)."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from cave.bundle.manifest import BACKBONE, WEIGHTS
from cave.bundle.network import StoredNetwork
from cave.bundle.writing import tensor_file
from cave_training.backbones.base import PREFIX

_LAYER = re.compile(r"backbone\.(?:encoder\.)?layer(\.?)(\d+)\.")


def scrambled(stored: StoredNetwork, seed: int) -> Iterator[tuple[str, StoredNetwork]]:
    """Each layer's name, and the network with that layer and all above it shuffled.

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
    """A weight's height in the network, and its layer: a stage, or a transformer's block."""
    if not name.startswith(PREFIX):
        return np.inf, "decoder"
    if not (found := _LAYER.match(name)):
        return 0, "input"
    number = int(found[2]) + bool(found[1])
    return number, f"{'block' if found[1] else 'stage'}_{number}"
