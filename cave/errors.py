"""Every error that CAVE raises on purpose. A message names the cause and the remedy."""

from pydantic import ValidationError

UPGRADE = "If an earlier release had it, CHANGELOG.md says what to use now"


class CaveError(Exception):
    """The root of the family. `code` is stable, and is what HTTP clients see."""

    code = "error"


class PhotoError(CaveError):
    """A photo is missing, empty, damaged or truncated."""

    code = "bad_image"


class UnsupportedFormatError(PhotoError):
    code = "unsupported_format"


class PhotoTooLargeError(PhotoError):
    code = "image_too_large"


class PhotoTooSmallError(PhotoError):
    code = "image_too_small"


class OptionError(CaveError):
    """An option has a value that cannot be used."""

    code = "bad_option"


class OutputError(OptionError):
    """A result cannot be written, or would take the place of something that must be kept."""


class NotFoundError(CaveError):
    """The model has no such class or concept."""

    code = "not_found"


class BundleError(CaveError):
    """A bundle is missing, damaged or too new, or cannot be written."""

    code = "bad_bundle"


class DeviceError(CaveError):
    """The device that was asked for does not work."""

    code = "bad_device"


class OutOfMemoryError(CaveError):
    """One call ran out of memory. The model is still usable."""

    code = "out_of_memory"


class ServiceError(CaveError):
    """A service cannot be reached, or refuses for a reason of its own, which `code` names."""

    def __init__(self, message: str, code: str = "unreachable", status: int | None = None) -> None:
        super().__init__(message)
        self.code, self.status = code, status


def quoted(value: object, limit: int = 60) -> str:
    """Escape a user's text and cut it short, so that it can go in a message."""
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "…")


def describe(error: ValidationError) -> str:
    """Describe the first few faults that pydantic found, on one line, without the input."""
    faults = []
    for fault in error.errors()[:5]:
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            message = "unknown name"
        place = ".".join(map(str, fault["loc"]))
        faults.append(f"{quoted(place)}: {message}" if place else message)
    return "; ".join(faults)
