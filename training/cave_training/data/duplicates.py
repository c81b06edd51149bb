"""Find near-duplicates: copies of a photo, and other shots of the same subject from the same place.

It compares thumbnails, so that every learner and command gets the same answer without a backbone.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter1d

from cave.arrays import Floats, Ints, unit

THUMBNAIL = 32, 32
NEAR = 0.25  # Two shots of one subject are within this cosine distance.
COPY = 0.03  # A copy is within this distance, and only a copy may have another class.
# On a production line all photos are alike, so a pair must also stand out: it is within this share
# of the distance from each of the two to its neighbour of this rank.
NEARER, NEIGHBOUR = 0.6, 30
BLOCK = 2048  # Every pair in a block of this many photos is compared.
ROUNDS = 4  # A larger set is divided into blocks this many times, so cost grows with its size.
COPY_BLOCK = 512  # A copy is so near that smaller blocks, in half as many rounds, seldom part it.
# Each blurs a thumbnail's columns, and halves them.
_FINE, _COARSE = (
    gaussian_filter1d(np.eye(THUMBNAIL[0], dtype="f"), deviation, axis=0)
    .reshape(-1, 2, THUMBNAIL[0])
    .mean(axis=1)
    for deviation in (0.7, 3)
)


class Duplicate(NamedTuple):
    first: int
    second: int
    distance: float


def signature(thumbnail: Image.Image) -> Floats:
    """Keep a thumbnail's edges, and take out its lighting."""
    logs = np.log(np.asarray(thumbnail.convert("L"), np.float32) + 8)
    halved = _FINE @ logs @ _FINE.T - _COARSE @ logs @ _COARSE.T
    return (halved / max(np.linalg.norm(halved), 1e-3)).astype(np.float16)


def find_duplicates(signatures: Floats, classes: Sequence[str]) -> list[Duplicate]:
    """List the pairs of near-duplicates, the nearest first. One may be turned or mirrored."""
    labels, found = np.unique(classes, return_inverse=True)[1], dict[tuple[int, int], float]()
    mean = signatures.mean(axis=0, dtype=np.float32)
    for rows in _blocks(signatures):
        block = signatures[rows].astype(np.float32)
        plain, *turned = (unit((each - mean).reshape(len(rows), -1)) for each in _turned(block))
        distances = 1 - plain @ plain.T
        usual = np.partition(distances, rank := min(NEIGHBOUR, len(rows) // 2), axis=1)[:, rank]
        standing_out = NEARER * np.minimum.outer(usual, usual) if rank > 1 else NEAR
        near = (distances < NEAR) & (labels[rows, None] == labels[rows])
        for other in turned:
            np.minimum(distances, 1 - plain @ other.T, out=distances)
        near = (near | (distances < COPY)) & (distances < standing_out)
        for a, b in np.argwhere(np.triu(near, 1)):
            found[int(rows[a]), int(rows[b])] = max(float(distances[a, b]), 0)
    return sorted((Duplicate(*pair, d) for pair, d in found.items()), key=lambda d: d.distance)


def nearest_copies(signatures: Floats, places: Sequence[str]) -> list[tuple[int, int]]:
    """Pair each photo with its nearest in another place, if that is near enough to be a copy."""
    numbers, found = np.unique(places, return_inverse=True)[1], set()
    for rows in _blocks(signatures, COPY_BLOCK, ROUNDS // 2):
        block = signatures[rows].reshape(len(rows), -1).astype(np.float32)
        block = unit(block - block.mean(axis=0))
        distances = np.where(numbers[rows, None] == numbers[rows], 1, 1 - block @ block.T)
        for row in np.flatnonzero(distances.min(axis=1) < COPY):
            pair = int(rows[row]), int(rows[distances[row].argmin()])
            found.add((min(pair), max(pair)))
    return sorted(found)


def _turned(pictures: Floats) -> list[Floats]:
    """Return the eight turns and mirror images of `pictures` (n, side, side), the plain first."""
    return [np.rot90(each, n, (1, 2)) for each in (pictures, pictures[..., ::-1]) for n in range(4)]


def _blocks(signatures: Floats, most: int = BLOCK, rounds: int = ROUNDS) -> Iterator[Ints]:
    """Split the photos into blocks by halving along random directions, which seldom part a pair."""
    random, rounds = np.random.default_rng(0), rounds if len(signatures) > most else 1
    waiting = [np.arange(len(signatures))] * rounds
    while waiting:
        if len(rows := waiting.pop()) <= most:
            yield np.sort(rows)
            continue
        # The direction is symmetric under turns, so that a turned copy goes with its original.
        direction = np.sum(_turned(random.normal(size=(1, *signatures.shape[1:]))), axis=0)[0]
        heights = np.tensordot(signatures[rows].astype(np.float32), direction.astype(np.float32))
        waiting += np.array_split(rows[np.argsort(heights, kind="stable")], 2)
