"""The atlas of a gated head, from one pass over some training objects.

Its parts have their names already. With no 3D to paint, a part's cells say where it lies.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from cave.arrays import Floats
from cave.bundle.atlas import ClassAtlas, ConceptFacts, MeasuredOn
from cave.engine import Engine, Reading, Recall
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN
from cave.geometry.camera import BoxCamera
from cave.geometry.raster import Rasteriser
from cave.graph.threads import one_blas_thread
from cave.photos.decoding import Photo
from cave.progress import track
from cave_training.data.dataset import TRAIN, Dataset, Object, evenly
from cave_training.geometry.meshes import FLAT, flat_mesh
from cave_training.learners.evidence.parts import is_numbered
from cave_training.packaging.atlas.colours import colour_names
from cave_training.packaging.atlas.examples import Examples
from cave_training.packaging.atlas.painting import PaintedAtlas
from cave_training.packaging.atlas.survey import IMPORTANCE_QUANTILE, LEAST_OBJECTS, MOST_TRACED

IN_ALL = 200  # objects; with many classes, each gets fewer
SIDE = 16  # of the flat mesh, in squares
LEAST_PHOTOS, AGREEING = 4, 0.75  # that show a part; and the share that must show one colour
MOSTLY = 0.6  # of a part's score in one photo comes from cells of that photo's colour for it
RARE = 0.25  # of the other classes may show that colour there too


@dataclass
class _Seen:
    """One concept's, with an entry for each photo in which it is paid."""

    examples: Examples = field(default_factory=Examples)
    colours: list[str | None] = field(default_factory=list)
    places: list[Floats] = field(default_factory=list)  # its share on each face

    def commonest(self) -> tuple[str | None, float]:
        found = Counter(filter(None, self.colours)).most_common(1) or [("", 0)]
        return found[0][0] or None, found[0][1] / max(len(self.colours), LEAST_PHOTOS)


@one_blas_thread
def parts_atlas(
    engine: Engine, dataset: Dataset, recall: Recall | None = None
) -> tuple[PaintedAtlas, list[list[Examples]]]:
    """Of the data's classes. The head's names are its parts'."""
    head, mesh = engine.head, flat_mesh(SIDE)
    most = min(MOST_TRACED, max(LEAST_OBJECTS, IN_ALL // len(dataset.classes)))
    if head.normal is not None:  # a photo may take many passes
        most = LEAST_OBJECTS
    labels, rasteriser = list(map(head.classes.index, dataset.classes)), Rasteriser(mesh)
    seen = {label: [_Seen() for _ in head.rows[label]] for label in labels}
    paid: dict[int, list[Floats]] = {label: [] for label in labels}
    for label in track(labels, "Finding examples"):
        for item in evenly(dataset.objects_in(TRAIN, head.classes[label]), most):
            reading = engine.read(Photo(item.scene.path), item.box, traceable=False, recall=recall)
            paid[label].append(reading.match.contributions[label])
            _note(seen[label], item, reading, label, rasteriser)

    by_part: dict[str, dict[int, _Seen]] = {}
    for label in labels:
        for part, own in zip(head.names[label], seen[label], strict=True):
            by_part.setdefault(part, {})[label] = own
    pages = []
    for label in labels:
        facts, photos = [], len(paid[label])
        importance = np.quantile(
            paid[label] or [np.zeros(len(seen[label]))], IMPORTANCE_QUANTILE, axis=0
        )
        for index, (part, own) in enumerate(zip(head.names[label], seen[label], strict=True)):
            colour = _telling_colour(label, by_part[part]) if head.normal is None else None
            coloured = f"{part} ({colour})" if is_numbered(part) else f"{colour} {part}"
            facts.append(
                ConceptFacts(
                    name=coloured if colour else part,
                    part=part,
                    named_by="appearance" if is_numbered(part) else "labels",
                    off=not head.concepts(label)[index].any(),
                    importance=importance[index],
                    presence=len(own.places) / max(photos, 1),
                    consistency=None,
                    strict_consistency=None,
                    on_mesh=None,
                )
            )
        empty = [np.zeros(len(mesh.faces))]
        relevance = np.array([np.mean(own.places or empty, axis=0) for own in seen[label]])
        measured_on = MeasuredOn(mesh=FLAT, split=TRAIN, photos=photos)
        pages.append(ClassAtlas(head.classes[label], mesh, relevance, facts, measured_on))
    return PaintedAtlas(pages, [], []), [[own.examples for own in seen[n]] for n in labels]


def _note(
    concepts: list[_Seen], item: Object, reading: Reading, label: int, rasteriser: Rasteriser
) -> None:
    match, (height, width), stride = reading.match, reading.grid.counted.shape, reading.grid.stride
    pixels = reading.image.reshape(3, height, stride, width, stride).mean(axis=(2, 4))
    colours = pixels.transpose(1, 2, 0) * IMAGENET_DEVIATION + IMAGENET_MEAN
    faces = rasteriser.pixel_to_face(BoxCamera.over(item.box), reading.grid.centres)
    for index in match.strongest(label):
        own, cells = concepts[index], match.cells(label, index)
        shares = match.paid_to(label)[cells] / match.contributions[label][index]
        own.examples.offer(item, reading, label, index)
        words = Counter[str | None]()
        for name, share in zip(colour_names(colours[cells]), shares, strict=True):
            words[name] += share
        word, most = words.most_common(1)[0]
        own.colours.append(word if most >= MOSTLY else None)
        on = faces[cells] >= 0  # each square is two faces
        own.places.append(np.bincount(faces[cells][on] // 2, shares[on], SIDE**2).repeat(2) / 2)


def _telling_colour(label: int, classes: dict[int, _Seen]) -> str | None:
    """The part's colour in this class, if its photos agree, and few other classes' have it."""
    colour, share = classes[label].commonest()
    others = [own.commonest()[0] for n, own in classes.items() if n != label and own.colours]
    rare = others and others.count(colour) <= RARE * len(others)
    return colour if share >= AGREEING and rare else None
