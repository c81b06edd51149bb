"""From a dense volume to its concepts: the visibility filter, then K-Means (section 4.1)."""

from collections.abc import Collection

import numpy as np
from sklearn.cluster import KMeans

from cave.arrays import Bools, Floats, Ints, unit
from cave.geometry.volume import NeuralVolume
from cave_training.learners.volumes.recipe import VolumesRecipe


def often_seen(visibility: Floats, least: float, count: int) -> Bools:
    """The Gaussians seen often enough to have learnt a feature, and never fewer than `count`."""
    return visibility >= min(least, np.sort(visibility)[-count])


def cluster(features: Floats, kept: Bools, count: int, seed: int) -> Ints:
    """The concept of each of `features` (K, C), or -1 for those not `kept`."""
    members = np.full(len(features), -1)
    members[kept] = KMeans(count, n_init=4, random_state=seed).fit_predict(features[kept])
    return members


def concept_vectors(features: Floats, members: Ints, count: int) -> Floats:
    """(..., D, C) unit means of `features` (..., K, C) by `members` (..., K)."""
    belongs = (members[..., None, :] == np.arange(count)[:, None]).astype(np.float32)
    return unit(belongs @ features)


def extract(volumes: Collection[NeuralVolume], recipe: VolumesRecipe) -> list[Floats]:
    """Every class's concepts (D, C)."""
    gaussians, visibility = (np.array([volume[n] for volume in volumes]) for n in (1, 2))
    members = assign(gaussians, visibility, recipe)
    return list(concept_vectors(gaussians, members, recipe.concepts))


def assign(values: Floats, visibility: Floats, recipe: VolumesRecipe) -> Ints:
    """Each Gaussian's concept (classes, K), by clustering its `values`."""
    count, least = recipe.concepts, recipe.min_visibility
    pairs = zip(values, visibility, strict=True)
    return np.array(
        [cluster(v, often_seen(seen, least, count), count, recipe.seed) for v, seen in pairs]
    )


def assign_within(
    values: Floats, visibility: Floats, recipe: VolumesRecipe, of_gaussians: Ints, of_concepts: Ints
) -> Ints:
    """As `assign`, but a Gaussian joins only a concept of its own part."""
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
