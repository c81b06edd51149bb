"""Where the data is, and how to read it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Source:
    path: Path
    subset: str | None = None
    pascal3d: Path | None = None  # where an occluded set's viewpoints come from
    skip_bad: bool = False
