"""Sort cells into kinds: each class's own, and those that the classes share."""

from collections.abc import Sequence

import numpy as np
from sklearn.cluster import kmeans_plusplus

from cave.arrays import Floats, unit

ROUNDS = 10
COMMON = 0.5  # a kind is shared if most other classes have one within this cosine of it
MOST_SHARED = 0.5  # of a class's cells, since classes may be alike all over


def kinds_of(cells: Floats, count: int, seed: int) -> Floats:
    """K-Means by cosine, which is how cells are matched."""
    cells = np.resize(cells, (max(len(cells), count), cells.shape[1])).astype(np.float32)
    kinds = kmeans_plusplus(cells, count, random_state=seed, n_local_trials=2)[0]
    for _ in range(ROUNDS):
        members = (cells @ kinds.T).argmax(axis=1) == np.arange(count)[:, None]
        kinds = unit(members.astype(np.float32) @ cells + 1e-6 * kinds)
    return kinds


def part_shared(
    cells: Sequence[Floats], count: int, seed: int
) -> tuple[list[Floats], list[Floats]]:
    """Each class's `count` concepts, and its cells that are like those of most other classes."""
    rough = np.array([kinds_of(own[::2], count + 4, seed) for own in cells])
    concepts, shared = [], []
    for label, own in enumerate(cells):
        common = np.zeros(len(own), bool)
        if len(cells) > 1:
            others = np.delete((rough @ rough[label].T).max(axis=1), label, axis=0)
            usual = np.median(others, axis=0)[(own @ rough[label].T).argmax(axis=1)]
            common = usual > max(COMMON, np.quantile(usual, 1 - MOST_SHARED))
        concepts.append(kinds_of(own[~common], count, seed))
        shared.append(own[common])
    return concepts, shared


def as_gaussians(concepts: Floats, count: int) -> tuple[Floats, Floats]:
    """A flat volume's features and visibility. A concept is one Gaussian; others are unseen."""
    seen = np.arange(count) < len(concepts)
    return np.resize(concepts, (count, concepts.shape[1])), seen.astype(np.float32)
