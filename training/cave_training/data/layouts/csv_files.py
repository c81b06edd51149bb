"""A CSV of objects, and the optional files beside it."""

from pathlib import Path

from cave_training.data.layouts.listing import Listing
from cave_training.data.source import Source
from cave_training.data.table import Row, read_table


def read(path: Path, source: Source) -> Listing | None:
    path = path / "objects.csv" if path.is_dir() else path
    if not path.is_file() or path.suffix.lower() == ".json":
        return None
    listing = Listing("CSV", path.parent)

    def beside(name: str, *required: str) -> list[Row]:
        other = path.with_name(name)
        return (
            read_table(other, required, listing.problems)
            if other.exists() and other != path
            else []
        )

    listing.objects = read_table(path, ["image", "class"], listing.problems)
    listing.extra = beside("unposed.csv", "image", "class")
    listing.backgrounds = beside("background.csv", "image")
    listing.ignored = beside("ignore.csv", "image", "x0", "y0", "x1", "y1")
    return listing
