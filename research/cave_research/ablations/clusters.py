"""Measure whether volumes give a tidier concept space than activations do (Tables J1 and J2)."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import davies_bouldin_score, silhouette_score

from cave.arrays import Floats, unit
from cave.engine import Engine
from cave_research.ablations.dictionaries import ShiftedNMF
from cave_training.data.dataset import Object
from cave_training.evaluation.conditions import CLEAN
from cave_training.evaluation.figures import Figure, Results
from cave_training.evaluation.options import OCCLUSIONS
from cave_training.evaluation.trial import Trial

CELLS = 50  # drawn from each object's box


def measure_clusters(
    trial: Trial,
    engine: Engine,
    results: Results,
    training: Sequence[Object],
    objects: Sequence[Object],
    gaussians: Sequence[Floats],
) -> None:
    """Score how well the evaluated cells cluster in each class's concept space.

    For each class, NMF is fitted to its Gaussians or to its training cells, and K-Means is fitted
    to the training cells in that space. The evaluated cells are then assigned to those clusters.
    """
    count, seed = engine.head.most_concepts, trial.conditions.seed
    spaces = {}
    for name, cells in _cells(trial, engine, training, CLEAN).items():
        sources = {"volumes": gaussians[trial.method.classes.index(name)], "activations": cells}
        if all(count <= min(values.shape) for values in sources.values()):
            for source, values in sources.items():
                nmf = ShiftedNMF(values, count, seed)
                spaces[name, source] = nmf, KMeans(count, random_state=seed).fit(nmf.project(cells))
    if not spaces:
        results.skipped["clusters"] = "it needs training photos as well: rows whose split is train"
        return

    for condition in (CLEAN, *OCCLUSIONS):
        scores, seen = defaultdict(list), _cells(trial, engine, objects, condition)
        for (name, source), (nmf, kmeans) in spaces.items():
            if name in seen:
                points = nmf.project(seen[name])
                labels = kmeans.predict(points)
                if 1 < len(set(labels)) < len(points):
                    scores[f"silhouette_{source}"].append(silhouette_score(points, labels))
                    scores[f"davies_bouldin_{source}"].append(davies_bouldin_score(points, labels))
        for figure, found in scores.items():
            results.figures[f"{figure}.{condition}"] = Figure(value=np.mean(found), n=len(objects))


def _cells(
    trial: Trial, engine: Engine, objects: Sequence[Object], condition: str
) -> dict[str, Floats]:
    random, found = np.random.default_rng(trial.conditions.seed), defaultdict(list)
    for item, reading in trial.readings(engine, objects, condition, "Clustering"):
        inside = reading.features[:, reading.grid.cells_in(item.box)].T
        found[item.label].append(unit(random.permutation(inside)[:CELLS]))
    return {name: np.concatenate(cells) for name, cells in found.items()}
