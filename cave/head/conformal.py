"""Rule classes out at a stated miss rate, by conformal prediction for each class.

Photos of one group share one vote, so the rate holds for new groups, and not only new photos.
"""

import math
from dataclasses import dataclass

import numpy as np

from cave.arrays import Bools, Floats, Ints
from cave.errors import OptionError


@dataclass(frozen=True)
class Conformal:
    """The scores of the photos that calibrated the model and did not fit it, one entry each."""

    labels: Ints
    groups: Ints
    own: Floats  # the probability of its own class
    unusual: Floats  # the probability of all but the normal class, if there is one

    @classmethod
    def of(
        cls, probabilities: Floats, labels: Ints, groups: Ints, normal: int | None
    ) -> "Conformal":
        own = probabilities[np.arange(len(labels)), labels]
        return cls(labels, groups, own, 0 * own if normal is None else 1 - probabilities[:, normal])

    def least_rate(self, classes: list[str], normal: int | None) -> float | None:
        count = self._fewest(classes, normal)[1]
        return math.ceil(1e4 / (count + 1)) / 1e4 if count else None

    def check(self, rate: float, classes: list[str], normal: int | None) -> None:
        """Raise an OptionError if the photos are too few for that rate."""
        name, count = self._fewest(classes, normal)
        if not count:
            raise OptionError(f"miss_rate needs photos of {name}, and none calibrated this model")
        if rate < 1 / (count + 1):
            raise OptionError(
                f"miss_rate must be at least {self.least_rate(classes, normal):g} for this model, "
                f"since photos of only {count} subjects of {name} calibrated it: for a "
                "lower one, train it on more"
            )

    def plausible(self, probabilities: Floats, rate: float, normal: int | None) -> Bools:
        """Mark the classes not ruled out. The likeliest stays, which can only lower the rate."""
        kept = probabilities >= self.cutoffs(rate, len(probabilities))
        if normal is not None:  # the others are ruled out together, or not at all
            others, score = np.arange(len(kept)) != normal, 1 - probabilities[normal]
            if score >= self.defect_cutoff(rate, normal):
                kept[(probabilities * others).argmax()] = True
            else:
                kept &= ~others
        kept[probabilities.argmax()] = True
        return kept

    def cutoffs(self, rate: float, classes: int) -> Floats:
        """Return the least probability at which each class is not ruled out."""
        return np.array([self._cutoff(self.own, self.labels == n, rate) for n in range(classes)])

    def defect_cutoff(self, rate: float, normal: int) -> float:
        """Return the least probability of all defects together at which they are not ruled out."""
        own = (self._cutoff(self.unusual, rows, rate) for rows in self._kinds(rate, normal))
        return min(own, default=0.0)

    def _kinds(self, rate: float, normal: int) -> list[Bools]:
        """Mark the sets of defects for each of which the rate is held.

        A kind with enough groups is one. So is the rest, or if they are too few, every defect.
        """

        def enough(rows: Bools) -> bool:
            return rate >= 1 / (len(np.unique(self.groups[rows])) + 1)

        every = self.labels != normal
        own = list(
            filter(enough, (self.labels == label for label in np.unique(self.labels[every])))
        )
        rest = every & ~np.any(own or [~every], axis=0)
        return [*own, rest if enough(rest) else every] if rest.any() else own

    def _fewest(self, classes: list[str], normal: int | None) -> tuple[str, int]:
        """Return the class with fewest groups, and their count. All but a normal class are one."""
        sides = {name: self.labels == label for label, name in enumerate(classes)}
        if normal is not None:
            name = classes[normal]
            sides = {name: sides[name], f"classes other than {name}": ~sides[name]}
        counts = ((name, len(np.unique(self.groups[rows]))) for name, rows in sides.items())
        return min(counts, key=lambda pair: pair[1])

    def _cutoff(self, scores: Floats, rows: Bools, rate: float) -> float:
        """Return the least score whose p-value is over the rate.

        That is the share of those groups, and a new one, that score no higher.
        """
        _, groups, sizes = np.unique(self.groups[rows], return_inverse=True, return_counts=True)
        order = np.argsort(scores[rows])
        values = np.cumsum(np.append(1, 1 / sizes[groups][order])) / (len(sizes) + 1)
        return float(np.append(0.0, scores[rows][order])[(values.round(9) > rate).argmax()])
