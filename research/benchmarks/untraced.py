"""CAVE with its rivals' kind of heatmap: `evaluate --method benchmarks.untraced:Cells`."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from cave import Model
from cave.engine import Reading
from cave.photos.decoding import Photo
from cave.photos.framing import Frame
from cave_training.methods.protocol import Found


class Cells:
    """A concept's map is what its cells paid, enlarged, and not traced through the network."""

    def __init__(self, model: Model) -> None:
        self.engine, self.classes, self.framing = model.engine, model.classes, model.engine.framing

    def look(self, photo: Photo, frame: Frame) -> "_Look":
        return _Look(self.classes, self.engine.read(photo, frame, traceable=False))


@dataclass(frozen=True)
class _Look:
    classes: list[str]
    reading: Reading

    def concepts(self, name: str) -> dict[int, Found]:
        match, label, found = self.reading.match, self.classes.index(name), {}
        for index in np.flatnonzero(match.contributions[label]).tolist():
            paid = (match.paid_to(label) * match.cells(label, index)).astype(np.float32)
            values = Image.fromarray(paid).resize(self.reading.image.shape[:0:-1])
            found[index] = Found(np.asarray(values), float(paid.sum()))
        return found
