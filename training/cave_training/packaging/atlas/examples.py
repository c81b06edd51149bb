"""Each concept's best example patches, from the photos that the model was trained on."""

import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw

from cave.arrays import Floats, unit
from cave.bundle.atlas import EXAMPLE_SIDE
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

    def spot(self, photo: PhotoFile) -> list[float]:
        """Return the concept's best place in a photo, in that photo's pixels."""
        _, box, spot = self.places[photo]
        return list((box[:2] + np.multiply(spot, box.width / EXAMPLE_SIDE)).tolist())

    def strip(self, most: int) -> tuple[int, bytes]:
        """Return the number of examples, and a JPEG of them side by side, the best first."""
        if not (best := self.best(most)):
            return 0, b""
        strip, encoded = Image.new("RGB", (EXAMPLE_SIDE * len(best), EXAMPLE_SIDE)), io.BytesIO()
        for rank, photo in enumerate(best):
            strip.paste(self.ringed(photo), (rank * EXAMPLE_SIDE, 0))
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
