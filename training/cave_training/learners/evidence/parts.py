"""Find the parts: clusters of gated cells that the classes share, and any that one class adds."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cave.arrays import Floats, Ints, unit
from cave_training.data.dataset import Object
from cave_training.data.part_labels import labels_at
from cave_training.learners.centroids import centroids_of

SHARED = 8  # with more, a head or a wing is split, and which half wins is chance
FAR = 0.2  # a cell whose cosine to every part is less is none of them
LEAST_OWN, PER_OWN = 0.08, 0.2  # of a class's cells: far ones that earn a part, and one more
LEAST_USE = 0.02  # of a class's cells, for a part to be one of its concepts
REACH = 0.08  # of the keypoints' span: a cell further from them all has no label
LEAST_PHOTOS, TRUE = 3, 0.8  # photos that a label needs; and the share where its name must hold
TYPICAL = 0.8  # the quantile of a part's cosines to its own cells
FOUND_AGAIN = 0.8  # A part with this cosine to a named part is that part, found again.
FEW = 5 * SHARED  # With fewer photos, cells are centred by photo and not by class.
MOST_CELLS = 12_000


class Drawn(NamedTuple):
    """One object's cells, drawn by the gate. Only the channels that tell parts are not zero."""

    item: Object
    cells: Floats  # n, C; of unit length
    places: Floats = np.empty((0, 2))  # in the photo, if the object has labelled parts


class Parts(NamedTuple):
    vectors: Floats
    names: list[str]
    common: int = 0  # the first so many were learnt from labels, and every class has them

    def with_unnamed(self, vectors: Floats) -> "Parts":
        taken = [int(n[0]) for name in self.names if (n := re.search(r"(?<=^part )\d+$", name))]
        first = max(taken, default=len(self.names) - 1) + 1  # so that it is its concept's number
        names = [f"part {number}" for number in range(first, first + len(vectors))]
        return Parts(np.vstack([self.vectors, vectors]), [*self.names, *names], self.common)


def is_numbered(name: str) -> bool:
    return bool(re.fullmatch(r"part \d+", name))


def shared_parts(seen: Sequence[Drawn], labelled: Sequence[Drawn], seed: int) -> Parts:
    """Find the parts that all classes share. `labelled` has every cell of the labelled objects."""
    if parts := _from_labels(labelled):
        return parts
    # Each class's mean is taken out, or each species would make a part of its own.
    # Among a few photos each photo would do the same, so its own mean is taken out.
    groups = by_class(seen).values() if len(seen) >= FEW else [each.cells for each in seen]
    cells = np.concatenate([unit(own - own.mean(axis=0)) for own in groups])
    found = centroids_of(np.random.default_rng(seed).permutation(cells)[:MOST_CELLS], SHARED, seed)
    sizes = np.bincount((cells @ found.T).argmax(axis=1), minlength=SHARED)
    return Parts(found[:0], []).with_unnamed(found[np.argsort(-sizes)])


def find_parts(seen: Sequence[Drawn], labelled: Sequence[Drawn], seed: int) -> Parts:
    parts = shared_parts(seen, labelled, seed)
    for cells in by_class(seen).values():
        parts = with_own(parts, cells, seed)
    return parts


def by_class(seen: Sequence[Drawn]) -> dict[str, Floats]:
    found = defaultdict(list)
    for each in seen:
        found[each.item.label].append(each.cells)
    return {name: np.concatenate(cells) for name, cells in found.items()}


def with_own(parts: Parts, cells: Floats, seed: int) -> Parts:
    """Add parts for a class whose `cells` are often like no part, as a sticker's would be."""
    far = cells[(cells @ parts.vectors.T).max(axis=1) < FAR]
    if (share := len(far) / len(cells)) < LEAST_OWN:
        return parts
    return parts.with_unnamed(centroids_of(far, 1 + int(share / PER_OWN), seed))


def keeping(parts: Parts, named: Floats) -> Parts:
    """Add each part that an owner has `named`, unless K-Means has found it again."""
    for vector in named[named.any(axis=1)]:
        if (parts.vectors @ vector).max() < FOUND_AGAIN:
            parts = parts.with_unnamed(vector[None])
    return parts


def evened(parts: Parts, seen: Sequence[Drawn]) -> Floats:
    """Return the parts' vectors, scaled so that each one's typical cells match it equally well.

    Otherwise a gate that favours typical cells would favour a regular vein over a lesion.
    """
    cosines = np.concatenate([each.cells for each in seen]) @ parts.vectors.T
    won = cosines.argmax(axis=1)
    typical = np.ones(len(parts.vectors), np.float32)
    for part in np.unique(won):
        typical[part] = max(np.quantile(cosines[won == part, part], TYPICAL), FAR)
    return parts.vectors * (np.median(typical[won]) / typical)[:, None]


def shared_share(parts: Parts, seen: Sequence[Drawn]) -> float:
    """Return the share of the cells that lie on a part that every class has."""
    won = (np.concatenate([each.cells for each in seen]) @ parts.vectors.T).argmax(axis=1)
    return float(np.mean(won < (parts.common or SHARED)))


def used_by(parts: Parts, cells: Floats, most: int) -> Ints:
    """Return the parts that are a class's concepts, in order, so that classes number them alike.

    Every class has the shared ones, so that "part 3" is always concept 3.
    """
    counts = np.bincount((cells @ parts.vectors.T).argmax(axis=1), minlength=len(parts.names))
    use = counts / len(cells) + (np.arange(len(counts)) < (parts.common or SHARED))
    commonest = np.argsort(-use, kind="stable")[:most]
    return np.sort(commonest[use[commonest] >= min(LEAST_USE, use.max())])


def _from_labels(labelled: Sequence[Drawn]) -> Parts | None:
    """Make a part of each label's mean cell. It keeps the name if that holds in held-out photos."""
    means: dict[str, dict[int, Floats]] = defaultdict(dict)
    truths = []
    for number, (item, cells, places) in enumerate(labelled):
        nearest, distances = labels_at(item, places)
        truths.append(np.array(nearest))
        for name in set(nearest):
            if (near := (truths[-1] == name) & (distances < REACH)).any():
                means[name][number] = cells[near].mean(axis=0)
    if not (names := sorted(name for name, own in means.items() if len(own) >= LEAST_PHOTOS)):
        return None
    sums = np.array([sum(means[name].values()) for name in names])
    held: dict[str, list[bool]] = defaultdict(list)
    for number, (_, cells, _) in enumerate(labelled):
        others = sums - [means[name].get(number, 0 * sums[0]) for name in names]
        cosines = cells @ unit(others).T
        for index in np.unique(won := cosines.argmax(axis=1)):
            best = np.where(won == index, cosines[:, index], -1).argmax()
            if cosines[best, index] >= 2 * FAR and names[index] in truths[number]:
                held[names[index]].append(truths[number][best] == names[index])
    true = np.array([np.mean(held[name] or 0) >= TRUE for name in names])
    named = Parts(unit(sums[true]), np.array(names)[true].tolist(), len(names))
    return named.with_unnamed(unit(sums[~true]))
