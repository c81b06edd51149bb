"""Turn any of Pillow's modes into the sRGB picture that a person sees."""

import contextlib
import io

from PIL import Image, ImageCms

from cave.photos.depth import Levels, deep_grey, is_deep_grey

_SRGB = ImageCms.createProfile("sRGB")


def to_eight_bits(image: Image.Image, levels: Levels | None) -> Image.Image:
    """Convert the image to L, LA, RGB, RGBA or CMYK, which Pillow can resize smoothly."""
    if is_deep_grey(image):
        return deep_grey(image, levels)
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
