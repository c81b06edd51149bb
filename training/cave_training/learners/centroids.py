"""Cluster cells into centroids: each class's own, and those that the classes share."""

from dataclasses import replace

import numpy as np
from sklearn.cluster import kmeans_plusplus

from cave.arrays import Floats, unit
from cave.head.match import BACKGROUND
from cave.photos.framing import Framing
from cave.progress import track
from cave_training.data.dataset import Dataset
from cave_training.features.views import read_object
from cave_training.learners.base import Fitted, editable

ROUNDS = 10
KNOWN = 0.5  # A cell with a greater cosine to a background concept is background.


def centroids_of(cells: Floats, count: int, seed: int) -> Floats:
    """Return `count` unit centroids of the cells, by K-Means on cosines, as cells are matched."""
    cells = np.resize(cells, (max(len(cells), count), cells.shape[1])).astype(np.float32)
    # In float32, scikit-learn would convert every cell again for each centroid.
    _, first = kmeans_plusplus(cells.astype(float), count, random_state=seed, n_local_trials=2)
    centroids = cells[first]
    for _ in range(ROUNDS):
        members = (cells @ centroids.T).argmax(axis=1) == np.arange(count)[:, None]
        centroids = unit(members.astype(np.float32) @ cells + 1e-6 * centroids)
    return centroids


def with_centroids(model: Fitted, photos: Dataset, framing: Framing) -> Fitted:
    """Add a class whose concepts cluster the cells that the model does not know as background."""
    engine, head, cells, known = model.network.start(framing, model.head), model.head, [], []
    for item in track(photos.objects, "Reading the new class"):
        reading = read_object(engine, item)
        nearest, counted = reading.match.nearest, reading.grid.counted
        cells.append(unit(reading.features[:, counted].T))
        known.append((nearest.cosines * (head.owners[nearest.best] == BACKGROUND))[counted])
    likeness = np.concatenate(known)
    own = np.concatenate(cells)[likeness <= max(KNOWN, np.median(likeness))]
    centroids = centroids_of(own, head.most_concepts, seed=0)
    return replace(model, head=editable(head).with_class(photos.classes[0], centroids))
