"""Open a photo, check it against the limits, and decode the part that is needed."""

import hashlib
import io
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image

from cave.errors import (
    PhotoError,
    PhotoTooLargeError,
    PhotoTooSmallError,
    UnsupportedFormatError,
    quoted,
)
from cave.photos.box import MIN_SIDE, Box
from cave.photos.colour import to_eight_bits, to_srgb
from cave.photos.depth import (
    Levels,
    Span,
    grey_span,
    is_deep_grey,
    load_deep_colour,
    scaled,
    span_of,
)
from cave.photos.faults import decoding

pi_heif.register_heif_opener()
Image.init()

PhotoSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

FORMATS = ("JPEG", "PNG", "WebP", "AVIF", "HEIC", "TIFF", "BMP", "GIF")
PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif"),
    *(".heic", ".heif", ".hif", ".tif", ".tiff", ".bmp", ".gif"),
}
_PLUGINS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")

# What makes stored pixels upright, by EXIF orientation: (swap the axes, mirror x, mirror y).
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 40_000_000
    max_jpeg_megapixels: float = 210  # higher, because a JPEG decodes at reduced size
    max_megapixels: float = 110
    max_tiles: int = 100  # for a model with a normal class; each takes a pass through the network

    def check_tiles(self, count: int) -> None:
        if count > self.max_tiles:
            raise PhotoTooLargeError(
                f"this model would read the image in {count:,} tiles, and the limit is "
                f"{self.max_tiles:,}: send it at the size of the training photos, give a box, "
                "or raise CAVE_MAX_TILES"
            )

    def check_bytes(self, count: int) -> None:
        if count > self.max_bytes:
            raise self.too_many_bytes()

    def too_many_bytes(self) -> PhotoTooLargeError:
        return PhotoTooLargeError(
            f"the image is over the limit of {self.max_bytes:,} bytes: send a smaller file"
        )


# Pillow's own guard is global, and would refuse photos that our limits allow.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, int(Limits.max_jpeg_megapixels * 1e6))


class Photo:
    """A photo whose header has been read. Its pixels are decoded by `crop`."""

    hidden: Sequence[Box] = ()  # the boxes that are greyed out

    def __init__(
        self,
        source: PhotoSource,
        limits: Limits | None = None,
        admit: Callable[[int], object] | None = None,
    ) -> None:
        """Open the photo. `admit` gets the number of pixels before decoding, and may block."""
        limits = limits or Limits()
        if isinstance(source, str | os.PathLike):
            with decoding(None, 0):
                source = _read(Path(source), limits)
        self._source = source if isinstance(source, bytes) else _as_image(source)
        self._given = source if isinstance(source, bytes) else None
        if isinstance(self._source, bytes):
            limits.check_bytes(len(self._source))
        with decoding(self._source, limits.max_megapixels * 1e6):
            image = self._open()
        _check_size(image, limits)
        if admit:
            admit(image.width * image.height)
        with decoding(self._source, image.width * image.height):
            self._colour_span = None
            if isinstance(self._source, bytes) and image.format in ("PNG", "TIFF"):
                self._colour_span = load_deep_colour(image, self._open)
            self._turn = _TURNS.get(_orientation(image), (False, False, False))
            content = self._source if isinstance(self._source, bytes) else image.tobytes()
            self.drafts = False  # whether decoding it smaller is faster
            if isinstance(self._source, bytes) and _is_jpeg(image):
                self._source, self.drafts = _with_end_marker(self._source), True
        # A PNG may keep its EXIF last, so that reading it decoded the pixels. Don't do so twice.
        self._image = None if _is_jpeg(image) else image
        self._drafted: dict[float, Image.Image] = {}  # a JPEG's pixels, by their scale
        self.size = (image.height, image.width) if self._turn[0] else image.size
        self.sha256 = hashlib.sha256(content).hexdigest()

    @property
    def turned(self) -> bool:
        """Whether its EXIF orientation swaps the stored width and height."""
        return self._turn[0]

    def span(self) -> Span | None:
        """Return the range of its values, if it has more than eight bits."""
        if self._image and is_deep_grey(self._image):
            with decoding(self._source, math.prod(self.size)):
                return grey_span(self._image)
        return self._colour_span

    def crop(self, region: Box, size: tuple[int, int], levels: Levels | None = None) -> Image.Image:
        """Return `region` of the upright photo, in sRGB, resized to `size`.

        `levels` scale a photo of more than eight bits, in place of a guess.
        """
        swap, mirror_x, mirror_y = self._turn
        (x0, y0, x1, y1), (width, height) = region, self.size
        if mirror_x:
            x0, x1 = width - x1, width - x0
        if mirror_y:
            y0, y1 = height - y1, height - y0
        if swap:
            x0, y0, x1, y1, size = y0, x0, y1, x1, (size[1], size[0])

        with decoding(self._source, width * height):
            image, shrink = self._image or self._open(), 1.0
            if levels and self._colour_span and levels != self._colour_span.levels:
                load_deep_colour(image := self._open(), self._open, levels)
            if self.drafts:
                shrink = _draft(image, max(size[0] / (x1 - x0), size[1] / (y1 - y0)))
                image = self._drafted.get(shrink, image)
            image.load()
            if self.drafts:
                self._drafted[shrink] = image
            profile = image.info.get("icc_profile")
            window = (x0 * shrink, y0 * shrink, x1 * shrink, y1 * shrink)
            part = to_eight_bits(image, levels).resize(size, Image.Resampling.BILINEAR, window)
            part = to_srgb(part, profile)

        if swap:
            part = part.transpose(Image.Transpose.TRANSPOSE)
        if mirror_x:
            part = part.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if mirror_y:
            part = part.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        part.info.clear()
        return part

    def file(self) -> bytes:
        """Return the file that the photo came from, or else a file of its pixels."""
        if self._given is not None:
            return self._given
        encoded = io.BytesIO()
        if self._image and is_deep_grey(self._image):  # The model may have its own levels.
            self._image.save(encoded, "TIFF")
        else:
            self.crop(Box(0, 0, *self.size), self.size).save(encoded, "PNG", compress_level=1)
        return encoded.getvalue()

    def _open(self) -> Image.Image:
        if not isinstance(self._source, bytes):
            return self._source
        if not self._source:
            raise PhotoError("the image is empty (0 bytes): send the photo's file")
        if not (plugins := _plugins_for(self._source)):
            raise UnsupportedFormatError(
                f"this is not a supported image format: send {', '.join(FORMATS)}"
            )
        return Image.open(io.BytesIO(self._source), formats=plugins)


