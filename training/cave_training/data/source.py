"""Where the data is, and how to read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Layout = Literal["coco", "yolo", "voc", "csv", "folders", "leaves"]


@dataclass(frozen=True)
class Source:
    path: Path
    subset: str | None = None
    pascal3d: Path | None = None  # where an occluded set's viewpoints come from
    skip_bad: bool = False
    layout: Layout | None = None  # by default, it is recognised
    backgrounds: tuple[Path, ...] = ()  # folders of photos with none of the classes
    scoring: bool = False  # whether those with no split are to be scored, and not learnt from

    def flags(self) -> list[str]:
        """For a command that we suggest, so that it reads the same rows."""
        words = ["--skip-bad"] if self.skip_bad else []
        for flag, value in ("--layout", self.layout), ("--subset", self.subset):
            if value:
                words += [flag, value]
        return words
