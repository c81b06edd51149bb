"""Decoders that are computed, and not trained: the backbone's main directions."""

import numpy as np
from scipy.linalg import block_diag

from cave.arrays import Floats
from cave_training.features.backbones.base import Layer

LIFT = 16.0  # keeps a linear unit above its ReLU's bend


Layers = tuple[Layer, Layer]  # two layers, with a ReLU between them


def side_by_side(*parts: Layers) -> Layers:
    """Join decoders that each read their own stretch of the inputs into one decoder."""
    hidden, output = (
        (
            block_diag(*(part[n][0] for part in parts)),
            np.concatenate([part[n][1] for part in parts]),
        )
        for n in (0, 1)
    )
    return hidden, output


def main_directions(tokens: Floats, count: int, whitening: float, length: float = 1) -> Layers:
    """Return layers that project tokens onto their `count` main directions, the strongest last.

    Each direction is scaled by its variance to the power of -`whitening`.
    """
    mean = tokens.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(tokens, rowvar=False))
    variances = variances.clip(min=1e-6 * variances[-1] + 1e-12)
    weight = (axes * variances**-whitening).T[-count:]
    weight /= max(np.linalg.norm((tokens - mean) @ weight.T, axis=1).mean(), 1e-3) / length
    return linear(weight, mean)


def linear(weight: Floats, mean: Floats) -> Layers:
    lift = np.full(len(weight), LIFT)
    return (weight, lift - weight @ mean), (np.eye(len(weight)), -lift)
