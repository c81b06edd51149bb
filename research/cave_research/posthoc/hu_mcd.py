"""HU-MCD: SAM's segments, seen alone by a classifier, and clustered into subspaces."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from cave.arrays import Bools, Floats
from cave.engine import Reading
from cave.errors import quoted
from cave_research.posthoc.classifiers import LinearClassifier
from cave_research.posthoc.segments import Segmenter
from cave_research.posthoc.storage import Tensors
from cave_research.posthoc.subspaces import Subspaces, sparse_subspace_clusters
from cave_training.errors import DataError
from cave_training.methods.protocol import Found, Masking


@dataclass
class HuMcd:
    classifier: LinearClassifier
    segmenter: Segmenter
    masking: Masking
    concepts: dict[str, Tensors] = field(default_factory=dict)
    _features: dict[bytes, Floats] = field(default_factory=dict)  # of the class being fitted
    _spaces: dict[str, Subspaces] = field(default_factory=dict)

    def fit(self, name: str, readings: Iterable[Reading], min_size: int, seed: int) -> None:
        self._features.clear()
        by_photo = [self._read(reading, keep=True)[1] for reading in readings]
        features = np.concatenate(by_photo)
        count = max(1, round(len(features) / len(by_photo)))
        clusters = np.zeros(len(features), int)
        if 1 < count < len(features):
            clusters = sparse_subspace_clusters(features, count, seed)
        sizes = np.bincount(clusters, minlength=count)
        kept = [index for index in np.argsort(-sizes, kind="stable") if sizes[index] > min_size]
        if not kept:
            raise DataError(
                f"the largest cluster of {quoted(name)} has {sizes.max()} segments, and a concept "
                f"needs more than {min_size}: give more photos, or lower --min-size"
            )
        spaces = Subspaces.of([features[clusters == index] for index in kept])
        self._spaces.pop(name, None)
        self.concepts[name] = {
            "basis": spaces.basis,
            "owners": spaces.owners,
            "sizes": np.sort(sizes)[::-1],
        }

    def spaces(self, name: str) -> Subspaces:
        if name not in self._spaces:
            stored = self.concepts[name]
            self._spaces[name] = Subspaces(stored["basis"], stored["owners"])
        return self._spaces[name]

    def weight(self, name: str) -> Floats:
        return self.classifier.weight[self.classifier.classes.index(name)]

    def explain(self, reading: Reading, name: str) -> dict[int, Found]:
        """Return the map and the importance of each concept that the photo shows.

        A segment goes to the concept that holds most of it, and is painted with that share. A
        concept's importance is its local relevance, averaged over its segments.
        """
        segments, features = self._read(reading)
        spaces = self.spaces(name)
        lengths = np.linalg.norm(spaces.parts(features)[:-1], axis=2)  # concepts, n
        held = lengths / np.maximum(np.linalg.norm(features, axis=1), 1e-12)
        relevances, winners = spaces.relevances(features, self.weight(name)), held.argmax(axis=0)
        found = {}
        for index in np.unique(winners).tolist():
            own = winners == index
            values = np.tensordot(held[index, own], segments[own], 1).astype(np.float32)
            found[index] = Found(values, float(relevances[index, own].mean()))
        return found

    def _read(self, reading: Reading, keep: bool = False) -> tuple[Bools, Floats]:
        segments = self.segmenter(reading)
        key = hashlib.sha256(reading.image.tobytes() + segments.tobytes()).digest()
        if (features := self._features.get(key)) is None:
            features = self.classifier.features(reading.image, segments, self.masking)
        if keep:
            self._features[key] = features
        return segments, features
