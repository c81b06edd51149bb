"""Where a class's concepts were seen: on which parts, and near which faces of the mesh."""

import numpy as np

from cave.arrays import Floats, Ints
from cave.engine import Reading
from cave_training.data.dataset import Object
from cave_training.geometry.anatomy import Anatomy

LEAST_SHARE = 0.01  # Nobody reads the map of a concept with a smaller share of the logit.


class Sightings:
    """Tallies of where concepts were seen, one row per concept. A photo adds at most 1 to a row."""

    def __init__(self, anatomy: Anatomy, count: int) -> None:
        self.anatomy = anatomy
        self.votes, self.on, self.judged = np.zeros((3, count, len(anatomy.names)))
        # These count the nearest face of each part, and the nearest face of the whole mesh.
        self.on_parts, self.anywhere = np.zeros((2, count, len(anatomy.mesh.faces)))

    def add_cells(self, item: Object, reading: Reading, label: int) -> None:
        """Count where the concepts' cells lie. This is cheap, since nothing is traced."""
        match, some = reading.match, np.s_[::2, ::2]
        won = match.won_by(label)[some]
        concepts, paid = match.concepts[some][won], match.payments[some][won]
        weights = paid / np.maximum(np.bincount(concepts, paid)[concepts], 1e-30)
        self._add(item, reading, concepts, reading.grid.centres[some][won], weights)

    def add_peaks(
        self, item: Object, reading: Reading, label: int, maps: dict[int, Floats]
    ) -> None:
        """Count where each of the concepts' `maps` peaks, since that is where a reader looks."""
        (x0, y0, x1, y1), paid = reading.frame.placed, reading.match.contributions[label]
        read = [index for index in maps if paid[index] >= LEAST_SHARE * paid.sum()]
        peaks = [divmod(maps[index][y0:y1, x0:x1].argmax(), x1 - x0)[::-1] for index in read]
        points = reading.frame.to_photo(np.reshape(peaks, (-1, 2)) + np.array([x0, y0]) + 0.5)
        self._add(item, reading, np.array(read, int), points, np.ones(len(read)))

    def reorder(self, order: Ints) -> None:
        for values in self.votes, self.on, self.judged, self.on_parts, self.anywhere:
            values[:] = values[order]

    def _add(
        self, item: Object, reading: Reading, concepts: Ints, points: Floats, weights: Floats
    ) -> None:
        if not len(concepts):
            return
        step = reading.grid.stride / reading.frame.scale.mean()
        labels, sureness = self.anatomy.label(item, points, step)
        known = labels >= 0
        np.add.at(self.votes, (concepts[known], labels[known]), (weights * (sureness > 0))[known])
        on, judged, faces = self.anatomy.locate(item, points)
        np.add.at(self.on, concepts, on * weights[:, None])
        np.add.at(self.judged, concepts, judged * weights[:, None])
        for totals, nearest in (self.on_parts, faces[:, :-1]), (self.anywhere, faces[:, -1:]):
            rows, columns = np.nonzero(nearest >= 0)
            np.add.at(totals, (concepts[rows], nearest[rows, columns]), weights[rows])
