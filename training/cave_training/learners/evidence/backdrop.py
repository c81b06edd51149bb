"""Find the backdrop without labels, as clusters of cells that keep to the rim in every class."""

import numpy as np

from cave.arrays import Bools, Floats, Ints

RIM = 0.125  # of each side: a photo's border
LEAN = 0.1, 0.3  # A cluster's excess share on the rim: where backdrop starts, and is certain.


def rim(counted: Bools) -> Bools:
    inner = []
    for line in counted.any(axis=1), counted.any(axis=0):
        along = (np.cumsum(line) - 0.5) / line.sum()
        inner.append(np.abs(along - 0.5) < 0.5 - RIM)
    return ~np.outer(*inner)


def backdrop_of(kinds: Ints, on_rim: Bools, labels: Ints, count: int) -> Floats:
    """Score `count` clusters from 0 to 1 as backdrop, by some cells' clusters, places and classes.

    A cluster that is mostly one class's may be evidence, or a mark that an audit should show.
    """
    classes = np.unique(labels)
    usage = np.array([np.bincount(kinds[labels == c], minlength=count) for c in classes], float)
    cells = usage.sum(axis=0).clip(min=1)
    lean = np.bincount(kinds, on_rim, count) / cells - on_rim.mean()
    usage /= usage.sum(axis=1, keepdims=True)
    shared = usage.max(axis=0) <= (0.75 + 0.25 / len(classes)) * usage.sum(axis=0)
    return np.interp(lean, LEAN, (0, 1)) * shared
