"""Crop and paste by windows. A window is (x0, y0, x1, y1) on the canvas, and need not be whole."""

from collections.abc import Sequence

import numpy as np

from cave.arrays import Floats

TINY = 1e-6
BAND = 32  # rows


def ramp(values: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """Rise from 0 at `low` to 1 at `high`. Unlike a threshold, it does not jump on rounding."""
    return ((values - low) / (high - low)).clip(0, 1)


def centres(count: int) -> Floats:
    return np.arange(count, dtype=np.float32) + 0.5


def places(side: int) -> Floats:
    """Return the (x, y) of each square's centre in a grid, row by row."""
    return np.stack(np.meshgrid(centres(side), centres(side)), axis=-1).reshape(-1, 2)


def square(centre: Floats, side: Floats) -> Floats:
    return np.concatenate([centre - side / 2, centre + side / 2], axis=-1)


def around(shape: Sequence[int]) -> Floats:
    """Return the square window that just holds a canvas of `shape` (H, W)."""
    size = np.array(shape[::-1], np.float32)
    return square(size / 2, size.max())


def sampling(low: Floats, high: Floats, count: int, length: int) -> Floats:
    """Return bilinear weights (count, length) that use only the pixels from `low` to `high`."""
    step, pixels = (high - low) / count, centres(length)
    gaps = np.abs((low + centres(count) * step).reshape(count, 1) - pixels)
    weights = (1 - gaps / np.maximum(step, 1)).clip(min=0) * ((pixels > low) * (pixels < high))
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), TINY)


def crop(planes: Floats, window: Floats, shape: tuple[int, int]) -> Floats:
    """Resize a window of `planes` (..., H, W) to `shape`. What lies beyond their edge is 0."""
    if isinstance(window, np.ndarray) and isinstance(planes, np.ndarray):  # This only saves time.
        rows = _resampled(planes, window[1], window[3], shape[0]).swapaxes(-1, -2)
        return _resampled(rows, window[0], window[2], shape[1]).swapaxes(-1, -2)
    down = sampling(window[1], window[3], shape[0], planes.shape[-2])
    across = sampling(window[0], window[2], shape[1], planes.shape[-1])
    return down @ planes @ across.T


def paste(values: Floats, window: Floats, shape: tuple[int, int]) -> Floats:
    """Undo `crop`: stretch a square of `values` over its window, on a canvas of `shape`."""
    scale = values.shape[-1] / (window[2:] - window[:2])
    ends = np.array(shape[::-1], np.float32) - window[:2]
    return crop(values, np.concatenate([-window[:2] * scale, ends * scale]), shape)


def sources(marked: Floats, window: Floats, factor: int, shape: tuple[int, int]) -> Floats:
    """Say how much of each pixel `crop` puts in the `marked` squares, of `factor` pixels each."""
    side, lines = len(marked), []
    for axis, length in zip((1, 0), shape, strict=True):
        weights = sampling(window[axis], window[axis + 2], side * factor, length)
        weights = weights.reshape(side, factor, length).sum(axis=1)
        lines.append(weights / np.maximum(weights.sum(axis=0), TINY))
    return lines[0].T @ marked @ lines[1]


def shrunk(values: Floats, factor: int) -> Floats:
    """Average `values` (..., H, W) over squares of `factor` pixels."""
    down, across = (
        np.repeat(np.eye(length // factor, dtype=np.float32), factor, axis=1) / factor
        for length in values.shape[-2:]
    )
    return down @ values @ across.T


def bounds(mask: Floats) -> Floats:
    """Return the window around a mask (H, W) of values from 0 to 1."""
    lows, highs = [], []
    for line in mask.max(axis=0), mask.max(axis=1):
        length = line.shape[0]
        sums = np.tri(length, dtype=np.float32)
        lows.append((1 - sums @ line).clip(min=0).sum())
        highs.append(length - (1 - line @ sums).clip(min=0).sum())
    return np.stack([*lows, *highs])


def _resampled(planes: Floats, low: Floats, high: Floats, count: int) -> Floats:
    """Multiply by `sampling`'s weights, band by band, since all but their diagonal is zero."""
    first, last = np.clip([np.floor(low), np.ceil(high)], 0, planes.shape[-2]).astype(int).tolist()
    weights = sampling(low - first, high - first, count, last - first)
    result = np.zeros(
        (*planes.shape[:-2], count, planes.shape[-1]), np.result_type(weights, planes)
    )
    for start in range(0, count, BAND):
        band = weights[start : start + BAND]
        if used := np.flatnonzero(band.any(axis=0)).tolist():
            rows = planes[..., first + used[0] : first + used[-1] + 1, :]
            np.matmul(
                band[:, used[0] : used[-1] + 1], rows, out=result[..., start : start + BAND, :]
            )
    return result
