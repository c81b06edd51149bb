"""Learn which way objects face from a few rough directions, and test whether that has worked."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from cave.arrays import Bools, Floats, Ints
from cave.close_ups.viewpoints import AZIMUTHS, azimuth_of, gaps

NEAR = 30  # degrees, within which a viewpoint is right
WIDTH, RIDGE = 24.0, 0.15  # of a direction's bell, in degrees; and the penalty
SHARES = 0.0, 0.4, 1.0  # how far other classes' directions count
FEWEST = 6  # It takes so many directions to judge by.
CHANCE = 0.05  # that guessing would pass the test
AKIN = 0.75  # Another class's photos must be this like the directed ones, as their own are.


class Verdict(NamedTuple):
    """How some directions fared when each was left out in turn."""

    pooled: bool
    given: int
    right: int
    commonest: int  # how many of them the commonest direction gets right
    fault: str  # why they give the class no 3D, if so


class Directions:
    """Ridge regression from `layouts` to azimuths. An object with no direction has NaN."""

    def __init__(self, layouts: Floats, labels: Ints, azimuths: Floats, groups: Ints) -> None:
        self._flat, self._labels = layouts.reshape(len(layouts), -1), labels
        self.given = given = np.flatnonzero(~np.isnan(azimuths))
        # An object's mirror image faces the mirrored way, and is left out together with it.
        mirrored = layouts[given, :, ::-1].reshape(len(given), self._flat.shape[1])
        self._x, self._azimuths = np.vstack([self._flat[given], mirrored]), azimuths[given]
        self._owners, self._groups = np.tile(labels[given], 2), np.tile(groups[given], 2)
        turns = gaps(np.append(self._azimuths, -self._azimuths)[:, None], AZIMUTHS)
        self._targets, self._gram = np.exp(-((turns / WIDTH) ** 2) / 2), self._x @ self._x.T
        tried = {share: self._left_out(share) for share in SHARES}
        self._share = min(tried, key=lambda share: np.abs(tried[share]).clip(max=90).sum())
        self.hits: Bools = np.abs(tried[self._share]) < NEAR

    def compass(self, label: int) -> Floats:
        """Return the weights (azimuths, D) that score a layout of that class."""
        own = self._owners == label
        share = self._share if own.any() else 1
        duals = np.linalg.solve(self._kernel(share), self._targets)
        return (duals.T * np.where(own, 1, share)) @ self._x

    def verdict(self, label: int) -> Verdict:
        """Judge a class by its own directions, or else by everyone's if it is like the others."""
        own = self._labels[self.given] == label
        alone = self._judged(own)
        if not alone.fault or not self._is_akin(label, ~own):
            return alone
        together = self._judged(np.ones_like(own))
        # A few directions can fail by luck, but those of a class with no front fall far behind.
        behind = binom.cdf(alone.right, alone.given, self.hits[~own].mean()) < CHANCE
        if alone.given >= FEWEST and (behind or together.fault):
            return alone
        return alone if together.given < FEWEST else together._replace(pooled=True)

    def most_telling(self, among: Sequence[int], count: int) -> list[int]:
        """Pick the objects whose directions would leave the least doubt about all the others."""
        doubts, picked = (self._flat @ self._flat.T).astype(float), list[int]()
        if len(self.given):
            across = self._flat @ self._x.T
            doubts -= across @ np.linalg.solve(self._kernel(1), across.T)
        for _ in range(min(count, len(among))):
            gains = (doubts**2).sum(axis=0) / (doubts.diagonal() + RIDGE)
            picked.append(best := max(set(among) - set(picked), key=lambda n: (gains[n], -n)))
            doubts -= np.outer(doubts[best], doubts[best]) / (doubts[best, best] + RIDGE)
        return picked

    def _kernel(self, share: float) -> Floats:
        same = self._owners[:, None] == self._owners
        return self._gram * np.where(same, 1, share) + RIDGE * np.eye(len(same))

    def _left_out(self, share: float) -> Floats:
        """Return each given direction's error, by a fit without its group."""
        inverse = np.linalg.inv(self._kernel(share))
        duals, scores = inverse @ self._targets, self._targets.copy()
        for own in (self._groups == group for group in np.unique(self._groups)):
            scores[own] -= np.linalg.solve(inverse[np.ix_(own, own)], duals[own])
        found = list(map(azimuth_of, scores[: len(self.given)].round(9)))
        return gaps(np.array(found), self._azimuths)

    def _judged(self, among: Bools) -> Verdict:
        azimuths, right = self._azimuths[among], int(self.hits[among].sum())
        commonest = int(
            (np.abs(gaps(azimuths[:, None], azimuths)) < NEAR).sum(axis=0).max(initial=0)
        )
        fault, count = "", len(azimuths)
        if count < FEWEST:
            fault = (
                f"{count} of its photos have a direction, and it needs {FEWEST}, or as many among "
                "classes with the same parts"
            )
        elif right <= commonest or binom.sf(right - 1, count, 2 * NEAR / 360) > CHANCE:
            fault = (
                f"{right} of {count} directions were told rightly, where the commonest one gives "
                f"{commonest}, so it may have no front"
            )
        return Verdict(False, count, right, commonest, fault)

    def _is_akin(self, label: int, others: Bools) -> bool:
        """Tell whether a class has the parts of the `others` with directions, as species do."""
        if others.sum() < 2:
            return False
        likeness = self._flat @ self._x.T * np.tile(others, 2)
        likeness[self.given] *= self._groups[: len(self.given), None] != self._groups
        best = likeness.max(axis=1)
        usual = np.median(best[self.given[others]])
        return bool(np.median(best[self._labels == label]) >= AKIN * usual)
