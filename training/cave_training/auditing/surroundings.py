"""Tell a photo's surroundings from its subject without boxes, and test what they give away."""

from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict

from cave.arrays import Floats, Ints, unit
from cave.engine import Reading

MIDDLE, RIM = 0.2, 0.4  # distances from the photo's centre, as shares of its sides
LEAST_GAP = 1.0  # With fewer deviations between middle and rim, the photos have no one subject.
CORNER = 0.08  # of each side
LEAST_EACH, FOLDS = 10, 5


class Surroundings:
    """Cells of photos' middles and rims. Subjects are central, so rim-like cells are off them."""

    def __init__(self) -> None:
        self._cells: tuple[list[Floats], list[Floats]] = [], []
        self._random = np.random.default_rng(0)

    def add(self, reading: Reading, count: int) -> None:
        region = reading.frame.region
        offsets = np.abs((reading.grid.centres - region.centre) / region.size).max(axis=2)
        zones = offsets < MIDDLE, (offsets > RIM) & (offsets < 0.5)
        for kept, zone in zip(self._cells, zones, strict=True):
            kept.append(unit(self._random.permutation(reading.features[:, zone].T)[:count]))

    def scale(self) -> tuple[Floats, float] | None:
        """Return a weight and bias that map the middle's mean feature to 0, and the rim's to 1."""
        if not all(sum(map(len, own)) > 1 for own in self._cells):
            return None
        middle, rim = map(np.concatenate, self._cells)
        spread, gap = (np.cov(middle.T) + np.cov(rim.T)) / 2, rim.mean(axis=0) - middle.mean(axis=0)
        # The covariance is shrunk hard, so that the weight follows appearance and not position.
        weight = np.linalg.solve(spread + (spread.trace() / 20 + 1e-9) * np.eye(len(gap)), gap)
        if gap @ weight <= LEAST_GAP * (weight @ spread @ weight) ** 0.5:
            return None
        weight /= gap @ weight
        return weight, -float(middle.mean(axis=0) @ weight)


def corner_colours(reading: Reading) -> Floats:
    """Return the mean and deviation of each colour channel, in each corner of the photo."""
    x0, y0, x1, y1 = reading.frame.placed
    photo = reading.image[:, y0:y1, x0:x1]
    height, width = (max(1, round(CORNER * side)) for side in photo.shape[1:])
    corners = np.array([photo[:, ::y, ::x][:, :height, :width] for y in (1, -1) for x in (1, -1)])
    return np.concatenate([corners.mean(axis=(2, 3)), corners.std(axis=(2, 3))]).ravel()


def worth_of_corners(colours: Sequence[Floats], labels: Sequence[str], groups: Ints) -> list[str]:
    """Return a note if a classifier that sees only the corners does far better than chance."""
    names, counts = np.unique(labels, return_counts=True)
    kept = np.isin(labels, names := names[counts >= LEAST_EACH])
    if len(names) < 2 or len(np.unique(groups[kept])) < FOLDS:
        return []
    truth, forest = np.array(labels)[kept], RandomForestClassifier(100, random_state=0)
    found = cross_val_predict(
        forest, np.array(colours)[kept], truth, groups=groups[kept], cv=StratifiedGroupKFold(FOLDS)
    )
    right, chance = balanced_accuracy_score(truth, found), 1 / len(names)
    if right < chance + 0.1 + 2 * (chance * (1 - chance) / len(truth)) ** 0.5:
        return []
    return [
        f"The colours in the photos' four corners alone give the class of {right:.0%} of them, "
        f"where guessing gives {chance:.0%}. So the backgrounds differ between classes, and a "
        "model may do worse on others."
    ]