def stored_size(content: bytes) -> tuple[int, int]:
    """Return the size that a file's header gives, or one pixel if the header is bad."""
    try:
        return Image.open(io.BytesIO(content), formats=_plugins_for(content)).size
    except Exception:  # `Photo` will say what is wrong
        return 1, 1


def _read(path: Path, limits: Limits) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limits.max_bytes + 1)
    except OSError as error:
        raise PhotoError(f"cannot read {quoted(path, 200)}: {error.strerror}") from None


def _as_image(source: Image.Image | NDArray[Any]) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if not isinstance(source, np.ndarray):
        raise PhotoError(
            f"a photo is a path, bytes, a PIL image or an array, not {type(source).__name__}"
        )
    array = source[..., 0] if source.ndim == 3 and source.shape[2] == 1 else source
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise PhotoError(f"an array must be height × width, by 3 or 4 channels, not {source.shape}")
    if array.dtype != np.uint8:
        white = {"f": 1, "b": 1}.get(array.dtype.kind, 65535 if array.dtype == np.uint16 else 255)
        if array.dtype.kind not in "fbiu" or not (array.min() >= 0 and array.max() <= white):
            raise PhotoError(f"an array of {array.dtype} must hold values from 0 to {white}")
        if array.dtype == np.uint16 and array.ndim == 2:
            return Image.fromarray(array)
        guessed = array.dtype == np.uint16 and array.shape[2] == 3
        array = scaled(array, span_of([array], array.size // 3).levels if guessed else (0, white))
    return Image.fromarray(array)


def _is_jpeg(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO")


def _with_end_marker(jpeg: bytes) -> bytes:
    """Add the end marker that some cameras leave off, unless pixels are missing too."""
    end = b"\xff\xd9"
    if jpeg.rfind(end) > jpeg.rfind(b"\xff\xda"):  # the start of the last scan
        return jpeg
    # If no pixel is missing, then what follows the data changes nothing.
    trials = [
        Image.open(io.BytesIO(jpeg + fill + end), formats=["JPEG"])
        for fill in (b"", bytes(range(255)) * 16)
    ]
    if trials[0].info.get("progressive"):  # a cut in its later scans would not show in a draft
        return jpeg
    for image in trials:
        image.draft(None, (1, 1))
    return jpeg + end if trials[0].tobytes() == trials[1].tobytes() else jpeg


def _plugins_for(data: bytes) -> list[str]:
    """List the allowed plugins that know the file's signature. Others, like EPS, must not run."""
    if data.startswith(b"BM") and any(data[15:18]):  # This is text, and not a BMP header's length.
        return []
    tests = {name: Image.OPEN[name][1] for name in _PLUGINS if name in Image.OPEN}
    return [name for name, test in tests.items() if test and test(data[:16]) is True]


def _check_size(image: Image.Image, limits: Limits) -> None:
    name = f"the image is {image.width}×{image.height} px"
    most = limits.max_jpeg_megapixels if _is_jpeg(image) else limits.max_megapixels
    if image.width * image.height > most * 1e6:
        raise PhotoTooLargeError(f"{name}, over the limit of {most:g} megapixels: scale it down")
    if min(image.size) < MIN_SIDE:
        raise PhotoTooSmallError(f"{name}: each side needs at least {MIN_SIDE} px")


def _orientation(image: Image.Image) -> int:
    if image.format in ("TIFF", "HEIF"):  # their plugins turn the pixels themselves
        return 1
    if image.format == "PNG":
        image.load()  # It loads here, so that damaged pixels are not mistaken for damaged EXIF.
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show a photo with malformed EXIF as it is stored
        return 1


def _draft(image: Image.Image, scale: float) -> float:
    """Ask for a JPEG at no less than about `scale`, and return the scale that it will have."""
    width = image.width
    # A little enlarging is worth it: a 4,032 px photo then decodes at a quarter, not a half.
    wanted = [max(1, math.floor(side * scale * 0.95)) for side in image.size]
    drafted = image.draft(None, (wanted[0], wanted[1]))
    return drafted[1][2] / width if drafted else 1.0
