"""Measure whether an answer's strongest parts are distinct, and the same in every photo."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from cave.photos.framing import Frame
from cave_training.data.dataset import Object
from cave_training.data.part_labels import labels_at
from cave_training.methods.protocol import Found

STRONGEST = 3
MOST_NAMES = 16  # A person would name no more parts than this.

Sighting = tuple[Hashable, str]  # a part, and the label that is nearest to its peak


def sightings(
    item: Object, found: Mapping[int, Found], frame: Frame, parts: Sequence[str | None]
) -> list[Sighting]:
    """Pair the strongest parts with their labels. A concept with no part in `parts` is its own."""
    groups = defaultdict(list)
    for index, each in found.items():
        groups[(parts[index] if parts else None) or (item.label, index)].append(each)
    names = sorted(groups, key=lambda name: -sum(f.importance for f in groups[name]))[:STRONGEST]
    x0, y0, x1, y1 = frame.placed
    maps = (np.sum([each.map for each in groups[name]], axis=0)[y0:y1, x0:x1] for name in names)
    peaks = np.reshape([divmod(values.argmax(), x1 - x0)[::-1] for values in maps], (-1, 2))
    labels = labels_at(item, frame.to_photo(peaks + np.array([x0, y0]) + 0.5))[0]
    return list(zip(names, labels, strict=True))


def true_parts(photos: Sequence[Sequence[Sighting]]) -> list[float]:
    """Return each photo's share of true, distinct parts, as named from the other half of them."""
    scores = []
    for naming, judged in (photos[::2], photos[1::2]), (photos[1::2], photos[::2]):
        votes: dict[Hashable, Counter[str]] = defaultdict(Counter)
        for part, label in (pair for photo in naming for pair in photo):
            votes[part][label] += 1
        commonest = sorted(votes, key=lambda part: -votes[part].total())[:MOST_NAMES]
        named = {(part, votes[part].most_common(1)[0][0]) for part in commonest}
        scores += [len({label for _, label in named & set(photo)}) / STRONGEST for photo in judged]
    return scores
