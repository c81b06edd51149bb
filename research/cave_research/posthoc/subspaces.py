"""Concepts as subspaces of a feature space, as MCD and HU-MCD find and use them."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.cluster import spectral_clustering
from sklearn.linear_model import lasso_path

from cave.arrays import Floats, Ints, unit

GAMMA, VARIANCE = 10, 0.8


def sparse_subspace_clusters(features: Floats, count: int, seed: int) -> Ints:
    """Cluster `features` (n, C) by sparse subspace clustering.

    Each is written as a sparse sum of the others, and those that use each other are clustered.
    """
    points = unit(features.astype(float))
    gram, columns = points @ points.T, np.asfortranarray(points.T)
    codes = np.zeros_like(gram)
    with warnings.catch_warnings(action="ignore"):  # Slow convergence and clean cuts both warn.
        for index, point in enumerate(points):
            products = gram[index].copy()
            gram[index] = gram[:, index] = 0  # A point may not use itself.
            others = np.where(np.arange(len(points)) == index, 0, products)
            # The penalty is 1/γ of the one at which the code would be empty.
            alpha = max(np.abs(others).max(), 1e-9) / GAMMA / len(point)
            codes[index] = lasso_path(
                columns,
                point,
                alphas=[alpha],
                precompute=gram,
                Xy=others,
                check_input=False,
                tol=1e-3,
            )[1][:, 0]
            gram[index] = gram[:, index] = products
        affinity = np.abs(codes) + np.abs(codes).T
        return spectral_clustering(affinity, n_clusters=count, random_state=seed)


def principal_basis(features: Floats, most: int) -> Floats:
    """Return the fewest directions (d, C) that leave out no more than a fifth of the variance."""
    _, values, directions = np.linalg.svd(features.astype(float), full_matrices=False)
    left_out = (values**2).sum() - np.cumsum(values**2)
    allowed = (1 - VARIANCE) * ((features - features.mean(axis=0)) ** 2).sum()
    return directions[: min(most, 1 + int((left_out[:-1] > allowed + 1e-9 * values[0] ** 2).sum()))]


@dataclass(frozen=True)
class Subspaces:
    """The subspaces of a class's concepts.

    They need not be orthogonal to each other. Their orthogonal complement completes the basis.
    """

    basis: Floats  # d, C: every concept's directions in turn
    owners: Ints  # d: each direction's concept

    @classmethod
    def of(cls, clusters: list[Floats]) -> "Subspaces":
        # More directions than channels would leave a feature's parts undecided.
        most = max(1, clusters[0].shape[1] // len(clusters))
        bases = [principal_basis(cluster, most) for cluster in clusters]
        owners = np.repeat(range(len(bases)), list(map(len, bases)))
        return cls(np.concatenate(bases).astype(np.float32), owners)

    def parts(self, features: Floats) -> Floats:
        """Split `features` (n, C) into parts (concepts + 1, n, C) that add up to them.

        The last part is the complement's.
        """
        weights = features @ self._inverse
        owned = (self.owners == index for index in range(self.owners.max() + 1))
        parts = np.array([weights[:, own] @ self.basis[own] for own in owned])
        return np.concatenate([parts, [features - parts.sum(axis=0)]])

    def relevances(self, features: Floats, weight: Floats) -> Floats:
        """Return the local relevances (concepts + 1, n), which sum to each logit less its bias."""
        return self.parts(features) @ weight

    def shares(self, weight: Floats) -> Floats:
        """Return each part's global relevance: its share of the class weight's squared length."""
        return (self.parts(weight[None])[:, 0] ** 2).sum(axis=1) / (weight**2).sum()

    def completeness(self, weight: Floats) -> float:
        return float(1 - self.shares(weight)[-1])

    @cached_property
    def _inverse(self) -> Floats:
        return np.linalg.pinv(self.basis.astype(float), rcond=1e-6)
