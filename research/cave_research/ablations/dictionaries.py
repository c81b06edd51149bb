"""Other dictionaries from a bundle's dense volumes: Table 3, Fig. 7 and Table J3."""

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.decomposition import NMF, PCA
from sklearn.exceptions import ConvergenceWarning

from cave.arrays import Floats, unit
from cave.bundle.reading import Bundle
from cave.errors import OptionError
from cave.head.base import CellHead
from cave_training.learners.volumes.concepts import cluster, often_seen

Extraction = Literal["kmeans", "pca", "nmf"]
SWEEP = (5, 10, 20, 40, 60, 90)


@dataclass(frozen=True)
class Variant:
    head: CellHead
    sparsity: float | None = None  # the share of zeros in the weights W
    fdd: float | None = None  # the Fréchet distance between the Gaussians and W Hᵀ


def extract(bundle: Bundle, method: Extraction, count: int, seed: int) -> Variant:
    """Factorise each class's Gaussians as W Hᵀ, and match against the rows of H."""
    if not 1 <= count <= (most := most_concepts(bundle, method)):
        raise OptionError(f"--concepts must be from 1 to {most} for {method} on this model")
    concepts, sparsity, distances = [], [], []
    for gaussians in learnt_gaussians(bundle, count):
        weights, vectors, rebuilt = _factorise(gaussians, method, count, seed)
        concepts.append(unit(vectors).astype(np.float32))
        sparsity.append(np.mean(weights == 0))
        distances.append(frechet_distance(gaussians, rebuilt))
    head = bundle.head.with_concepts(concepts)
    assert isinstance(head, CellHead)
    return Variant(head, float(np.mean(sparsity)), float(np.mean(distances)))


def dense(bundle: Bundle) -> Variant:
    """Match as NOVUM does, where every Gaussian that was learnt is a concept of its own."""
    head = bundle.head.with_concepts(learnt_gaussians(bundle, 1))
    assert isinstance(head, CellHead)
    return Variant(head)


def sweep(bundle: Bundle, seed: int) -> dict[str, Variant]:
    size = bundle.head.most_concepts
    wanted: list[tuple[Extraction, int]] = [("kmeans", count) for count in sorted({*SWEEP, size})]
    wanted += [("pca", size), ("nmf", size)]
    return {
        f"{method}_{count}": extract(bundle, method, count, seed)
        for method, count in wanted
        if count <= most_concepts(bundle, method)
    } | {"dense": dense(bundle)}


def most_concepts(bundle: Bundle, method: Extraction) -> int:
    gaussians = min(len(features) for features, _ in _gaussians(bundle))
    return gaussians if method == "kmeans" else min(gaussians, bundle.head.vectors.shape[1])


def learnt_gaussians(bundle: Bundle, at_least: int) -> list[Floats]:
    least = bundle.manifest.recipe.get("min_visibility", 0.1)
    pairs = _gaussians(bundle)
    return [unit(own[often_seen(seen, least, min(at_least, len(own)))]) for own, seen in pairs]


def _gaussians(bundle: Bundle) -> list[tuple[Floats, Floats]]:
    """Return the features and visibility of each class's Gaussians.

    Where a class has no volume, its concepts stand in.
    """
    head = bundle.head
    return [
        bundle.volumes[name][1:]
        if name in bundle.volumes
        else (head.concepts(n), np.ones(len(head.rows[n])))
        for n, name in enumerate(head.classes)
    ]


class ShiftedNMF:
    """An NMF that accepts negative values.

    NMF needs values of 0 or more, so all are shifted up by the lowest that it was fitted to.
    """

    def __init__(self, values: Floats, count: int, seed: int) -> None:
        self.shift = -min(float(values.min()), 0)
        self._nmf = NMF(count, init="nndsvda", max_iter=400, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.weights: Floats = self._nmf.fit_transform(values + self.shift)
        self.rebuilt: Floats = self.weights @ self._nmf.components_ - self.shift

    def project(self, values: Floats) -> Floats:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return self._nmf.transform((values + self.shift).clip(min=0))


def frechet_distance(a: Floats, b: Floats) -> float:
    """Return the Fréchet distance between normal distributions fitted to two sets of rows."""
    first, second = ((x - x.mean(axis=0)).astype(float) / np.sqrt(len(x)) for x in (a, b))
    # The trace of (Σa Σb)^½ is the nuclear norm of this product, which stays exact at low rank.
    shared = np.linalg.norm(first @ second.T, "nuc")
    squared = ((a.mean(axis=0) - b.mean(axis=0)) ** 2).sum() + (first**2).sum() + (second**2).sum()
    return float(np.sqrt(max(squared - 2 * shared, 0)))


def _factorise(
    gaussians: Floats, method: Extraction, count: int, seed: int
) -> tuple[Floats, Floats, Floats]:
    """Return the weights (K, D), the concept vectors (D, C), and the rebuilt Gaussians."""
    if method == "kmeans":
        weights = np.eye(count)[cluster(gaussians, np.ones(len(gaussians), bool), count, seed)]
        means = weights.T @ gaussians / np.maximum(weights.sum(axis=0), 1)[:, None]
        return weights, means, weights @ means
    if method == "pca":
        pca = PCA(count, random_state=seed)
        weights = pca.fit_transform(gaussians)
        # A component has no sign. Point it to where the Gaussians reach furthest.
        reach = gaussians @ pca.components_.T
        signs = np.where(reach.max(axis=0) >= -reach.min(axis=0), 1, -1)
        return weights, pca.components_ * signs[:, None], pca.inverse_transform(weights)
    nmf = ShiftedNMF(gaussians, count, seed)
    # The components are in the shifted space, so each concept is a weighted sum of the Gaussians.
    return nmf.weights, nmf.weights.T @ gaussians, nmf.rebuilt
