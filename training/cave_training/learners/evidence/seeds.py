"""Guess which patches are the object, from a few that surely are and many that surely are not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.stats import rankdata
from sklearn.linear_model import Ridge

from cave.arrays import Bools, Floats, Ints, unit
from cave.close_ups.finder import Look
from cave.photos.framing import Frame
from cave_training.data.dataset import Object

SURE_OBJECT, SURE_GROUND = 0.88, 0.45  # quantiles of a photo's saliency
RIM_GROUND = 0.8  # A patch on the photo's rim is background up to this quantile.
# An object's outline is less dense than this on the rim, relative to everywhere,
# and the tokens inside and outside it have less than this cosine.
MOST_ON_RIM, MOST_ALIKE = 0.45, 0.68
MOST_ALIKE_BY_RIM = 0.55  # A guess that comes from the rim keeps off it in any photo.
RIM_TOKENS, NEAREST = 1000, 0.98  # A patch is compared with so many, and this quantile counts.
RIDGE = 1.0
UNKNOWN = -1.0


class Glance(NamedTuple):
    """The first look at one object, and what is known of each of its patches."""

    item: Object
    frame: Frame
    look: Look
    rim: Bools
    attention: Floats
    points: Ints  # the patches that hold a keypoint
    most: Floats  # the share of the patch that its labels leave to the object
    exact: bool  # whether `most` comes from a mask


class Guess(NamedTuple):
    """A linear score of tokens, which is over 0 on the object."""

    slope: Floats
    middle: float
    ground: Floats  # the mean token of the background
    clear: bool  # whether it sets an object apart


def best_guess(glances: Sequence[Glance]) -> Guess:
    """Go by the class token's attention, or else by what is unlike the photos' rims.

    Attention passes over a plain object on a busy ground.
    """
    if (attended := _guess(glances, [each.attention for each in glances], MOST_ALIKE)).clear:
        return attended
    rims = np.concatenate([each.look.tokens[each.rim] for each in glances])
    rims = unit(np.random.default_rng(0).permutation(rims)[:RIM_TOKENS])
    unlike = [-np.quantile(unit(each.look.tokens) @ rims.T, NEAREST, axis=1) for each in glances]
    return other if (other := _guess(glances, unlike, MOST_ALIKE_BY_RIM)).clear else attended


def is_labelled(item: Object) -> bool:
    """Tell whether the data says where the object is."""
    return item.outlined or len(item.keypoints) > 2


def _guess(glances: Sequence[Glance], saliencies: Sequence[Floats], most_alike: float) -> Guess:
    kept = np.concatenate([each.look.shot.kept > 0 for each in glances])
    tokens = np.concatenate([each.look.tokens for each in glances])[kept]
    seeds = np.concatenate(list(map(_seeds, glances, saliencies)))[kept]
    sure, penalty = seeds != UNKNOWN, RIDGE * tokens.var(axis=0).mean()
    weights = 1 + seeds[sure]
    slope = Ridge(penalty * weights.sum()).fit(tokens[sure], seeds[sure], weights).coef_
    low, high = (
        np.average(tokens[sure] @ slope, weights=own + 1e-9) for own in (2 - weights, weights - 1)
    )
    gap = max(high - low, 1e-6)
    slope, middle = (slope / gap).astype(np.float32), float((low + high) / 2 / gap)

    on, rim = tokens @ slope > middle, np.concatenate([each.rim for each in glances])[kept]
    on_rim = on[rim].mean() / max(on.mean(), 1e-6)
    alike = unit(on @ tokens) @ unit(~on @ tokens) if on.any() else 1
    clear = bool(on_rim < MOST_ON_RIM and alike < most_alike)
    return Guess(slope, middle, tokens[seeds <= 0].mean(axis=0), clear)


def _seeds(glance: Glance, saliency: Floats) -> Floats:
    """Mark each patch with 1 if it is on the object, with 0 if it is not, or as UNKNOWN."""
    if glance.exact:
        return glance.most
    kept, rim = glance.look.shot.kept.reshape(glance.look.shot.side, -1) > 0, glance.rim
    smooth = gaussian_filter(saliency.reshape(kept.shape) * kept, 0.7)
    smooth = smooth / gaussian_filter(1.0 * kept, 0.7).clip(min=1e-6)
    ranks, within = np.zeros(kept.size), kept.ravel() & (glance.most > 0.5)
    ranks[within] = rankdata(smooth.ravel()[within]) / max(within.sum(), 1)
    # Less of a box is background than of a photo.
    ground = SURE_GROUND / 2 if is_labelled(glance.item) else SURE_GROUND
    seeds = np.where((ranks < ground) | (rim & (ranks < RIM_GROUND)), 0, UNKNOWN)
    seeds[(ranks > SURE_OBJECT) & ~rim] = seeds[glance.points] = 1
    return seeds
