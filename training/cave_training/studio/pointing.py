"""Turn a click on one photo into a vector that finds the same content in the others."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from cave.arrays import Floats, unit
from cave.close_ups.engine import CloseUpEngine, CloseUpReading
from cave.close_ups.finder import WHOLE
from cave.errors import OptionError
from cave.head.match import widened
from cave.photos.decoding import Photo
from cave_training.data.dataset import evenly
from cave_training.edits.log import Place
from cave_training.learners.evidence.fitting import SURVEYED, sightings
from cave_training.learners.evidence.parts import Sighting
from cave_training.studio.shelf import Shelf

ALIKE = 0.55  # A token whose cosine to the clicked one is above this shows the same content.
REACHED = 0.5  # A patch is avoided from this share of the clicked one's likeness.
FOUND_IN = 0.3  # In this share of each class's photos, the best token is taken to show the part.


class Spot(NamedTuple):
    """What the finder sees at a place."""

    token: Floats
    usual: Floats  # the direction of the mean token in the rest of the outline
    gaps: Floats  # to each part's middle, as a share of its window; infinite for any other slot
    on_object: bool
    on_marking: bool
    label: str  # of its photo


class Pointer:
    def __init__(self, shelf: Shelf, engine: CloseUpEngine) -> None:
        self.shelf, self.engine, self._spots = shelf, engine, dict[Place, Spot]()

    def read(self, number: int) -> CloseUpReading:
        item = self.shelf.objects[number]
        return self.engine.read(Photo(item.photo.path), item.box, False, self.shelf.reader)

    def spot(self, place: Place) -> Spot:
        if place not in self._spots:
            self._spots[place] = self._looked_at(place)
        return self._spots[place]

    @cached_property
    def seen(self) -> list[Sighting]:
        shelf, finder = self.shelf, self.engine.head.finder
        some = evenly([item for item in shelf.objects[: shelf.trained] if item.label], SURVEYED)
        found = sightings(shelf.reader, finder, some, "Looking in the other photos")
        return [each for each in found if len(each.tokens)]

    def likeness_at(self, place: Place) -> Floats:
        """Return a vector with which the tokens that resemble the one at a place score over 1."""
        spot = self.spot(place)
        tokens = unit(np.vstack([spot.token, *(each.tokens for each in self.seen)]))
        # Every token on an object tells of that object too, which must stay in view.
        apart = tokens - np.outer(tokens @ spot.usual, spot.usual)
        vector = unit(apart[0] + unit(apart[unit(apart) @ unit(apart[0]) > ALIKE].sum(axis=0)))
        return np.asarray(vector / (REACHED * tokens[0] @ vector))

    def part_at(self, place: Place) -> Floats:
        """Return a vector for the part at a place that, like a trained part, suits every class."""
        if not (spot := self.spot(place)).on_object:
            raise OptionError("the model does not look there in this photo: click on the object")
        shapes, found = self.engine.head.finder.shapes, []
        start = shapes(spot.token)
        for name in sorted({each.item.label for each in self.seen}):
            own = (shapes(each.tokens) for each in self.seen if each.item.label == name)
            best = np.array([tokens[(tokens @ start).argmax()] for tokens in own])
            found.append(best[np.argsort(-best @ start)[: 1 + int(FOUND_IN * len(best))]])
        return unit(start + 2 * unit(np.vstack([start, *found]).mean(axis=0)))

    def _looked_at(self, place: Place) -> Spot:
        reading = self.read(number := self.shelf.number_of(place.photo))
        region, grid, shown = reading.frame.region, reading.grid, reading.match.shown
        if not region.holds(
            at := np.array([place.x, place.y]).clip(max=np.subtract(region[2:], 1))
        ):
            raise OptionError("the model does not see that place: click on the object")
        distances = np.linalg.norm(grid.centres - at, axis=2)
        distances[~reading.features.any(axis=0)] = np.inf
        cell, marking = distances == distances.min(), self.engine.head.finder.marking
        low, high = reading.frame.to_photo(reading.found.windows.reshape(-1, 2, 2)).swapaxes(0, 1)
        gaps = np.linalg.norm((at - (low + high) / 2) / (high - low), axis=1)
        is_part = self.engine.head.finder.weights["parts"].any(axis=1) & shown.any(axis=(1, 2))
        return Spot(
            reading.features[:, cell][:, 0],
            unit(reading.features[:, shown[WHOLE] & ~widened(cell, 1)].sum(axis=1)),
            np.where(is_part, gaps, np.inf),
            on_object=bool(shown[:, widened(cell, 1)].any()),
            on_marking=marking is not None and bool(shown[marking][cell].any()),
            label=self.shelf.objects[number].label,
        )
