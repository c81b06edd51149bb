"""Each concept's best example patches, from the photos that the model was trained on."""

import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw

from cave.arrays import Floats, unit
from cave.bundle.atlas import EXAMPLE_SIDE
from cave.close_ups.engine import CloseUpReading
from cave.close_ups.looks import picture_of
from cave.engine import Reading
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave_training.data.dataset import Object, PhotoFile

REACH = 0.2  # of the object's long side, on each side of the concept's best cell
RING = 13  # px, the radius of the mark on that cell


@dataclass
class Examples:
    """One concept's best place in each photo."""

    places: dict[PhotoFile, tuple[float, Box, tuple[float, float]]] = field(default_factory=dict)
    features: dict[PhotoFile, Floats] = field(default_factory=dict)  # at those places
    close_ups: dict[PhotoFile, io.BytesIO] = field(default_factory=dict)  # as JPEG, if it has any

    @property
    def usual(self) -> float | None:
        return float(np.mean([place[0] for place in self.places.values()])) if self.places else None

    def vectors(self, most: int) -> list[Floats]:
        """Return the features of the best examples, in the order of the strip."""
        return [self.features[photo] for photo in self.best(most)]

    def offer(self, item: Object, reading: Reading, label: int, concept: int) -> None:
        cells = reading.match.cells(label, concept)
        if not cells.any():
            return
        best = reading.match.best_cell(label, concept)
        centre = reading.grid.centres.reshape(-1, 2)[best]
        side = max(1, min(round(2 * REACH * max(item.box.size)), *item.photo.size))
        x, y = (centre - side / 2).clip(0, np.subtract(item.photo.size, side)).astype(int).tolist()
        u, v = ((centre - (x, y)) / side * EXAMPLE_SIDE).tolist()
        place = reading.match.likeness(label, concept), Box(x, y, x + side, y + side), (u, v)
        if place >= self.places.get(item.photo, place):
            cell = reading.features.reshape(len(reading.features), -1)[:, best]
            self.places[item.photo], self.features[item.photo] = place, unit(cell)

    def offer_close_up(self, item: Object, reading: CloseUpReading, label: int, slot: int) -> None:
        """Offer the close-up itself, which is all that the concept scored."""
        before = self.places.get(item.photo)
        self.offer(item, reading, label, slot)
        if self.places.get(item.photo) is not before:
            self.features[item.photo] = reading.feature(label, slot)
            self.close_ups[item.photo] = encoded = io.BytesIO()
            picture_of(reading, slot).save(encoded, "JPEG", quality=95)

    def spot(self, photo: PhotoFile) -> list[float]:
        """Return the concept's best place in a photo, in that photo's pixels."""
        _, box, spot = self.places[photo]
        return list((box[:2] + np.multiply(spot, box.width / EXAMPLE_SIDE)).tolist())

    def strip(self, most: int) -> tuple[int, bytes]:
        """Return the number of examples, and a JPEG of them side by side, the best first."""
        if not (best := self.best(most)):
            return 0, b""
        patches = [self.close_ups.get(photo) for photo in best]
        pictures = [
            Image.open(own) if own else self.ringed(photo)
            for own, photo in zip(patches, best, strict=True)
        ]
        strip, encoded = Image.fromarray(np.hstack(list(map(np.asarray, pictures)))), io.BytesIO()
        strip.save(encoded, "JPEG", quality=85)
        return len(best), encoded.getvalue()

    def ringed(self, photo: PhotoFile) -> Image.Image:
        _, box, spot = self.places[photo]
        patch = Photo(photo.path).crop(box, (EXAMPLE_SIDE, EXAMPLE_SIDE))
        # Near the photo's edge the cell is far from the patch's centre.
        ImageDraw.Draw(patch).circle(spot, RING, outline="black", width=4)
        ImageDraw.Draw(patch).circle(spot, RING - 1, outline="white", width=2)
        return patch

    def best(self, most: int) -> list[PhotoFile]:
        return sorted(self.places, key=lambda photo: self.places[photo], reverse=True)[:most]
