"""Tell which way an object faces, from where the finder's tokens lie within its outline."""

import numpy as np

from cave.arrays import Floats, unit
from cave.close_ups.finder import Found
from cave.close_ups.windows import TINY, centres, crop, places

COLUMNS, ROWS = 4, 3  # of the grid on which the tokens are pooled
ASPECT = 0.4  # the weight of the outline's proportions, where the tokens have 1
AZIMUTHS = np.arange(0, 360, 22.5)  # A class's compass has a row of weights for each.
NEAR = 50  # degrees around the best of those, which refine it


def layout_of(found: Found) -> Floats:
    """Return a unit vector (ROWS, COLUMNS, C + 2), whose mirror image has its columns reversed."""
    window, shot, _, tokens = found.looks[-1]
    cover = crop(found.outline, window, (shot.side, shot.side)).ravel() * shot.kept + TINY
    spots = places(shot.side)
    on = spots[cover >= 0.4 * cover.max()]
    low, size = on.min(axis=0) - 0.5, np.ptp(on, axis=0) + 1
    across, down = (
        np.exp(-2 * ((spots[:, axis] - low[axis]) / size[axis] * n - centres(n)[:, None]) ** 2)
        for axis, n in enumerate((COLUMNS, ROWS))
    )
    pooled = (down[:, None] * across * cover) @ (tokens - cover @ tokens / cover.sum())
    angle = 1.5 * np.log(size[0] / size[1])
    shape = np.full((ROWS, COLUMNS, 2), (np.cos(angle), np.sin(angle))) / (ROWS * COLUMNS) ** 0.5
    both = np.concatenate([pooled / (np.linalg.norm(pooled) + TINY), ASPECT * shape], axis=2)
    return unit(both.ravel()).reshape(both.shape).astype(np.float32)


def gaps(first: Floats | float, second: Floats | float) -> Floats:
    """Return the signed angles from `second` to `first`, in degrees."""
    return np.asarray((np.subtract(first, second) + 180) % 360 - 180)


def azimuth_of(scores: Floats) -> float:
    """Return the azimuth that some `scores`, one for each of `AZIMUTHS`, point to."""
    turns = gaps(AZIMUTHS, best := AZIMUTHS[scores.argmax()])
    weights = (scores - np.median(scores)).clip(min=0) * (np.abs(turns) < NEAR) + TINY
    return float((best + weights @ turns / weights.sum()) % 360)
