"""Which concepts look like shortcuts, and why."""

from typing import NamedTuple

import numpy as np

from cave.arrays import Floats
from cave_training.editing.usage import SIDE, Usage

LEAST_PHOTOS = 3
LEAST_SHARE = 0.01  # of the class's score
_OFFSETS = np.abs((np.arange(SIDE) + 0.5) / SIDE - 0.5)
RIM = np.maximum.outer(_OFFSETS, _OFFSETS) > 0.375  # the outer eighth on each side
CORNERS = np.minimum.outer(_OFFSETS, _OFFSETS) > 0.25


class Suspicion(NamedTuple):
    score: float
    reason: str


def suspicion(usage: Usage, usual: float, spread: float) -> Suspicion | None:
    """`usual` and `spread` are the median and deviation of all concepts' `likeness`."""
    share = float(np.mean(usage.shares or 0))
    if len(usage.places) < LEAST_PHOTOS or share < LEAST_SHARE:
        return None
    places, found = np.array(usage.places), len(usage.places)
    mean, alike = places.mean(axis=0), likeness(usage)
    rim, corners, fixed = mean[RIM].sum(), mean[CORNERS].sum(), _fixedness(places)
    outside = float(np.mean(usage.outside or 0))
    # Each sign runs from 0, where an ordinary part would be, to 1 or more.
    signs = {
        f"is nearly identical from photo to photo (likeness {alike:.2f}, where {usual:.2f} is "
        "usual)": (alike - usual - spread) / (2 * spread),
        f"keeps to {_corner(mean)} ({corners:.0%} of it)": (corners - 0.5) / 0.4,
        f"keeps to the photo's edge ({rim:.0%} of it)": (rim - 0.65) / 0.3 * (corners < 0.7),
        "stays in one place while the object moves": (fixed - 0.3) / 0.3 * (1 - _central(mean)),
        f"lies outside the object's box ({outside:.0%} of it)": (outside - 0.4) / 0.4,
    }
    signs = {words: min(float(value), 1.5) for words, value in signs.items() if value > 0.25}
    if not signs:
        return None
    *first, last = sorted(signs, key=lambda words: -signs[words])
    reason = (
        f"It {', '.join(first)}{', and ' if first else ''}{last}. It is found in {found} of "
        f"{len(usage.shares)} photos, and pays {share:.0%} of their score."
    )
    return Suspicion(sum(signs.values()) * (share * found / len(usage.shares)) ** 0.33, reason)


def likeness(usage: Usage) -> float:
    """The cosine between its best cells in two photos, for a usual pair of its better half."""
    vectors = np.array(usage.examples.vectors(max(LEAST_PHOTOS, len(usage.shares) // 2)))
    if len(vectors) < 2:
        return 0.0
    return float(np.median((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]))


def _fixedness(places: Floats) -> float:
    """How much of its place in one photo it shares with that in another."""
    flat = places[:60].reshape(len(places[:60]), -1)
    shared = np.minimum(flat[:, None], flat).sum(axis=2)
    return float(shared[np.triu_indices(len(flat), 1)].mean())


def _central(mean: Floats) -> float:
    """People put their subject in the middle, so a fixed place there is no sign."""
    return float(mean[SIDE // 4 : -SIDE // 4, SIDE // 4 : -SIDE // 4].sum())


def _corner(mean: Floats) -> str:
    quarters = (mean * CORNERS).reshape(2, SIDE // 2, 2, SIDE // 2).sum(axis=(1, 3)).ravel()
    if quarters.max() < 0.7 * quarters.sum():
        return "the corners"
    return (
        f"the {('top left', 'top right', 'bottom left', 'bottom right')[quarters.argmax()]} corner"
    )
