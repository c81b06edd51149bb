"""Find the parts: clusters of outlined tokens that every photo has, or the data's own labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from cave.answers import WHOLE_OBJECT, WHOLE_PHOTO, number_in
from cave.arrays import Bools, Floats, Weights, unit
from cave.close_ups.finder import TILES, Finder, Found
from cave.close_ups.windows import crop, places
from cave.photos.framing import Frame
from cave_training.data.dataset import Object
from cave_training.data.part_labels import labels_at

OBJECT_NAMES = [WHOLE_OBJECT]
TILE_NAMES = [WHOLE_PHOTO, "top left", "top right", "bottom left", "bottom right", "centre"]
MARKING = "marking"
MOST_LABELS, MOST_TOKENS = 12, 6000
REACH = 0.08  # of the keypoints' span: a token further from them all has no label
LEAST_PHOTOS, TRUE = 3, 0.8  # photos that a label needs; and the share where its name must hold
FAINTEST = 0.45  # A part is out of sight under this share of its usual strength.
SAME = 0.5  # the least cosine between a class's part and the others', if it is to be the same


class Sighting(NamedTuple):
    """The tokens of the finder's last look at an object, inside its outline."""

    item: Object
    tokens: Floats  # n, C
    places: Floats  # n, 2; in the photo
    middles: Floats  # slots, n: the weights of the tokens around each window's middle
    strengths: Floats

    @classmethod
    def of(cls, item: Object, frame: Frame, found: Found) -> "Sighting":
        window, shot, _, tokens = found.looks[-1]
        side = shot.side
        whole = found.outline if found.marking is None else found.outline + found.marking
        on = (crop(whole, window, (side, side)).ravel() > 0.3) & (shot.kept > 0)
        spots = places(side)[on] / side * (window[2] - window[0]) + window[:2]
        low, high = found.windows[:, None, :2], found.windows[:, None, 2:]
        middles = np.exp(-25 * (((spots - (low + high) / 2) / (high - low)) ** 2).sum(axis=2))
        middles /= middles.sum(axis=1, keepdims=True) + 1e-9
        return cls(item, tokens[on], frame.to_photo(spots), middles, found.strengths)


def is_numbered(name: str) -> bool:
    return number_in(name) is not None


def without_parts(weights: Weights) -> Finder:
    """Return a finder that has only the slots whose windows are fixed."""
    width, count = len(weights["mean"]), 1 if "hidden" in weights else len(TILES)
    blank = {"centre": np.zeros(width), "projection": np.eye(width)}
    blank |= {"parts": np.zeros((count, width)), "least": np.ones(count)}
    blank["rivals"] = np.ones((count, count))
    return Finder(weights | {name: values.astype(np.float32) for name, values in blank.items()})


def with_shapes(finder: Finder, seen: Sequence[Sighting]) -> Finder:
    """Damp the directions in which photos differ, or each species would be a part of its own."""
    if len(own := [each.tokens for each in seen if len(each.tokens) > 1]) < 2:
        return finder
    means = np.array([tokens.mean(axis=0) for tokens in own])
    within = np.mean([tokens.var(axis=0).mean() for tokens in own]) + 1e-6
    projection = np.linalg.inv(np.eye(means.shape[1]) + np.cov(means.T) / within)
    return Finder(finder.weights | {"centre": means.mean(0), "projection": projection.astype("f")})


def with_slots(finder: Finder, vectors: Floats, least: Floats) -> Finder:
    """Add a slot for each of the parts' `vectors`, which is read from that `least` strength.

    A slot competes for patches with no later one, so that adding a part moves no other window.
    """
    parts, levels = finder.weights["parts"], finder.weights["least"]
    more = {"parts": np.vstack([parts, vectors], dtype="f"), "least": np.append(levels, least)}
    more["rivals"] = np.pad(finder.weights["rivals"], (0, len(vectors)))
    more["rivals"][:, len(parts) :] = 1
    return Finder(finder.weights | {name: values.astype("f") for name, values in more.items()})


def least_strengths(finder: Finder, vectors: Floats, seen: Sequence[Sighting]) -> Floats:
    """Return each part's least strength, from the cosines of its best token in each photo."""
    best = [(finder.shapes(s.tokens) @ vectors.T).max(axis=0, initial=0) for s in seen]
    return np.maximum(FAINTEST * np.quantile(best, 0.6, axis=0), 0.05)


