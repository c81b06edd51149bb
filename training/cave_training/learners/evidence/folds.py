"""Divide the objects into folds, so that photos of one thing are never on both sides."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cave.arrays import Bools, Floats, Ints, unit
from cave_training.data.dataset import Object

FOLDS = 5
# Near-duplicates' summaries are this near by cosine, and this much nearer than a usual pair's.
TWINS, NEARER = 0.05, 0.25
MOST_COMPARED = 4000  # at a time, since every pair is


def groups_of(
    objects: Sequence[Object], summaries: Floats, twins: Callable[[Floats], Ints] | None = None
) -> Ints:
    """By the photo, `--group`, Roboflow's name for its copies, and near-duplicates in a class."""
    keys: list[tuple[int, object]] = [(n, item.scene.sha256) for n, item in enumerate(objects)]
    for n, item in enumerate(objects):
        original, copied, _ = item.scene.path.name.partition(".rf.")
        keys += [(n, ("given", item.scene.group))] if item.scene.group else []
        keys += [(n, (item.label, original))] if copied else []
    labels = np.array([item.label for item in objects])
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        for rows in np.array_split(own, -(-len(own) // MOST_COMPARED)):
            found = (twins or _twins)(summaries[rows])
            keys += [(n, (rows[0], t)) for n, t in zip(rows, found, strict=True)]
    firsts: dict[object, int] = {}
    links = np.array([(n, firsts.setdefault(key, n)) for n, key in keys])
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(objects),) * 2)
    return connected_components(graph, directed=False)[1]


def folds_of(labels: Ints, groups: Ints, seed: int) -> Ints:
    """The largest groups first, each to the fold that has least of its classes."""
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
    """If that fold is all that there is, nothing can be left out."""
    return (folds != fold) | (folds == fold).all()


def _twins(summaries: Floats) -> Ints:
    """Every pair in a cluster is near, so that a chain of alike photos is not one thing."""
    if len(summaries) < 2:
        return np.zeros(len(summaries), int)
    vectors = unit(summaries)
    distances = (1 - vectors @ vectors.T)[np.triu_indices(len(vectors), 1)].clip(min=0)
    most = min(TWINS, NEARER * float(np.median(distances)))
    return fcluster(linkage(distances, "complete"), most, "distance")
