"""Find a volume's concepts by the visibility filter and K-Means (4.1), and then by splitting."""

from collections.abc import Collection

import numpy as np
from sklearn.cluster import KMeans

from cave.arrays import Bools, Floats, Ints, unit
from cave.engine import Engine
from cave.geometry.volume import NeuralVolume
from cave.progress import track
from cave_training.data.dataset import TRAIN, Dataset, evenly
from cave_training.features.views import read_object
from cave_training.learners.volumes.recipe import VolumesRecipe

OBJECTS = 30  # of each class
IDLE = 0.1  # of an even share of the class's cells
STEP = 0.03  # so small that the halves win the same cells from other classes as the whole did


def often_seen(visibility: Floats, least: float, count: int) -> Bools:
    """Select the Gaussians seen often enough to have learnt a feature, and at least `count`."""
    return visibility >= min(least, np.sort(visibility)[-count])


def cluster(features: Floats, kept: Bools, count: int, seed: int) -> Ints:
    """Return the concept of each of `features` (K, C) by K-Means, or -1 for those not `kept`."""
    members = np.full(len(features), -1)
    members[kept] = KMeans(count, n_init=4, random_state=seed).fit_predict(features[kept])
    return members


def concept_vectors(features: Floats, members: Ints, count: int) -> Floats:
    """Return the unit means (..., D, C) of `features` (..., K, C), by their `members` (..., K)."""
    belongs = (members[..., None, :] == np.arange(count)[:, None]).astype(np.float32)
    return unit(belongs @ features)


def extract(volumes: Collection[NeuralVolume], recipe: VolumesRecipe) -> list[Floats]:
    """Return each class's concepts (D, C), clustered from the Gaussians of its volume."""
    gaussians, visibility = (np.array([volume[n] for volume in volumes]) for n in (1, 2))
    members = assign(gaussians, visibility, recipe)
    return list(concept_vectors(gaussians, members, recipe.concepts))


def assign(values: Floats, visibility: Floats, recipe: VolumesRecipe) -> Ints:
    """Return each Gaussian's concept (classes, K), by clustering the Gaussians' `values`."""
    count, least = recipe.concepts, recipe.min_visibility
    pairs = zip(values, visibility, strict=True)
    return np.array(
        [cluster(v, often_seen(seen, least, count), count, recipe.seed) for v, seen in pairs]
    )


def assign_within(
    values: Floats, visibility: Floats, recipe: VolumesRecipe, of_gaussians: Ints, of_concepts: Ints
) -> Ints:
    """Return each Gaussian's concept as `assign` does, but only among its own part's concepts."""
    members = np.full(of_gaussians.shape, -1)
    for label, seen in enumerate(visibility):
        kept = often_seen(seen, recipe.min_visibility, recipe.concepts)
        for part in np.unique(of_concepts[label]):
            concepts = np.flatnonzero(of_concepts[label] == part)
            own = kept & (of_gaussians[label] == part)
            # Mirror images may share a place, and K-Means needs enough points that differ.
            apart = values[label] + 1e-4 * np.linspace(0, 1, len(own))[:, None]
            members[label, own] = concepts[cluster(apart, own, len(concepts), recipe.seed)[own]]
    return members


def split_busiest(engine: Engine, dataset: Dataset, kept: Bools | None = None) -> list[Floats]:
    """Return each class's concepts, with any idle one replaced by half of the busiest.

    Those that are `kept` (classes, D) stay however idle, as a small part's concept must.

    K-Means spends concepts on Gaussians that the network has not learnt to tell from others, such
    as a sofa's back. Those never win a cell, while one concept takes a third of the object.
    """
    concepts = []
    for label, name in enumerate(track(dataset.classes, "Splitting concepts")):
        cells = []
        for item in evenly(dataset.objects_in(TRAIN, name), OBJECTS):
            reading = read_object(engine, item)
            cells.append(reading.features[:, reading.match.won_by(label)].T)
        own, won = engine.head.concepts(label), unit(np.concatenate(cells))
        concepts.append(replace_idle(own, won, False if kept is None else kept[label]))
    return concepts


def replace_idle(concepts: Floats, cells: Floats, kept: Bools | bool = False) -> Floats:
    """Replace each of `concepts` (D, C) that wins next to no `cells` with half of the busiest."""
    concepts, size = concepts.copy(), len(concepts)
    wins = np.bincount((cells @ concepts.T).argmax(axis=1), minlength=size)
    spare = (wins < IDLE * len(cells) / size) & ~np.array(kept)
    for idle in np.flatnonzero(spare) if len(cells) > 4 * size else ():
        winners = (cells @ concepts.T).argmax(axis=1)
        busiest = np.bincount(winners).argmax()
        own, whole = cells[winners == busiest], concepts[busiest].copy()
        # Split along the cells' main direction. Being square to their mean, it cuts their middle.
        fixed = np.linalg.qr(np.stack([whole, own.mean(axis=0)], axis=1))[0]
        across = np.linalg.svd(own - own @ fixed @ fixed.T, full_matrices=False)[2][0]
        concepts[[busiest, idle]] = unit(whole + np.outer([STEP, -STEP], across))
    return concepts
