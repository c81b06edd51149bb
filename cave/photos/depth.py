"""Bring pixels of more than eight bits to eight, at the brightness that they were meant to have."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_BAND = 250_000  # pixels
_CAMERA_WHITES = (255, 1023, 4095, 16383)  # of 8, 10, 12 and 14 bits
# For each way of reading a sample's high byte, the one that reads its low byte.
_LOW_BYTES = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}


def white_of(samples: NDArray[Any]) -> int:
    """Guess white for 16-bit samples. Cameras store fewer bits unscaled, and seldom say so."""
    return _white([samples])


def load_deep_colour(image: Image.Image, reopen: Callable[[], Image.Image]) -> Image.Image:
    """Load 16-bit colour in full. Pillow keeps only the high byte, which a camera leaves near 0."""
    tiles = getattr(image, "tile", [])
    modes = [tile.args if isinstance(tile.args, str) else _first(tile.args) for tile in tiles]
    image.load()
    if not (modes and image.mode.startswith("RGB") and all(m[-4:] in _LOW_BYTES for m in modes)):
        return image
    if max(band[..., :3].max() for _, band in _bands(image)) > _CAMERA_WHITES[-1] >> 8:
        return image
    again: Any = reopen()
    for number, (tile, mode) in enumerate(zip(tiles, modes, strict=True)):
        other = "RGBA" if mode == "LA;16B" else mode[:-4] + _LOW_BYTES[mode[-4:]]
        args = other if isinstance(tile.args, str) else (other, *tile.args[1:])
        again.tile[number] = tile._replace(args=args)
    channels = [1, 1, 1] if modes[0] == "LA;16B" else [0, 1, 2]

    def samples() -> Iterator[tuple[int, NDArray[Any]]]:
        for (top, high), (_, low) in zip(_bands(image), _bands(again), strict=True):
            yield top, high[..., :3].astype(np.uint16) << 8 | low[..., channels]

    if (white := _white(band for _, band in samples())) == 65535:
        return image
    levels = (np.arange(white + 1) * 255 / white).round().astype(np.uint8)
    alpha = image.getchannel("A") if image.mode == "RGBA" else None
    for top, band in samples():
        image.paste(Image.fromarray(levels[band]), (0, top))
    # An alpha that is nowhere above the camera's range was stored unscaled too, or not at all.
    if alpha and np.max(alpha.getextrema()) > white >> 8:
        image.putalpha(alpha)
    return image


def deep_grey(image: Image.Image) -> Image.Image:
    """Scale 16-bit, 32-bit or float grey, which `convert` would clip to white."""
    peak = max(float(_finite(band).max()) for _, band in _bands(image))
    if image.mode.startswith("I;16") or (image.mode == "I" and 255 < peak <= 65535):
        white = float(_white(band for _, band in _bands(image)))
    else:  # take the usual range that fits
        white = next((top for top in (1, 255, 65535) if peak <= top * 1.05), peak)
    hidden = image.info.get("transparency")
    grey = Image.new("LA" if isinstance(hidden, int) else "L", image.size)
    for top, band in _bands(image):
        levels = (_finite(band) * (255 / white)).round().clip(0, 255).astype(np.uint8)
        if grey.mode == "LA":
            levels = np.dstack([levels, (band != hidden) * np.uint8(255)])
        grey.paste(Image.fromarray(levels), (0, top))
    return grey


def _white(bands: Iterable[NDArray[Any]]) -> int:
    peak, shifted, repeated = 0, True, True
    for samples in bands:
        peak, low = max(peak, samples.max()), samples & 255
        shifted, repeated = shifted and not low.any(), repeated and (low == samples >> 8).all()
    if peak > 255 and (shifted or repeated):
        return 65535  # a dark photo, whose eight bits were scaled up
    return next((white for white in _CAMERA_WHITES if peak <= white), 65535)


def _bands(image: Image.Image) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield a few rows at a time, with the first one's number, since a full copy is large."""
    rows = max(1, _BAND // image.width)
    for top in range(0, image.height, rows):
        yield top, np.asarray(image.crop((0, top, image.width, min(top + rows, image.height))))


def _finite(band: NDArray[Any]) -> NDArray[np.float32]:
    return np.nan_to_num(band.astype(np.float32), copy=False, posinf=0, neginf=0)


def _first(args: object) -> str:
    return str(args[0]) if isinstance(args, tuple) and args else ""
