"""Learn what is normal, and how far from that a normal photo may lie. No defect shapes either."""

from collections.abc import Iterable

import numpy as np
from scipy.stats import median_abs_deviation, t

from cave.arrays import Floats, unit
from cave.head.inspection import EVEN_NOVELTY, deciding

CENTROIDS, CLUSTERED, ROUNDS = 512, 12_000, 4  # and the cells from which they come
RARE, CANDIDATES = 128, 1024  # cells that no centroid stands for, such as a harmless speck
OUTLYING = 3.0  # A photo this many deviations out would make the model blind to all milder ones.
USUAL_SPREAD, PRIOR = 0.08, 2  # of the median distance; it counts as this many photos
LEAST_SPREAD = 0.015  # A floor, or very alike normal photos would make all others anomalous.
ALONE = 1.06  # Another product is this much further from a photo than its own turned copies are.


def bank_of(cells: Floats, seed: int) -> Floats:
    """Return unit vectors that stand for the normal `cells`: centroids, and then rare cells."""
    some = np.random.default_rng(seed).permutation(cells)[:CLUSTERED]
    bank = some[: min(CENTROIDS, max(len(some) // 8, 1))]
    for _ in range(ROUNDS):
        sums = 1e-6 * bank
        np.add.at(sums, (some @ bank.T).argmax(axis=1), some)
        bank = unit(sums)
    nearness = (cells @ bank.T).max(axis=1)
    far = np.argsort(nearness)[:CANDIDATES]
    cells, nearness, rare = cells[far], nearness[far], []
    for _ in range(min(RARE, len(bank) // 4)):
        rare.append(cells[nearness.argmin()])
        nearness = np.maximum(nearness, cells @ rare[-1])
    return np.vstack([bank, *rare])


def novelty_of(nearness: Iterable[Floats], subjects: int, false_alarms: float) -> Floats:
    """Return the median and the unit by which this share of new normal photos gets even odds.

    `nearness` has a row of cells for each normal photo, to a bank that left the photo out.
    """
    distances = np.array([deciding(1 - own) for own in nearness])
    median = float(np.median(distances)) * (ALONE if subjects == 1 else 1)
    prior = USUAL_SPREAD * median
    reach = OUTLYING * max(median_abs_deviation(distances, scale="normal"), prior)
    typical = distances[np.abs(distances - np.median(distances)) <= reach]
    variance = (PRIOR * prior**2 + (subjects - 1) * typical.var()) / (PRIOR + subjects - 1)
    limit = t.ppf(1 - false_alarms, subjects + 2 * PRIOR) * max(variance**0.5, LEAST_SPREAD)
    return np.array([1 - median, limit / EVEN_NOVELTY], np.float32)
