"""Turn a click on one photo into a vector that finds the same content in the others."""

import contextlib
from collections.abc import Sequence

import numpy as np

from cave.arrays import Floats, unit
from cave.engine import Engine, Reading
from cave.errors import OptionError
from cave.head.gated import GatedMatch
from cave.head.match import widened
from cave_training.edits.log import Place
from cave_training.errors import DataError
from cave_training.features.views import read_object
from cave_training.studio.shelf import Shelf

MOST_SEARCHED = 1500  # photos
ALIKE = 0.75  # A segment whose cosine to the clicked cell is above this shows the same content.
FOUND_IN = 0.3  # In this share of each class's photos, the best segment is taken to show the part.


class Pointer:
    def __init__(self, shelf: Shelf, engine: Engine) -> None:
        self.shelf, self.engine, self._shape = shelf, engine, shelf.decoder.channels.shape

    def read(self, number: int) -> Reading:
        item = self.shelf.objects[number]
        return read_object(self.engine, item, recall=self.shelf.recall)

    def cells_at(self, places: Sequence[Place]) -> Floats:
        """Return the feature of the cell at each place, skipping those whose photos are gone."""
        found = []
        for place in places:
            with contextlib.suppress(DataError):
                found.append(self._cell(place))
        return self._widened(np.reshape(found, (-1, self._shape.stop - self._shape.start)))

    def likeness_at(self, place: Place) -> Floats:
        """Return the mean look of what is at a place, over all the segments that resemble it."""
        cell, (cells, *_) = self._cell(place), self._searched()
        alike = cells[cells @ cell > ALIKE]
        return self._widened(unit(cell + alike.sum(axis=0)))

    def part_at(self, place: Place) -> Floats:
        """Return a vector for the part at a place that, like a trained part, suits every class."""
        reading = self.read(self.shelf.number_of(place.photo))
        near = np.linalg.norm(reading.grid.centres - (place.x, place.y), axis=2)
        near = widened(near == near.min(), 2)
        if not (isinstance(reading.match, GatedMatch) and reading.match.gate[near].any()):
            raise OptionError("the model does not look there in this photo: pick a painted place")
        cells, masses, labels = self._searched()
        names = np.unique(labels)
        means = {
            c: np.tensordot(masses[labels == c], cells[labels == c], 2) / (labels == c).sum()
            for c in names
        }
        own = self.shelf.objects[self.shelf.number_of(place.photo)].label
        start = unit(self._cell(place) - means.get(own, 0) * (len(names) > 1))
        found = []
        for name in names:
            centred = unit(cells[labels == name] - means[name] * (len(names) > 1))
            cosines = centred @ start
            best = centred[np.arange(len(centred)), cosines.argmax(axis=1)]
            found.append(best[np.argsort(-cosines.max(axis=1))[: 1 + int(FOUND_IN * len(best))]])
        return self._widened(unit(start + 2 * unit(np.concatenate(found).mean(axis=0))))

    def _cell(self, place: Place) -> Floats:
        reading = self.read(self.shelf.number_of(place.photo))
        if not reading.frame.region.holds(
            spot := np.array([place.x, place.y]).clip(max=np.subtract(reading.frame.region[2:], 1))
        ):
            raise OptionError("the model does not see that place: click on the object")
        nearest = np.linalg.norm(reading.grid.centres - spot, axis=2).argmin()
        return unit(reading.features.reshape(len(reading.features), -1)[self._shape, nearest])

    def _searched(self) -> tuple[Floats, Floats, np.ndarray]:
        shelf = self.shelf
        some = np.arange(0, shelf.trained, 1 + shelf.trained // MOST_SEARCHED)
        views = shelf.views.at(shelf.plain[some])
        labels = np.array([shelf.objects[n].label for n in some])
        return unit(views.cells[..., self._shape].float().numpy()), views.masses.numpy(), labels

    def _widened(self, vectors: Floats) -> Floats:
        wide = np.zeros((*vectors.shape[:-1], self.shelf.views.cells.shape[2]), np.float32)
        wide[..., self._shape] = vectors
        return wide
