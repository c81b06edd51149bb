"""Find several objects in one photo: the cells propose boxes, and each is read again close up."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cave.arrays import Bools, Floats
from cave.engine import Engine, Reading
from cave.head.boxes import Boxes
from cave.head.match import region_around
from cave.photos.box import MIN_SIDE, Box
from cave.photos.decoding import Photo

MOST_REGIONS = 8  # each costs up to three forward passes
LEAST_SHARE = 0.01  # A region needs this share of the counted cells.
GROWTH = 1.08  # a volume is round, so its cells stop short of a box's sides
LEAST_CELLS = 2  # A box needs this many cells to back it.
SAME = 0.8  # Two boxes of a class are on one object if they share this much of the smaller.
TWINS = 0.6  # an IoU at which two boxes of a class are on one object
KNOWN = 0.9  # An object with this share of its score in an earlier one's box is that one.
AGREED, SPENT = 0.6, 0.4  # overlaps at which a cell's box backs another, and is used up by it
WIDER = 1.2  # a proposed box is read close up with this much around it


class Proposal(NamedTuple):
    box: Box
    cells: int  # how many cells back it
    backing: float  # their leads, for each cell of the box


def find_objects(engine: Engine, photo: Photo, whole: Reading) -> list[Reading]:
    """Return a reading of each recognised object in its own box, the largest first."""
    found: list[Reading] = []
    for box in (_by_votes if engine.head.boxes else _by_regions)(engine, photo, whole):
        reading = engine.read(photo, box, traceable=False)
        if engine.head.calibration.recognises(np.array(reading.match.recognition)) and not any(
            _label(other) == _label(reading) and _same(other.frame.box, reading) for other in found
        ):
            found.append(reading)
    return found


def _by_votes(engine: Engine, photo: Photo, whole: Reading) -> Iterator[Box]:
    boxes, within = engine.head.boxes, whole.frame.box
    assert boxes
    rough = [
        (proposal, label)
        for label in np.flatnonzero(whole.match.logits).tolist()
        for proposal in proposals(boxes, whole, label, within)
        if proposal.cells >= LEAST_CELLS
    ]
    for proposal, label in sorted(rough, key=lambda pair: -pair[0].cells)[:MOST_REGIONS]:
        close = engine.read(photo, _grown(proposal.box, WIDER, within), traceable=False)
        again = proposals(boxes, close, label, within)
        best = max(again, key=lambda p: p.box.overlap(proposal.box) * p.backing, default=None)
        if not best or _label(close := engine.read(photo, best.box, traceable=False)) != label:
            continue
        last = next(proposals(boxes, close, label, within), best).box
        both = best.box, last if last.overlap(best.box) > SPENT else best.box
        yield Box(*(np.sum(both, axis=0) // 2).tolist())


def proposals(boxes: Boxes, reading: Reading, label: int, within: Box) -> Iterator[Proposal]:
    """Yield the boxes on which most of a class's cells agree, each from the cells still left."""
    cells, canvas = reading.match.won_by(label), reading.image.shape[:0:-1]
    corners = boxes.corners(reading.features)[cells].reshape(-1, 2, 2) * canvas
    corners = reading.frame.to_photo(corners).clip(within[:2], within[2:]).reshape(-1, 4)
    overlaps, left = _overlaps(corners), reading.match.nearest.leads[cells].astype(np.float32)
    for _ in range(MOST_REGIONS):
        if not left.any():
            return
        best = ((overlaps > AGREED) @ left * (left > 0)).argmax()
        weights = left * (overlaps[best] > AGREED)
        box = Box(*(weights @ corners / max(weights.sum(), 1e-9)).round().astype(int).tolist())
        if min(box.size) >= MIN_SIDE:
            backing = weights.sum() / reading.grid.cells_in(box).sum()
            yield Proposal(box, int(np.count_nonzero(weights)), float(backing))
        left[overlaps[best] > SPENT] = left[best] = 0


def _overlaps(corners: Floats) -> Floats:
    """Return the (n, n) intersections over unions of n boxes."""
    x0, y0, x1, y1 = corners.astype(np.float32).T
    across, down = (
        (np.minimum.outer(high, high) - np.maximum.outer(low, low)).clip(min=0)
        for low, high in ((x0, x1), (y0, y1))
    )
    shared = across * down
    return shared / (np.add.outer(shared.diagonal(), shared.diagonal()) - shared + 1e-9)


def _by_regions(engine: Engine, photo: Photo, whole: Reading) -> Iterator[Box]:
    """Yield the boxes of the regions that one class wins, for a model that learnt no boxes."""
    regions = [
        region
        for cells in whole.match.object_cells().values()
        for region in _regions(cells)
        if region.sum() >= LEAST_SHARE * whole.grid.counted.sum()
    ]
    for region in sorted(regions, key=np.sum, reverse=True)[:MOST_REGIONS]:
        rough = _grown(whole.grid.bounds(region), GROWTH, whole.frame.box)
        if min(rough.size) < MIN_SIDE:
            continue
        # Close up, the object fills more cells, and its outline is finer.
        close = engine.read(photo, rough, traceable=False)
        seen = engine.closer(close)
        cells = seen.object_cells().get(_label(close), np.zeros_like(seen.counted))
        outline = max(_regions(cells), key=np.sum, default=None)
        if outline is not None:
            box = _grown(close.grid.bounds(outline), GROWTH, whole.frame.box)
            if min(box.size) >= MIN_SIDE:
                yield box


def _label(reading: Reading) -> int:
    return int(reading.match.logits.argmax())


def _grown(box: Box, factor: float, within: Box) -> Box:
    corners = np.array(box.centre) + np.outer((-0.5, 0.5), box.size) * factor
    return Box(*corners.round().astype(int).ravel().tolist()).shared_with(within)


def _same(a: Box, reading: Reading) -> bool:
    """Say whether the reading holds nothing new beside box `a`, even if they overlap little."""
    b, paid = reading.frame.box, reading.match.paid_to(_label(reading))
    known = paid[reading.grid.under([a])].sum() > KNOWN * paid.sum()
    return known or a.overlap(b) > TWINS or a.shared_with(b).area > SAME * min(a.area, b.area)


def _regions(cells: Bools) -> Iterator[Bools]:
    """Yield each set of marked cells that touch by their sides. Serving has no SciPy for it."""
    left = cells.copy()
    while left.any():
        yield (region := region_around(left, int(left.argmax())))
        left &= ~region
