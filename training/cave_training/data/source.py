"""Where the data is, and how to read it. Each call's keywords and flags follow from this."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from cave_training.arguments import Flag, Several

Layout = Literal["coco", "yolo", "voc", "csv", "folders", "leaves"]


@dataclass(frozen=True)
class Source:
    path: Path
    subset: Annotated[
        str | None, Option(help="Read only this part, such as Pascal3D+'s imagenet.")
    ] = None
    pascal3d: Annotated[
        Path | None, Option(help="Pascal3D+'s root, for an occluded set's viewpoints.")
    ] = None
    skip_bad: Annotated[Flag, Option(help="List bad rows and photos, and go on without them.")] = (
        False
    )
    layout: Annotated[
        Layout | None,
        Option(help="Read DATA only this way. With leaves, the innermost folders are the classes."),
    ] = None
    background: Annotated[
        Several[Path],
        Option(metavar="DIR", help="More photos with none of the classes. It may be given again."),
    ] = ()
    group: Annotated[
        str | None,
        Option(
            metavar="COLUMN_OR_PATTERN",
            help="What marks photos of one thing, which must stay together: a column, or a regular "
            "expression for the part of the file's name that they share.",
        ),
    ] = None
    scoring: bool = False  # whether those with no split are to be scored, and not learnt from

    def flags(self) -> list[str]:
        """For a command that we suggest, so that it reads the same rows."""
        words = ["--skip-bad"] if self.skip_bad else []
        for name in "layout", "subset", "group":
            if value := getattr(self, name):
                words += [f"--{name}", value]
        return words
