"""Divide the objects into folds, so that the photos of one group are never on both sides."""

import numpy as np

from cave.arrays import Bools, Ints

FOLDS = 5


def folds_of(labels: Ints, groups: Ints, seed: int) -> Ints:
    """Assign the folds. Each group, largest first, goes to the fold with least of its classes."""
    counts, folds = np.zeros((FOLDS, labels.max() + 1)), np.zeros(len(labels), int)
    sizes = np.bincount(groups)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        own = np.bincount(labels[groups == group], minlength=counts.shape[1])
        fold = np.lexsort((counts.sum(axis=1), counts @ own))[0]
        folds[groups == group] = fold
        counts[fold] += own
    return folds


def all_but(folds: Ints, fold: int) -> Bools:
    """Select the objects outside `fold`, or all of them if it is the only fold."""
    return (folds != fold) | (folds == fold).all()
