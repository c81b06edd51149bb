"""Pictures and heatmaps as text, for JSON and for pages."""

import base64
import io
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import putchunk

from cave.arrays import Floats
from cave.errors import OutputError
from cave.schema import about

HeatmapEncoding = Literal["png", "npy", "none"]


@dataclass(frozen=True)
class Heatmap:
    encoding: Annotated[Literal["png", "npy"], about("8-bit grey, or exact float32.")]
    width: Annotated[int, about("The map's width in pixels.")]
    height: Annotated[int, about("The map's height in pixels.")]
    scale: Annotated[float, about("A PNG's value is `pixel / 255 * scale`.")]
    data: Annotated[str, about("The file, in base64.")]


def encode_map(values: Floats, encoding: HeatmapEncoding) -> Heatmap | None:
    if encoding == "none":
        return None
    encoded, scale = io.BytesIO(), 1.0
    if encoding == "npy":
        np.save(encoded, values)
    else:
        scale = float(values.max())
        pixels = values * np.float32(255 / max(scale, 1e-30))
        encoded.write(_grey_png(np.add(pixels, 0.5, out=pixels).astype(np.uint8)))
    height, width = values.shape
    return Heatmap(encoding, width, height, scale, _base64(encoded))


def _grey_png(pixels: NDArray[np.uint8]) -> bytes:
    """Encode a smooth map as a PNG, with each row as its difference from the one above.

    Pillow would try every filter on each row, which takes most of its time.
    """
    height, width = pixels.shape
    rows = np.full((height, 1 + width), 2, np.uint8)  # 2 names that filter
    rows[0, 1:], rows[1:, 1:] = pixels[0], pixels[1:] - pixels[:-1]
    header = struct.pack(">2I5B", width, height, 8, 0, 0, 0, 0)
    file = io.BytesIO(b"\x89PNG\r\n\x1a\n")
    file.seek(0, io.SEEK_END)
    for kind, content in (b"IHDR", header), (b"IDAT", isal_zlib.compress(rows, 1)), (b"IEND", b""):
        putchunk(file, kind, content)
    return file.getvalue()


def data_uri(picture: Image.Image, kind: str, quality: int = 85, **options: Any) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, kind, quality=quality, **options)
    return f"data:image/{kind.lower()};base64,{_base64(encoded)}"


def picture_in(uri: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))


def _base64(content: io.BytesIO) -> str:
    return base64.b64encode(content.getbuffer()).decode()


def picture_file(picture: Image.Image, path: Path, **options: Any) -> bytes:
    """In the format that the suffix of `path` names."""
    encoded = io.BytesIO()
    try:
        picture.save(encoded, Image.registered_extensions()[path.suffix.lower()], **options)
    except (OSError, ValueError, KeyError):
        raise OutputError(f"cannot write {path}: end its name with .png or .jpg") from None
    return encoded.getvalue()
