"""Read the text that people write or export, and make it safe to show."""

import math
import re
import tomllib
from typing import Any

from charset_normalizer import from_bytes

from cave.errors import quoted

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode(raw: bytes) -> str:
    # Only the fit of the bytes may count: judged as prose, names in mixed scripts look garbled.
    fits = from_bytes(
        raw,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=ENCODINGS,
        preemptive_behaviour=False,
    )
    if (best := fits.best()) is None:
        raise UnicodeError("it is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8")
    return str(best)


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML, and raise a ValueError for every fault."""
    try:
        values = tomllib.loads(text)
        repr(values)  # dotted keys nest without any recursion in the parser
    except RecursionError:
        raise ValueError("its values are nested too deeply") from None
    return values


def version_fault(found: object, newest: int) -> str:
    """Say why a file of this version cannot be read, if so. People also write "1" and 1.0."""
    text = str(found).strip().removesuffix(".0")
    if text in map(str, range(1, newest + 1)):
        return ""
    if text.isdecimal() and float(text) > newest:
        return f"has version {quoted(text)}, and this release reads {newest}: upgrade cave-xai"
    return f"has version {quoted(found)}, which no release has had: write version = {newest}"


def without_overrides(text: str) -> str:
    """Spell out the codes that reverse the text after them, so that a name cannot mislead."""
    return re.sub("[\u202a-\u202e\u2066-\u2069]", lambda code: ascii(code[0])[1:-1], text)
