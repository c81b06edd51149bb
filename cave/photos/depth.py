"""Bring pixels of more than eight bits to eight, by a model's own range or else by a guess."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Levels = tuple[float, float]  # the values that become black and white

FULL = 0.0, 65535.0
FLAT = 1 / 6  # A photo that spans less of its usual range than this is stretched.
OUTLYING = 0.001  # This share of the values at each end may be dead or hot pixels.
SHADES = 16  # A picture with fewer different values may be a drawing or a mask.
_BAND = 250_000  # pixels
_CAMERA_WHITES = (255, 1023, 4095, 16383, 65535)  # of 8, 10, 12, 14 and 16 bits
# For each way of reading a sample's high byte, the one that reads its low byte.
_LOW_BYTES = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}


class Span(NamedTuple):
    """The range of a deep photo's values, and the levels that suit it alone."""

    low: float
    high: float
    levels: Levels


def span_of(bands: Iterable[NDArray[Any]], pixels: int) -> Span:
    """Guess the levels. Cameras store fewer bits unscaled, and instruments any unit at all."""
    step = 1 + 6 * (pixels // _BAND)  # It shares no factor with 3, so every channel counts.
    values = np.concatenate([band.ravel()[::step].copy() for band in bands])
    if not len(values := values[np.isfinite(values)]):
        return Span(0, 0, FULL)
    values = _measured(values)
    low, high = map(float, np.quantile(values, (OUTLYING, 1 - OUTLYING), method="nearest"))
    if low == high:
        low, high = float(values.min()), float(values.max())
    if floats := values.dtype.kind == "f":
        white = next((top for top in (1, 255, 65535) if high <= top * 1.05), high)
    else:
        white = next((top for top in _CAMERA_WHITES if high <= top), high)
        lows = values & 255
        if 255 < high <= 65535 and (not lows.any() or (lows == values >> 8).all()):
            return Span(low, high, FULL)  # Its eight bits were scaled up.
    eight_bits = white == 1 or (white == 255 and not (floats and (values % 1).any()))
    stretched = low < -0.05 * white or (high - low < FLAT * white and not eight_bits)
    return Span(low, high, (low, high) if stretched and high > low else (0, white))


def _measured(values: NDArray[Any]) -> NDArray[Any]:
    """Drop a value at either end that lies far from all others, as 0 or -9999 for no data does."""
    ends = float(values.min()), float(values.max())
    inner = values[(values > ends[0]) & (values < ends[1])]
    if len(np.unique(inner[:: 1 + len(inner) // 1000])) < SHADES:
        return values
    low, high = map(float, np.quantile(inner, (OUTLYING, 1 - OUTLYING), method="nearest"))
    far = [end for end in ends if FLAT * max(low - end, end - high) > high - low]
    return values[~np.isin(values, far)]


def fitted_levels(spans: Sequence[Span]) -> Levels | None:
    """Return one range for all these photos, or None if that would leave most of them flat."""
    lows, highs = np.array([span[:2] for span in spans]).T
    usual, (black, white) = np.median(highs - lows), np.array([s.levels for s in spans]).T
    if np.median(black) == 0 and usual >= FLAT * white.max():
        return 0, float(white.max())
    low, high = float(np.quantile(lows, 0.02)), float(np.quantile(highs, 0.98))
    margin = (high - low) / 20  # A defect may be hotter than any training photo.
    return (low - margin, high + margin) if usual > (high - low) / 16 else None


def scaled(values: NDArray[Any], levels: Levels) -> NDArray[np.uint8]:
    black, white = levels
    finite = np.nan_to_num(values.astype("f"), copy=False, nan=black, posinf=black, neginf=black)
    return (255 * ((finite.clip(black, white) - black) / (white - black))).round().astype(np.uint8)


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def grey_span(image: Image.Image) -> Span:
    return span_of((band for _, band in _bands(image)), image.width * image.height)


def deep_grey(image: Image.Image, levels: Levels | None) -> Image.Image:
    """Scale 16-bit, 32-bit or float grey, which `convert` would clip to white."""
    levels, hidden = levels or grey_span(image).levels, image.info.get("transparency")
    grey = Image.new("LA" if isinstance(hidden, int) else "L", image.size)
    for top, band in _bands(image):
        values = scaled(band, levels)
        if grey.mode == "LA":
            values = np.dstack([values, (band != hidden) * np.uint8(255)])
        grey.paste(Image.fromarray(values), (0, top))
    return grey


def load_deep_colour(
    image: Image.Image, reopen: Callable[[], Image.Image], levels: Levels | None = None
) -> Span | None:
    """Load 16-bit colour in full, and return its span. Pillow keeps only the high byte."""
    tiles, pixels = getattr(image, "tile", []), image.width * image.height
    modes = [tile.args if isinstance(tile.args, str) else _first(tile.args) for tile in tiles]
    image.load()
    if not (modes and image.mode.startswith("RGB") and all(m[-4:] in _LOW_BYTES for m in modes)):
        return None
    coarse = span_of((band[..., :3] * np.uint16(257) for _, band in _bands(image)), pixels)
    ample = coarse.high > _CAMERA_WHITES[-2] and coarse.high - coarse.low >= FLAT * FULL[1]
    # With few shades, the range may be wide only for the pixels that have no data.
    ample = ample and sum(map(bool, image.histogram()[:256])) >= SHADES
    if levels == FULL or (ample and not levels):
        return coarse
    again: Any = reopen()
    for number, (tile, mode) in enumerate(zip(tiles, modes, strict=True)):
        other = "RGBA" if mode == "LA;16B" else mode[:-4] + _LOW_BYTES[mode[-4:]]
        args = other if isinstance(tile.args, str) else (other, *tile.args[1:])
        again.tile[number] = tile._replace(args=args)
    channels = [1, 1, 1] if modes[0] == "LA;16B" else [0, 1, 2]

    def samples() -> Iterator[tuple[int, NDArray[Any]]]:
        for (top, high), (_, low) in zip(_bands(image), _bands(again), strict=True):
            yield top, high[..., :3].astype(np.uint16) << 8 | low[..., channels]

    span = span_of((band for _, band in samples()), pixels)
    if (levels := levels or span.levels) == FULL:
        return span
    table = scaled(np.arange(2**16), levels)
    alpha = image.getchannel("A") if image.mode == "RGBA" else None
    for top, band in samples():
        image.paste(Image.fromarray(table[band]), (0, top))
    # An alpha that is nowhere above the camera's range was stored unscaled too, or not at all.
    if alpha and np.max(alpha.getextrema()) > levels[1] // 256:
        image.putalpha(alpha)
    return span


def _bands(image: Image.Image) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield a few rows at a time, with the first one's number, since a full copy is large."""
    rows = max(1, _BAND // image.width)
    for top in range(0, image.height, rows):
        yield top, np.asarray(image.crop((0, top, image.width, min(top + rows, image.height))))


def _first(args: object) -> str:
    return str(args[0]) if isinstance(args, tuple) and args else ""
