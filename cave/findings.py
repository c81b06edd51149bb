"""The places that made a photo other than normal."""

import numpy as np

from cave.answers import Finding
from cave.engine import Reading
from cave.head.inspection import InspectionMatch, deciding, probability
from cave.head.matching import Head
from cave.objects import region_around

MOST = 10
EDGE = 0.4  # of a finding's highest log-odds: its cells have at least this much
FAINTEST = 0.3  # of the first one's, for any other


def findings_of(head: Head, reading: Reading) -> tuple[Finding, ...] | None:
    """The most doubtful first. None, if the model has no normal class."""
    match = reading.match
    if not isinstance(match, InspectionMatch):
        return None
    found: list[Finding] = []
    left, highest = match.doubts.copy(), match.doubts.max()
    cell = reading.grid.stride**2 / reading.frame.scale.prod()
    while match.logits.any() and match.logits.argmax() != head.normal and len(found) < MOST:
        start = int(left.argmax())
        if (peak := left.flat[start]) < max(FAINTEST * highest, 1e-9):
            break
        cells = region_around(match.doubts >= EDGE * peak, start)
        # A second peak on the slope of an earlier finding is part of that.
        apart, left[cells] = np.isfinite(left[cells]).all(), -np.inf
        odds = deciding(match.doubts[cells])
        if apart and (not found or cells.sum() > 2):
            weights = np.exp(match.doubts[cells] - peak)
            kinds = weights @ match.scores[cells] * (np.arange(len(head.classes)) != head.normal)
            novel = bool(np.average(match.novel[cells], weights=weights) > 0.5)
            box = reading.grid.bounds(cells)
            area = min(round(cells.sum() * cell), box.area)
            found.append(Finding(head.classes[kinds.argmax()], box, area, probability(odds), novel))
    return tuple(found)
