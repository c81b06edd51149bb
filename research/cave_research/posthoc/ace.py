"""ACE (Ghorbani et al., 2019): clusters of superpixels, ranked by TCAV."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import ttest_ind
from skimage.segmentation import slic
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeClassifier

from cave.arrays import Bools, Floats, Ints, unit
from cave.engine import Reading
from cave.errors import quoted
from cave_research.posthoc.classifiers import LinearClassifier
from cave_research.posthoc.storage import Tensors
from cave_training.errors import DataError
from cave_training.methods.protocol import Found

SEGMENTS, LEAST_SHARE, DUPLICATE = (15, 50, 80), 0.001, 0.5
SIDE = 70  # Each segment is enlarged to this many pixels a side. Most are under half that.
MEMBERS, RANDOM_SETS, SIGNIFICANT = 40, 20, 0.05


@dataclass
class Ace:
    classifier: LinearClassifier
    concepts: dict[str, Tensors] = field(default_factory=dict)
    _known: dict[bytes, tuple[Bools, Floats]] = field(default_factory=dict)  # in the last fit

    def fit(self, name: str, readings: Iterable[Reading], count: int, seed: int) -> None:
        self._known.clear()
        by_photo, wholes = [], []
        for reading in readings:
            by_photo.append(self._read(reading, keep=True)[1])
            everything = np.ones_like(reading.image[:1], bool)
            wholes.append(self.classifier.features(reading.image, everything, "colour")[0])
        features = np.concatenate(by_photo)
        photos = np.repeat(range(len(by_photo)), list(map(len, by_photo)))
        centres, members = cluster(features, photos, min(count, len(features)), seed)
        if not members:
            raise DataError(f"no cluster of {quoted(name)} is common enough: give more photos")
        weight, label = self.classifier.weight, self.classifier.classes.index(name)
        # Find the direction in feature space in which each photo's loss falls.
        chances = softmax(np.array(wholes, float) @ weight.T + self.classifier.bias, axis=1)
        chances[:, label] = 0
        descents = unit(weight[label] - chances / chances.sum(axis=1, keepdims=True) @ weight)
        scores = [tcav(features, own, descents, np.random.default_rng(seed)) for own in members]
        self.concepts[name] = {"centres": centres, "importances": np.array(scores)}

    def explain(self, reading: Reading, name: str) -> dict[int, Found]:
        """Map each concept as the union of the segments that are nearest to its centroid."""
        (segments, features), stored = self._read(reading), self.concepts[name]
        nearest = cdist(features, stored["centres"]).argmin(axis=1)
        return {
            index: Found(segments[nearest == index].any(axis=0).astype(np.float32), importance)
            for index, importance in enumerate(stored["importances"].tolist())
            if index in nearest
        }

    def _read(self, reading: Reading, keep: bool = False) -> tuple[Bools, Floats]:
        key = hashlib.sha256(reading.image.tobytes()).digest()
        if (found := self._known.get(key)) is None:
            segments = superpixels(reading)
            found = segments, self.classifier.patches(reading.image, segments, SIDE)
        if keep:
            self._known[key] = found
        return found


def superpixels(reading: Reading) -> Bools:
    """Return the masks (n, H, W) of a photo's SLIC superpixels, at three scales."""
    x0, y0, x1, y1 = reading.frame.placed
    picture = np.asarray(reading.frame.canvas(reading.view))[y0:y1, x0:x1]
    scales = (slic(picture, count, compactness=20, sigma=1) for count in SEGMENTS)
    masks = np.concatenate([each == np.unique(each)[:, None, None] for each in scales])
    flat = masks.reshape(len(masks), -1).astype(np.float32)
    shared, areas, kept = flat @ flat.T, flat.sum(axis=1), list[int]()
    overlaps = shared / (areas + areas[:, None] - shared)
    for index in np.flatnonzero(areas > LEAST_SHARE * flat.shape[1]):
        if (overlaps[index, kept] <= DUPLICATE).all():
            kept.append(int(index))
    segments = np.zeros((len(kept), *reading.image.shape[1:]), bool)
    segments[:, y0:y1, x0:x1] = masks[kept]
    return segments


def cluster(features: Floats, photos: Ints, count: int, seed: int) -> tuple[Floats, list[Ints]]:
    """Cluster the segments, and keep as concepts the clusters that enough photos share.

    It returns all centroids, with the concepts' first, and each concept's nearest segments.
    """
    means = KMeans(count, n_init=1, random_state=seed).fit(features)
    size = min(MEMBERS, len(features) // (2 * count))  # Few photos give small clusters.
    members = {}
    for index, distances in enumerate(means.transform(features).T):
        own = np.flatnonzero(means.labels_ == index)
        nearest = own[np.argsort(distances[own])[:size]]
        sources = len(set(photos[nearest]))
        varied, common = sources / max(size, 1), sources / len(set(photos))
        wide = varied > 0.5 or min(varied, common) > 0.25 or (varied > 0.1 and common > 0.5)
        if len(own) > size and wide:
            members[index] = nearest
    order = [*members, *(index for index in range(count) if index not in members)]
    return means.cluster_centers_[order], list(members.values())


def tcav(features: Floats, own: Ints, descents: Floats, random: np.random.Generator) -> float:
    """Return the share of photos whose loss falls along the concept, or 0.5 if chance explains it.

    A linear head mostly gives 0 or 1, so a fiftieth of the score is the mean cosine, to break ties.
    """

    def cosines(chosen: Ints | None) -> Floats:
        some, others = random.permutation(len(features))[: 2 * len(own)].reshape(2, -1)
        pair = features[np.concatenate([some if chosen is None else chosen, others])]
        line = RidgeClassifier().fit(pair, np.repeat([1, 0], len(own)))
        return descents @ unit(line.coef_.ravel())

    found, chance = (np.array([cosines(c) for _ in range(RANDOM_SETS)]) for c in (own, None))
    real = ttest_ind(found.mean(axis=1), chance.mean(axis=1), equal_var=False).pvalue < SIGNIFICANT
    share = (found > 0).mean() if real else 0.5
    return float((100 * share + 1 + found.mean()) / 102)
