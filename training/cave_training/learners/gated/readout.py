"""The readout: ridge regression from a photo's gated mean feature, with classes weighted evenly.

It depends only on each class's mean and on their scatter, so classes and photos can be
added later.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve

from cave.arrays import Floats, Ints, Weights

SCALE = 0.25  # a cell can score several times its photo's mean, and must stay under 1


@dataclass(frozen=True)
class Moments:
    means: Floats  # classes, C
    scatter: Floats  # C, C: the sum of each class's mean outer product
    masses: Floats  # classes: the weight of each one's photos, which is 1 until it is taught

    @classmethod
    def of(cls, pooled: Floats, labels: Ints, classes: int) -> "Moments":
        """Compute the moments of `pooled` by class. A class with no row has a mean of zeros."""
        members = labels == np.arange(classes)[:, None]
        weights = (members / members.sum(axis=1, keepdims=True).clip(min=1)).astype(np.float32)
        rooted = pooled * weights.sum(axis=0)[:, None] ** 0.5
        return cls(weights @ pooled, rooted.T @ rooted, np.ones(classes, np.float32))

    @classmethod
    def kept_in(cls, weights: Weights) -> "Moments":
        masses = weights.get("masses", np.ones_like(weights["bias"]))
        return cls(weights["means"], weights["scatter"], masses)

    def with_class(self, place: int, pooled: Floats) -> "Moments":
        new = Moments.of(pooled, np.zeros(len(pooled), int), 1)
        means = np.insert(self.means, place, new.means, axis=0)
        return Moments(means, self.scatter + new.scatter, np.insert(self.masses, place, 1))

    def with_photos(self, pooled: Floats, labels: Ints, weights: Floats) -> "Moments":
        """Add photos with these `weights`, where a class's training photos together weigh 1."""
        members = ((labels == np.arange(len(self.means))[:, None]) * weights).astype(np.float32)
        masses, rooted = (
            self.masses + members.sum(axis=1),
            pooled * members.sum(axis=0)[:, None] ** 0.5,
        )
        means = (self.masses[:, None] * self.means + members @ pooled) / masses[:, None]
        return Moments(means, self.scatter + rooted.T @ rooted, masses)

    def solved(self, penalties: Floats) -> Weights:
        """Solve for the readout. A penalty is a share of the mean variance; 0 skips a channel."""
        weight, bias = np.zeros_like(self.means), np.zeros(len(self.means), np.float32)
        seen, read = self.means.any(axis=1), penalties > 0
        if seen.sum() < 2:  # With no classes to tell apart, the readout scores likeness.
            weight = self.means * read
        else:
            means = self.means[np.ix_(seen, read)]
            count = self.masses[seen].sum()
            shares = self.masses[seen] / count
            centre = shares @ means
            spread = self.scatter[np.ix_(read, read)] / count - np.outer(centre, centre)
            variance = np.trace(self.scatter) / count - ((shares @ self.means[seen]) ** 2).sum()
            usual = max(variance, 1e-2) / len(read)
            spread[np.diag_indices_from(spread)] += penalties[read] * usual
            own = solve(spread, (means - centre).T * shares, assume_a="pos", check_finite=False).T
            weight[np.ix_(seen, read)], bias[seen] = own, -own @ centre
        kept = vars(self) | {"penalties": penalties}
        return {"readout": SCALE * weight, "bias": SCALE * bias, **kept}
