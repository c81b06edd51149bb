"""Turn a look's tokens into an outline that follows the photo's edges."""

from functools import cache

import numpy as np

from cave.arrays import Floats, Ints
from cave.close_ups.windows import TINY, centres, places, ramp, shrunk
from cave.extractor.network import IMAGENET_DEVIATION

SURE = 2.0  # The best patches' log-odds are raised to this, so that an odd photo has an outline.
USUAL_GROUND = 4.0  # The training photos' mean background counts as this many of a photo's patches.
LEAST_BLOB = 0.2, 0.3  # A blob counts from this share of the largest one's mass, and in full.
GAP = 2  # Patches this near to each other are one blob, so that a branch does not cut a bird.
NEAR, REACH = 2, 1.3  # A pixel hears the patches this many away, with this deviation in patches,
TOLERANCE = 0.09  # as far as their colour is within about this distance of its own, in RGB.
SMOOTHING = 0.14  # in patches; it removes specks


def object_scores(odds: Floats, tokens: Floats, room: Floats, ground: Floats) -> Floats:
    """Score patches from 0 to 1 by their log-odds, and by likeness to this photo's own object.

    `room` is 1 for a patch that may be object, and `ground` is the usual background's token.
    """
    usual = (odds * room).sum() / (room.sum() + TINY)
    leads = (odds - usual).clip(min=0) * room
    best = (leads**7).sum() / ((leads**6).sum() + TINY) + TINY
    odds = odds + (SURE - usual - best).clip(min=0) * leads / best
    scores = 1 / (1 + np.exp(-odds.clip(-20, 20)))
    on, off = ramp(scores, 0.5, 0.9) * room, ramp(scores, 0.3, 0.05) * room
    rest = (off @ tokens + USUAL_GROUND * ground) / (off.sum() + USUAL_GROUND)
    gap = on @ tokens / (on.sum() + TINY) - rest
    own = (tokens - rest) @ gap / ((gap * gap).sum() + TINY)
    return (scores + own.clip(0, 1.2)).clip(max=2) / 2 * room


def main_blobs(scores: Floats) -> Floats:
    """Mark the patches (n, n) of the large blobs, and the patches beside them."""
    side = scores.shape[0]
    on = ramp(scores.reshape(-1), 0.4, 0.5)
    joined = _within(side, GAP) * on * on.reshape(-1, 1)
    for _ in range(4):
        joined = (joined @ joined).clip(max=1)
    masses = joined @ scores.reshape(-1) ** 3
    large = ramp(masses / (masses.max() + TINY), *LEAST_BLOB)
    return (_within(side, 1) @ large).clip(max=1).reshape(side, side)


def along_edges(scores: Floats, kept: Floats, image: Floats) -> Floats:
    """Give each pixel the mean score of the nearby half-patches of its own colour.

    `scores` and `kept` are (n, n), and the result has half the resolution of `image` (3, S, S).
    """
    side = scores.shape[0]
    each = image.shape[1] // side // 2  # the result's pixels along a patch
    colours = image * (IMAGENET_DEVIATION[:, None, None] / TOLERANCE)
    pixels = shrunk(colours, 2).reshape(3, side, each, side, each).transpose(1, 3, 2, 4, 0)
    halves, nearness = _neighbours(side, each)
    theirs = shrunk(colours, each).reshape(3, -1).T[halves]  # patches, neighbours, 3
    doubling = _bell(2 * side, side, 0.4)
    heard = (doubling @ scores @ doubling.T).reshape(-1)[halves]
    absent = 1 - kept.reshape(-1)[halves // (4 * side) * side + halves % (2 * side) // 2]
    prior = -(theirs * theirs).sum(axis=2) / 2 - 30 * absent
    logits = pixels.reshape(side**2, each**2, 3) @ theirs.transpose(0, 2, 1)
    logits = logits + prior.reshape(side**2, 1, -1) + nearness
    weights = np.exp((logits - logits.max(axis=2, keepdims=True)).clip(min=-20))
    means = (weights @ heard.reshape(side**2, -1, 1)) / weights.sum(axis=2, keepdims=True)
    means = means.reshape(side, side, each, each).transpose(0, 2, 1, 3).reshape(side * each, -1)
    blur = _bell(side * each, side * each, SMOOTHING * each)
    return blur @ means @ blur.T


@cache
def _within(side: int, steps: int) -> Floats:
    return (np.abs(places(side)[:, None] - places(side)).max(axis=2) <= steps).astype(np.float32)


@cache
def _bell(points: int, sources: int, deviation: float) -> Floats:
    gaps = np.abs(centres(points)[:, None] * (sources / points) - centres(sources)) / deviation
    weights = np.exp(-(gaps.clip(max=4) ** 2) / 2) * (gaps < 4)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@cache
def _neighbours(side: int, each: int) -> tuple[Ints, Floats]:
    """Return the half-patches around each patch, and the log of their weight for its pixels."""
    steps = np.arange(-2 * NEAR, 2 * NEAR + 2)
    lines = (2 * np.arange(side)[:, None] + steps).clip(0, 2 * side - 1)
    halves = lines[:, None, :, None] * 2 * side + lines[None, :, None, :]
    squares = (centres(each)[:, None] / each - (steps + 0.5) / 2) ** 2
    logs = -(squares[:, None, :, None] + squares[None, :, None, :]) / (2 * REACH**2)
    return halves.reshape(side**2, -1), logs.reshape(each**2, -1).astype(np.float32)
