"""Decoders that are computed, and not trained: the backbone's main directions, and colour.

DINOv2's last tokens hardly tell a red apple from a green one, but its first still hold the colour.
"""

import numpy as np
from scipy.linalg import block_diag
from scipy.stats.qmc import MultivariateNormalQMC

from cave.arrays import Floats
from cave_training.features.backbones.base import Layer

WAVES = 32  # random waves over colour; alike colours agree in most of them
TOLERANCE = 0.6, 0.09, 0.09  # in Y, Cb and Cr. Brightness changes most with the light.
KNOTS = np.arange(-6, 7) * np.pi / 2  # a wave is straight between these, so ReLUs can draw it
YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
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


def colour_waves(tokens: Floats, colours: Floats, weight: float, seed: int) -> Layers:
    """Return layers that give random Fourier features of a token's linearly estimated colour."""
    wanted, mean = (colours - 0.5) @ YCBCR.T, tokens.mean(axis=0)
    centred = (tokens - mean).astype(float)
    gram = centred.T @ centred / len(tokens)
    gram += (1e-5 * gram.trace() / len(gram) + 1e-9) * np.eye(len(gram))
    reading = np.linalg.solve(gram, centred.T @ wanted / len(tokens))
    waves = MultivariateNormalQMC(np.zeros(3), rng=seed).random(WAVES) / TOLERANCE
    slopes, phases = waves @ reading.T, waves @ (wanted.mean(axis=0) - mean @ reading)
    hidden = np.repeat(slopes, len(KNOTS), axis=0), (phases[:, None] - KNOTS).ravel()

    heights = np.array([np.cos(KNOTS), np.sin(KNOTS)]) * weight * (1.5 / WAVES) ** 0.5
    bends = np.diff(np.diff(heights) / np.diff(KNOTS), prepend=0, append=0)
    return hidden, (np.kron(np.eye(WAVES), bends), np.tile(heights[:, 0], WAVES))
