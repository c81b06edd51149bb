"""Turn a click on one photo into a vector that finds the same content in the others."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from cave.arrays import Floats, unit
from cave.close_ups.engine import cells_of
from cave.close_ups.finder import Finder
from cave.close_ups.windows import shrunk
from cave.errors import OptionError
from cave.head.match import widened
from cave_training.data.dataset import Object, evenly
from cave_training.edits.log import Place
from cave_training.edits.shelf import Shelf
from cave_training.learners.evidence.fitting import SURVEYED, sightings
from cave_training.learners.evidence.memory import Memory, identity
from cave_training.learners.evidence.parts import Sighting
from cave_training.learners.evidence.reader import Reader

ALIKE = 0.55  # A token whose cosine to the clicked one is above this shows the same content.
REACHED = 0.5  # A patch is mended from this share of the clicked one's likeness.
FOUND_IN = 0.3  # In this share of each class's photos, the best token is taken to show the part.
SHOWN = 0.15  # of a cell, for it to be on the outline


class Spot(NamedTuple):
    """What the finder sees at a place."""

    token: Floats
    usual: Floats  # the direction of the mean token in the rest of the outline
    gaps: Floats  # to each part's middle, as a share of its window; infinite for any other slot
    inside: bool  # whether that very pixel is read
    on_object: bool  # whether it is near such a pixel
    on_marking: bool


class Pointer:
    def __init__(self, shelf: Shelf, reader: Reader, memory: Memory) -> None:
        self.shelf, self.reader = shelf, reader
        # It goes by the labels of training, so that a click means the same after any other edit.
        pairs = zip(memory.entries, memory.labels, strict=False)
        self._trained = [(entry.key, str(n)) for entry, n in pairs if n < len(memory.classes)]
        self._spots = LRUCache[tuple[str, Place], Spot](1000)
        self._seen = LRUCache[str, list[Sighting]](2)

    def spot(self, finder: Finder, place: Place) -> Spot:
        if (key := (identity(finder), place)) not in self._spots:
            self._spots[key] = self._looked_at(finder, *self.shelf.located(place))
        return self._spots[key]

    def seen(self, finder: Finder) -> list[Sighting]:
        """Return the outlined tokens of some training photos."""
        mended = {k: own for k, own in finder.weights.items() if k in ("avoided", "included")}
        if (key := identity(Finder(mended))) not in self._seen:
            pairs = ((self.shelf.find(photo), label) for photo, label in self._trained)
            some = evenly([replace(o, label=label) for o, label in pairs if o], SURVEYED)
            found = sightings(self.reader, finder, some, "Looking in the other photos")
            self._seen[key] = [each for each in found if len(each.tokens)]
        return self._seen[key]

    def likeness_at(self, finder: Finder, place: Place, apart_from: Floats) -> Floats:
        """Return a vector with which the tokens that resemble the one at a place score over 1.

        Every token tells of its surroundings too, so their direction is taken out.
        """
        token = self.spot(finder, place).token
        tokens = unit(np.vstack([token, *(each.tokens for each in self.seen(finder))]))
        apart = tokens - np.outer(tokens @ apart_from, apart_from)
        vector = unit(apart[0] + unit(apart[unit(apart) @ unit(apart[0]) > ALIKE].sum(axis=0)))
        return np.asarray(vector / (REACHED * tokens[0] @ vector))

    def part_at(self, finder: Finder, place: Place) -> Floats:
        """Return a vector for the part at a place that, like a trained part, suits every class."""
        if not (spot := self.spot(finder, place)).on_object:
            raise OptionError("the model does not look there in this photo: click on the object")
        start, seen, found = finder.shapes(spot.token), self.seen(finder), []
        for name in sorted({each.item.label for each in seen}):
            own = (finder.shapes(each.tokens) for each in seen if each.item.label == name)
            best = np.array([tokens[(tokens @ start).argmax()] for tokens in own])
            found.append(best[np.argsort(-best @ start)[: 1 + int(FOUND_IN * len(best))]])
        return unit(start + 2 * unit(np.vstack([start, *found]).mean(axis=0)))

    def _looked_at(self, finder: Finder, item: Object, at: Floats) -> Spot:
        frame, _, found = self.reader.find(finder, item)
        if not item.box.holds(np.where(at == item.box[2:], at - 1, at)):
            raise OptionError("the model does not see that place: click on the object")
        patch, nothing = self.reader.sizes.patch, 0 * found.outline
        marking = nothing if found.marking is None else found.marking
        shown, marked = (shrunk(mask, patch) > SHOWN for mask in (found.outline, marking))
        tokens, spot = cells_of(found.looks, shown.shape, patch), frame.to_canvas(at)
        centres = (np.indices(shown.shape)[::-1].transpose(1, 2, 0) + 0.5) * patch
        distances = np.where(tokens.any(axis=0), np.linalg.norm(centres - spot, axis=2), np.inf)
        near = widened(cell := distances == distances.min(), 1)
        low, high = np.hsplit(found.windows, 2)
        gaps = np.linalg.norm((spot - (low + high) / 2) / (high - low), axis=1)
        x, y = spot.astype(int).clip(0, np.subtract(nothing.shape[::-1], 1))
        return Spot(
            tokens[:, cell][:, 0],
            unit(tokens[:, shown & ~near].sum(axis=1)),
            np.where(finder.weights["parts"].any(axis=1) & (found.strengths >= 1), gaps, np.inf),
            inside=bool(found.outline[y, x] + marking[y, x] > 0.5),
            on_object=bool((shown | marked)[near].any()),
            on_marking=bool(marked[cell].any()),
        )