def find_parts(
    finder: Finder, seen: Sequence[Sighting], count: int, most: int, seed: int
) -> tuple[Floats, list[str | None]]:
    """Return up to `most` labelled parts or else `count` clusters, and any names that are true."""
    labelled = [
        each for each in seen if (each.item.keypoints or each.item.parts) and len(each.tokens)
    ]
    if found := _from_labels(finder, labelled, min(most, MOST_LABELS)):
        return found
    shapes = finder.shapes(np.concatenate([each.tokens for each in seen]))
    shapes = np.random.default_rng(seed).permutation(shapes)[:MOST_TOKENS]
    if not (count := min(count * finder.outlines, most, len(np.unique(shapes, axis=0)))):
        return shapes[:0], []
    clusters = KMeans(count, n_init=4, random_state=seed).fit(shapes)
    largest = np.argsort(-np.bincount(clusters.labels_, minlength=count), kind="stable")
    return unit(clusters.cluster_centers_[largest]), [None] * count


def looks_of(seen: Sequence[Sighting]) -> tuple[Floats, Floats]:
    """Return one class's mean token in each slot, and how that differs from the rest of its object.

    The difference is zero for a part that most of its photos lack.
    """
    tokens = np.array([each.middles @ each.tokens for each in seen])
    means = np.array([each.tokens.sum(axis=0) / max(len(each.tokens), 1) for each in seen])
    found = np.array([each.strengths >= 1 for each in seen])[..., None]
    differences = ((tokens - means[:, None]) * found).sum(axis=0) * (found.mean(axis=0) >= 0.5)
    return unit(tokens.mean(axis=0) + 1e-6), unit(differences)


def shared(differences: Floats) -> Bools:
    """Mark the parts (classes, parts) that are in a class the same thing as in the others.

    A class's part must be like the others' part of that number, and like none of theirs more.
    """
    if len(differences) < 2:
        return np.ones(differences.shape[:2], bool)
    cosines = differences @ unit(differences.sum(axis=0) - differences).mT
    own = np.diagonal(cosines, axis1=1, axis2=2)
    return np.asarray((own >= SAME) & (own >= cosines.max(axis=2, initial=-1)))


def names_like(
    finder: Finder, looks: Floats, names: Sequence[Sequence[str]], label: str, differences: Floats
) -> list[str]:
    """Give a new class the other classes' `names`, where its `differences` show the same parts."""
    fixed, theirs = finder.fixed, unit((looks - looks.mean(axis=1, keepdims=True)).sum(axis=0))
    same, found = shared(np.array([differences, theirs])[:, fixed:])[0], []
    for slot, called in enumerate(zip(*names, strict=True)):
        name, count = Counter(called).most_common(1)[0]
        placed = slot < fixed or slot == finder.marking
        common = placed or (same[slot - fixed] and 2 * count > len(called))
        found.append(name if common else f"{label} part {slot}")
    return found


def _from_labels(
    finder: Finder, labelled: Sequence[Sighting], most: int
) -> tuple[Floats, list[str | None]] | None:
    """Make a part of each label's mean token. It keeps a name that holds in held-out photos."""
    means: dict[str, dict[int, Floats]] = defaultdict(dict)
    truths, shapes = [], [finder.shapes(each.tokens) for each in labelled]
    for number, each in enumerate(labelled):
        nearest, distances = labels_at(each.item, each.places)
        truths.append(np.array(nearest))
        for name in set(nearest):
            if (near := (truths[-1] == name) & (distances < REACH)).any():
                means[name][number] = shapes[number][near].mean(axis=0)
    commonest = sorted(means, key=lambda name: (-len(means[name]), name))[:most]
    if not (names := sorted(name for name in commonest if len(means[name]) >= LEAST_PHOTOS)):
        return None
    sums = np.array([sum(means[name].values()) for name in names])
    held: dict[str, list[bool]] = defaultdict(list)
    for number, own in enumerate(shapes):
        others = sums - [means[name].get(number, 0 * sums[0]) for name in names]
        for name, best in zip(names, (own @ unit(others).T).argmax(axis=0), strict=True):
            if name in truths[number]:
                held[name].append(truths[number][best] == name)
    return unit(sums), [name if np.mean(held[name]) >= TRUE else None for name in names]
