"""One pass over a class's training objects, which gathers all that the atlas says of a concept."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from cave.arrays import Floats, Ints
from cave.close_ups.engine import CloseUpReading
from cave.close_ups.looks import colours_of
from cave.colours import main_colours, shares_of
from cave.engine import Engine, Reading, Recall
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN
from cave_training.data.dataset import Object
from cave_training.features.views import read_object
from cave_training.geometry.meshes import FLAT_SIDE
from cave_training.packaging.atlas.examples import Examples
from cave_training.packaging.atlas.sightings import Sightings

IMPORTANCE_QUANTILE = 0.9  # C.3 takes this quantile of a concept's contributions.
LEAST_PHOTOS = 4  # Fewer photos of a concept than this cannot establish its colour.


@dataclass
class ConceptSurvey:
    """What was seen of one concept. Its last two lists skip photos in which it is not paid."""

    examples: Examples = field(default_factory=Examples)
    contributions: list[float] = field(default_factory=list)
    colours: list[list[str]] = field(default_factory=list)
    places: list[Floats] = field(default_factory=list)  # its share on each face of the flat mesh

    @property
    def importance(self) -> float:
        return float(np.quantile(self.contributions or [0], IMPORTANCE_QUANTILE))

    def commonest_colour(self) -> tuple[str | None, float]:
        """Return the colour that most often is its only one, and the share of such photos."""
        alone = Counter(words[0] for words in self.colours if len(words) == 1)
        ((name, count),) = alone.most_common(1) or [("", 0)]
        return name or None, count / max(len(self.colours), LEAST_PHOTOS)

    def colour_shares(self) -> dict[str, float]:
        counts = Counter(word for words in self.colours for word in words).most_common()
        return {w: round(count / max(len(self.colours), LEAST_PHOTOS), 2) for w, count in counts}


def survey(
    engine: Engine,
    label: int,
    objects: Iterable[Object],
    sightings: Sightings | None,
    recall: Recall | None,
) -> list[ConceptSurvey]:
    """Survey each of a class's concepts, and add the places of their cells to any `sightings`."""
    concepts = [ConceptSurvey() for _ in engine.head.rows[label]]
    for item in objects:
        reading = read_object(engine, item, recall=recall)
        match, colours = reading.match, _cell_colours(reading)
        looks = colours_of(reading) if isinstance(reading, CloseUpReading) else []
        if sightings:
            sightings.add_cells(item, reading, label)
        for concept, contribution in zip(concepts, match.contributions[label], strict=True):
            concept.contributions.append(contribution)
        for index in match.strongest(label):
            cells, concept = match.cells(label, index), concepts[index]
            shares = match.paid_for(label, index) / match.contributions[label][index]
            if isinstance(reading, CloseUpReading):
                concept.examples.offer_close_up(item, reading, label, index)
                concept.colours.append(main_colours(looks[index]))
            else:
                concept.examples.offer(item, reading, label, index)
                concept.colours.append(main_colours(shares_of(colours[cells], shares[cells])))
            concept.places.append(on_flat_mesh(shares[np.ix_(*_box_cells(reading, item))]))
    return concepts


def on_flat_mesh(values: Floats) -> Floats:
    """Spread a map of an object's box over the flat mesh's faces, keeping its sum."""
    picture = Image.fromarray(values.astype(np.float32))
    squares = np.asarray(picture.resize((FLAT_SIDE, FLAT_SIDE), Image.Resampling.BOX))
    faces = squares[::-1].T.ravel().repeat(2)  # Squares run up each column, with two faces each.
    return faces * values.sum() / max(faces.sum(), 1e-30)


def _box_cells(reading: Reading, item: Object) -> tuple[Ints, Ints]:
    inside = reading.grid.cells_in(item.box)
    return np.flatnonzero(inside.any(axis=1)), np.flatnonzero(inside.any(axis=0))


def _cell_colours(reading: Reading) -> Floats:
    """Return each cell's mean RGB (h, w, 3), from 0 to 1."""
    (height, width), stride = reading.grid.counted.shape, reading.grid.stride
    pixels = reading.image.reshape(3, height, stride, width, stride).mean(axis=(2, 4))
    return pixels.transpose(1, 2, 0) * IMAGENET_DEVIATION + IMAGENET_MEAN
