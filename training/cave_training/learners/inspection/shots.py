"""Which photos are shots of one part, under other light or a little moved."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.ndimage import gaussian_filter

from cave.arrays import Floats, Ints, unit
from cave.photos.decoding import Photo
from cave_training.data.dataset import Object
from cave_training.learners.evidence.folds import groups_of

SIDE = 32  # of a thumbnail
# Shots of one part are this near by cosine, and this much nearer than a usual pair of the class.
NEAR, NEARER = 0.35, 0.45
MOST_SHOTS = 12  # more that are alike are parts of one type, and not one part


def things_of(objects: Sequence[Object], summaries: Floats | None = None) -> Ints:
    """The user's own groups are trusted, if every photo has one."""
    if all(item.scene.group for item in objects):
        return groups_of(objects, np.zeros(len(objects)), lambda rows: np.arange(len(rows)))
    sides = [np.array(list(map(_outlines, objects))), *([] if summaries is None else [summaries])]
    return groups_of(objects, np.hstack([unit(s - s.mean(axis=0)) for s in sides]), _shots)


def _outlines(item: Object) -> Floats:
    """A thumbnail without its lighting."""
    small = Photo(item.scene.path).crop(item.box, (SIDE, SIDE)).convert("L")
    logs = np.log(np.asarray(small, float) + 8)
    return unit((gaussian_filter(logs, 0.7) - gaussian_filter(logs, 3)).ravel())


def _shots(looks: Floats) -> Ints:
    count, vectors = len(looks), unit(looks)
    distances = (1 - vectors @ vectors.T)[np.triu_indices(count, 1)].clip(min=0)
    things, members = np.arange(count), {n: [n] for n in range(count)}
    if count > 1:
        most = min(NEAR, NEARER * float(np.median(distances)))
        for step, (one, other, distance, size) in enumerate(linkage(distances, "average")):
            if distance <= most and size <= MOST_SHOTS:
                members[count + step] = members.pop(int(one)) + members.pop(int(other))
                things[members[count + step]] = count + step
    return things
