"""Turn any of Pillow's modes into the sRGB picture that a person sees."""

import contextlib
import io

import numpy as np
from PIL import Image, ImageCms

_SRGB = ImageCms.createProfile("sRGB")


def to_eight_bits(image: Image.Image) -> Image.Image:
    """The image as L, LA, RGB, RGBA or CMYK: modes that Pillow can resize smoothly."""
    if image.mode == "F" or image.mode.startswith("I"):
        return _deep_grey(image)
    if image.mode == "CMYK":
        return image
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return image if image.mode == mode else image.convert(mode)


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Apply the colour profile to an eight-bit image, and lay any transparency on white."""
    alpha = None
    if image.mode.endswith("A"):
        alpha = image.getchannel("A")
        image = image.convert(image.mode[:-1])
    if profile:
        # Viewers ignore a profile that is damaged or made for another mode, so we do too.
        with contextlib.suppress(ImageCms.PyCMSError, OSError):
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            image = ImageCms.profileToProfile(image, source, _SRGB, outputMode="RGB") or image
    image = image.convert("RGB")
    if alpha is None:
        return image
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha)


def _deep_grey(image: Image.Image) -> Image.Image:
    """Scale 16-bit, 32-bit or float grey, which `convert` would clip to white."""
    stored = np.asarray(image)
    values = np.nan_to_num(stored.astype(np.float32), copy=False, posinf=0, neginf=0)
    # Only 16-bit files say what white is. For the rest, take the usual range that fits.
    peak = float(values.max())
    ranges = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
    white = next((top for top in ranges if peak <= top * 1.05), peak)
    values *= 255 / white
    grey = Image.fromarray(values.round(out=values).clip(0, 255, out=values).astype(np.uint8))
    if isinstance(hidden := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(stored != hidden).convert("L"))
    return grey
