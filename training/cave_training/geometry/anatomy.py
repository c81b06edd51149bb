"""A class's parts, and which of them a point of a photo shows.

Labels decide where there are any. Elsewhere the mesh's named parts do, seen through the camera.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from cave.arrays import Bools, Floats, Ints
from cave.geometry.mesh import Mesh
from cave.geometry.raster import Rasteriser
from cave_training.data.dataset import HELD_OUT, TRAIN, Dataset, Object, Part
from cave_training.data.marks import NONE
from cave_training.data.masks import part_mask
from cave_training.geometry.alignment import Alignment

UNKNOWN, REST = -1, -2  # a point's label: nothing is known; or it is on no part that is labelled
NOTHING = -3  # the label of a point that is not on the object
THOROUGH = 0.15  # A part on this share of the labelled objects counts as labelled wherever seen.
LARGE = 0.15  # of an object's box; a larger label that the mesh lacks, such as "body", is ignored
MESH_WEIGHT = 0.4  # the weight of a part from the mesh, where a label weighs 1
DOT = 0.05  # the radius around a keypoint, in object sizes
SLACK, MESH_SLACK = 0.03, 0.05  # A point this near a part, in object sizes, counts as on it.
LEAST_ANCHORS = 3  # This many keypoints make up for a rough camera.
_PLACES = re.compile(
    r"\b(left|right|front|back|rear|upper|lower|top|bottom|centre|center|mid|middle|[lr]|\d+)\b"
)


class Located(NamedTuple):
    """The parts that each of n points lies on, out of P parts."""

    on: Bools  # n, P
    judged: Bools  # P: whether anything is known of that part on this object
    faces: Ints  # n, P + 1: the nearest face in sight of each part, and of any; or -1


class Anatomy:
    def __init__(self, objects: Sequence[Object], mesh: Mesh) -> None:
        """Collect a class's parts from its mesh and from the labels of its training `objects`."""
        self.mesh, self.alignment = mesh, Alignment(objects)
        pointed = {mark.name for item in objects for mark in item.marks}
        self.taught = bool(pointed)
        drawn = [name.lower() for name in mesh.part_names]
        self._drawn = list(dict.fromkeys(filter(None, drawn)))
        areas, counts = defaultdict(list), Counter[str]()
        marked = [item for item in objects if self.is_labelled(item)]
        for item in marked:
            counts.update({part.name for part in item.parts} | {n for n, _ in self._dots(item)})
            for part in item.parts:
                areas[part.name].append(part.box.area / item.box.area)
        extra = [
            name
            for name, count in sorted(counts.items())
            if name not in self._drawn
            and count >= THOROUGH * len(marked)
            and not (self._drawn and np.mean(areas[name]) > LARGE)
        ]
        self._known = self._drawn + extra
        self.names = self._known + sorted(pointed - {NONE, *self._known})
        outlined = set(areas if self._drawn else counts) & set(self._known)
        self.thorough = np.array(
            [n in outlined and counts[n] >= THOROUGH * len(marked) for n in self.names], bool
        )
        own = np.array([self.names.index(name) if name else UNKNOWN for name in drawn])
        self.face_parts: Ints = own[mesh.parts]

    @property
    def complete(self) -> bool:
        """Whether its named parts make up the whole object."""
        return bool(self._drawn)

    @cached_property
    def rasteriser(self) -> Rasteriser:
        return Rasteriser(self.mesh)

    def label(self, item: Object, points: Floats, step: float) -> tuple[Ints, Floats]:
        """Return the part at `points` (..., 2), which are `step` pixels apart, and its weight."""
        inside, marked = item.box.holds(points), self.is_labelled(item)
        labels = np.full(inside.shape, REST if marked or not self.names else UNKNOWN)
        if self.complete and self._is_placed(item):
            faces = self.faces_at(item, points)
            drawn = np.where(faces >= 0, self.face_parts[faces], UNKNOWN)
            labels = np.where((drawn >= 0) & ~(marked & self.thorough[drawn]), drawn, labels)
        weights = (MESH_WEIGHT if self.complete else 1.0) * (inside & (labels != UNKNOWN))
        for name, point in self._dots(item):
            if name in self.names:
                near = np.linalg.norm(points - point, axis=-1) < max(DOT * max(item.box.size), step)
                labels[near], weights[near] = self.names.index(name), 1
        for part in sorted(self._parts(item), key=lambda part: -part.box.area):  # Parts nest.
            sure = _sureness(item, part, points, step)
            labels[sure > 0], weights[sure > 0] = self.names.index(part.name), sure[sure > 0]
        return labels, weights

    def marked(self, item: Object, points: Floats, step: float) -> Ints:
        """Return the part at `points` by the marks alone. All else in the object's box is REST."""
        labels = np.where(item.box.holds(points), REST, UNKNOWN)
        for name, x, y in item.marks:
            near = np.linalg.norm(points - (x, y), axis=-1) < step
            labels[near] = NOTHING if name == NONE else self.names.index(name)
        return labels

    def faces_at(self, item: Object, points: Floats) -> Ints:
        assert item.camera
        return self.rasteriser.pixel_to_face(item.camera, self.alignment.to_typical(item, points))

    def locate(self, item: Object, points: Floats) -> Located:
        """Judge `points` (n, 2) against each part, with some slack."""
        count, size = len(self.names), max(item.box.size)
        on, faces = np.zeros((len(points), count), bool), np.full((len(points), count + 1), -1)
        judged = self.thorough & self.is_labelled(item)
        if item.camera and self._is_placed(item, or_rough=not self.complete):
            pixels = item.camera.project(self.mesh.centres)
            hit = self.rasteriser.pixel_to_face(item.camera, pixels)
            seen, typical = np.unique(hit[hit >= 0]), self.alignment.to_typical(item, points)
            gaps = cdist(typical, pixels[seen])
            under = np.append(self.face_parts, UNKNOWN)[self.faces_at(item, points)]
            for part in range(count + 1):
                own = np.flatnonzero((self.face_parts[seen] == part) | (part == count))
                if len(own):
                    faces[:, part] = seen[own[gaps[:, own].argmin(axis=1)]]
                if len(own) and part < count and not self.thorough[part]:
                    on[:, part] = (under == part) | (gaps[:, own].min(axis=1) < MESH_SLACK * size)
            judged = judged | ~self.thorough
        for name, point in self._dots(item):
            if name in self.names and not self.complete:
                near = np.linalg.norm(points - point, axis=1) < (DOT + SLACK) * size
                on[:, self.names.index(name)] |= near
        for each in self._parts(item):
            gap = np.abs(points - each.box.centre) - np.divide(each.box.size, 2)
            on[:, self.names.index(each.name)] |= gap.max(axis=1) <= SLACK * size
        return Located(on & judged, judged, faces)

    def is_labelled(self, item: Object) -> bool:
        """Tell whether labels also show where a part is not. With mesh parts, keypoints do not."""
        return bool(item.parts or (item.keypoints and not self.complete))

    def _is_placed(self, item: Object, or_rough: bool = False) -> bool:
        exact = or_rough or not item.rough or self.alignment.anchors(item) >= LEAST_ANCHORS
        return item.camera is not None and exact

    def _parts(self, item: Object) -> list[Part]:
        return [part for part in item.parts if part.name in self._known]

    def _dots(self, item: Object) -> Iterator[tuple[str, tuple[float, float]]]:
        """Yield keypoints under the part that they name: `left_front_wheel` is on a wheel."""
        # Many keypoints are at a corner, half off the object, so marks show a mesh's parts better.
        for name, x, y in () if self.taught and self.complete else item.keypoints:
            words = " ".join(_PLACES.sub("", re.sub(r"[_\W]+", " ", name.lower())).split())
            if words and (words in self._drawn or not self.complete):
                yield words, (x, y)


def class_anatomies(dataset: Dataset, meshes: Mapping[str, tuple[Mesh, str]]) -> list[Anatomy]:
    return [
        Anatomy(
            dataset.objects_in(TRAIN, name) + dataset.objects_in(HELD_OUT, name), meshes[name][0]
        )
        for name in dataset.classes
    ]


def _sureness(item: Object, part: Part, points: Floats, step: float) -> Floats:
    """Weigh `points` as lying on a part. A box's middle counts most, as its corners often miss."""
    half = np.maximum(np.divide(part.box.size, 2), 0.6 * step)
    offsets = np.abs(points - part.box.centre) / half
    inside = offsets.max(axis=-1) <= 1
    if part.mask and min(part.box.size) > 2 * step:
        x, y = np.moveaxis(points.astype(int).clip(0, np.subtract(item.photo.size, 1)), -1, 0)
        return (inside & part_mask(item, part)[y, x]).astype(float)
    return inside * (1.25 - 0.75 * (offsets**2).sum(axis=-1)).clip(0.1, 1)
