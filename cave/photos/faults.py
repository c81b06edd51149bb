"""Say why a photo did not decode. Pillow's decoders call almost every cause damage."""

import contextlib
import io
from collections.abc import Iterator
from functools import cache

import numpy as np
from PIL import Image, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from cave.errors import (
    CaveError,
    OutOfMemoryError,
    PhotoError,
    PhotoTooLargeError,
    UnsupportedFormatError,
    quoted,
)

BYTES_A_PIXEL = 8  # the most that a decoder needs
_COMPRESSIONS = {34712: "JPEG 2000", 34887: "LERC", 50001: "WebP", 50002: "JPEG XL"}
_OPTIONAL = {34925: "lzma", 50000: "zstd"}  # libtiff may have been built without these

# An editor's history can take megabytes. The limit on all of a PNG's text still holds.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


@contextlib.contextmanager
def decoding(source: object, pixels: float) -> Iterator[None]:
    """Turn a decoder's errors into ours. `pixels` is how many the photo has, or may have."""
    try:
        yield
    except CaveError:
        raise
    except Image.DecompressionBombError:
        raise PhotoTooLargeError("the image has too many pixels: send a smaller one") from None
    except Exception as error:
        raise _cause(error, source, pixels) from error


def _cause(error: Exception, source: object, pixels: float) -> CaveError:
    if "MAX_TEXT" in str(error):
        most = PngImagePlugin.MAX_TEXT_MEMORY >> 20
        return PhotoTooLargeError(f"the PNG has over {most} MB of metadata: save it without that")
    if isinstance(source, bytes) and (lacking := _lacking_for_tiff(source)):
        return UnsupportedFormatError(
            f"this TIFF has {lacking}, which is not supported: save it as a PNG, "
            "or as an 8-bit or 16-bit TIFF with LZW or ZIP"
        )
    if isinstance(error, UnidentifiedImageError):
        return PhotoError(
            "the image's header is damaged or cut short: save it again, and send it as binary"
        )
    if isinstance(error, MemoryError) or "memory" in str(error).lower() or not _has_room(pixels):
        return OutOfMemoryError("decoding ran out of memory: try again, or scale down")
    return PhotoError(
        f"the image is damaged or truncated ({quoted(error, 100)}): save or send it again"
    )


def _has_room(pixels: float) -> bool:
    """Say whether the pixels fit in memory. libjpeg and libwebp call a lack of it damage."""
    try:
        np.empty(int(min(pixels, 1e9) * BYTES_A_PIXEL), np.uint8)  # never touched, so it is free
    except MemoryError:
        return False
    return True


def _lacking_for_tiff(content: bytes) -> str:
    try:
        tags = TiffImagePlugin.ImageFileDirectory_v2(content[: 16 if content[2] == 43 else 8])
        (file := io.BytesIO(content)).seek(tags.next)
        tags.load(file)
        code = tags[TiffImagePlugin.COMPRESSION]
        if code in _COMPRESSIONS or code not in TiffImagePlugin.COMPRESSION_INFO:
            return f"{_COMPRESSIONS.get(code, f'type {code:d}')} compression"
        if code in _OPTIONAL and not _can_write(_OPTIONAL[code]):
            return f"{_OPTIONAL[code].upper()} compression"
        TiffImagePlugin.TiffImageFile(io.BytesIO(content))
    except Exception as error:  # Any error but this one means no TIFF, or a damaged header.
        if "unknown pixel mode" in str(error):
            bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))
            return f"{len(bits)} channels of {bits[0]} bits"
    return ""


@cache
def _can_write(compression: str) -> bool:
    try:
        Image.new("L", (1, 1)).save(io.BytesIO(), "TIFF", compression=compression)
    except OSError:
        return False
    return True
