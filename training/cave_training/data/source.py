"""Where the data is, and how to read it. Each call's keywords and flags follow from this."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from cave.errors import OptionError, quoted
from cave_training.arguments import Flag, Several
from cave_training.data.dataset import Dataset

Layout = Literal["coco", "yolo", "voc", "csv", "cvat", "labelme", "folders", "leaves", "masks"]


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
        Option(help="Read DATA only this way. The classes may be the innermost folders or masks."),
    ] = None
    background: Annotated[
        Several[Path],
        Option(metavar="DIR", help="More photos with none of the classes. It may be given again."),
    ] = ()
    group: Annotated[
        str | None,
        Option(
            metavar="COLUMN_OR_PATTERN",
            help="What marks photos of one subject, which must stay together: a column, or a "
            "regular expression for the part of the file's name that they share.",
        ),
    ] = None
    column: Annotated[
        Several[str],
        Option(metavar="ROLE=NAME", help="A table's column for image, class, split, x0 and so on."),
    ] = ()
    relabel: Annotated[
        Several[str],
        Option(metavar="OLD=NEW", help="Rename or confirm a class. With no NEW, leave it out."),
    ] = ()
    splits: Annotated[
        Several[str],
        Option(
            metavar="NAME=SPLIT", help="What a top folder or a split column's value stands for."
        ),
    ] = ()
    class_from: Annotated[
        str | None,
        Option(
            metavar="PATTERN", help="A regular expression for the class in a photo's file name."
        ),
    ] = None
    ignore: Annotated[
        Several[str],
        Option(
            metavar="PATTERN", help="Leave out the files and folders whose names or paths match."
        ),
    ] = ()
    scoring: bool = False  # whether background photos with no split are scored, and not learnt
    with_copies: bool = False  # whether a photo that was saved again elsewhere is let through
    read: Dataset | None = field(default=None, compare=False)  # if it has been read already

    def flags(self) -> list[str]:
        """Return the flags that make a suggested command read the same rows."""
        words = ["--skip-bad"] if self.skip_bad else []
        for name in "layout", "subset", "pascal3d", "group", "class_from":
            if value := getattr(self, name):
                words += [f"--{name.replace('_', '-')}", str(value)]
        for name in "column", "relabel", "splits", "ignore":
            words += [f"--{name}={value}" for value in getattr(self, name)]
        return words

    def pairs(self, name: Literal["column", "relabel", "splits"]) -> dict[str, str]:
        """Parse an option's KEY=VALUE entries. Only a class's name keeps its capitals."""
        for entry in (each for each in getattr(self, name) if "=" not in each):
            raise OptionError(f"--{name} needs an equals sign, and {quoted(entry)} has none")
        halves = (entry.split("=", 1) for entry in getattr(self, name))
        return {(k if name == "relabel" else k.casefold()).strip(): v.strip() for k, v in halves}
