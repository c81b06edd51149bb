"""Recognise a data set by its layout, and list its rows."""

from pathlib import Path

from cave_training.data.layouts import coco, csv_files, folders, imagenet3d, ood_cv, pascal
from cave_training.data.layouts.listing import Listing, visible
from cave_training.data.source import Source
from cave_training.errors import DataError

# A reader returns None for what is not its layout.
_READERS = (
    csv_files.read,
    pascal.read_pascal3d,
    pascal.read_occluded,
    pascal.read_parts,
    imagenet3d.read,
    ood_cv.read,
    ood_cv.read_challenge,
    coco.read,
    folders.read,
)


def list_rows(source: Source) -> Listing:
    if not source.path.exists():
        raise DataError(f"there is no file or folder {source.path}")
    path = source.path.resolve() if source.path.is_dir() else source.path
    for root in _inward(path):
        for read in _READERS:
            if listing := read(root, source):
                return listing
    raise DataError(
        f"{source.path} is not a layout that is known: give a CSV, a COCO JSON file, a folder "
        "with a folder of photos for each class, or a data set from docs/data.md"
    )


def _inward(path: Path) -> list[Path]:
    """An archive often unpacks into a folder of its own."""
    inside = visible(path)
    return [path, *(_inward(inside[0]) if len(inside) == 1 and inside[0].is_dir() else [])]
