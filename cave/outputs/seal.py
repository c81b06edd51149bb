"""A file's own checksum, kept inside it, which shows that CAVE wrote it and nobody changed it."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

BLANK = "cave-seal-" + "0" * 16  # a text puts this where its format has room for a remark
_SEAL = re.compile(rb"cave-seal-[0-9a-f]{16}")


def sealed(content: bytes) -> bytes:
    """Fill in the last blank with the seal. A picture has no blank, so its seal is appended."""
    before, blank, after = content.rpartition(BLANK.encode())
    if not blank:
        before, after = content, b""
    return b"%scave-seal-%s%s" % (before, digest(before + after)[:16].encode(), after)


def sealed_json(content: Mapping[str, Any]) -> bytes:
    text = json.dumps({**content, "seal": BLANK}, indent=1, ensure_ascii=False)
    return sealed(f"{text}\n".encode())


def is_intact(content: bytes) -> bool:
    if not (found := list(_SEAL.finditer(content))):
        return False
    start, end = found[-1].span()
    return sealed(content[:start] + BLANK.encode() + content[end:]) == content


def is_ours(path: Path) -> bool:
    return path.is_file() and is_intact(path.read_bytes())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
