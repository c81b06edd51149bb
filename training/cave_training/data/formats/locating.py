"""Find each row's photo on this machine, when the labels hold another machine's paths."""

import os
import re
from dataclasses import replace
from pathlib import Path

from cave.errors import quoted
from cave.photos.walking import real, visible
from cave_training.data.formats.listing import Listing
from cave_training.data.formats.tree import Tree
from cave_training.data.table import MASK_COLUMNS, Row

_OF_PHOTOS = re.compile(r"(images?|imgs?|photos|pictures)$|^train$", re.IGNORECASE)
TRIED = 20  # rows whose paths show which folder they start from


def locate_photos(listing: Listing, tree: Tree) -> None:
    """Look by name for each photo that is not at its path, but never take another row's photo."""
    # Path.is_file raises at a name that is too long, as a signed URL may be.
    here = {path for path in set(map(as_written, listing.rows)) if os.path.isfile(path)}  # noqa: PTH113
    meant = {real(path): path for path in here}  # each claimed photo, and the path that claimed it

    def located(row: Row) -> list[Row]:
        path = as_written(row)
        if not row.text("image") or "\0" in row.text("image"):
            return [row]
        if path not in here:
            found = tree.named(str(path), real(row.file))
            if len(found) > 1:
                both = " or ".join(quoted(p.relative_to(tree.root), 200) for p in found[:2])
                cause = f"{quoted(row.text('image'), 200)} could be {both}: give its folder too"
                listing.problems.append(row.problem(cause))
                return []
            if found and (photo := real(found[0])) not in meant:
                meant[photo] = path
                listing.note(
                    "photos were not at their paths, and were found by name", found[0].name
                )
            if found and meant[real(found[0])] == path:
                path = found[0]
        cells = {"image": str(path)}
        for column in filter(row.text, MASK_COLUMNS):
            if not os.path.isfile(mask := as_written(row, column)):  # noqa: PTH113
                # Among masks of one name, the photo's folders tell which is meant.
                found = tree.masks_named(str(mask), path)
                cells[column] = str(found[0] if len(found) == 1 else mask)
        return [replace(row, cells=row.cells | cells)]

    for rows in listing.objects, listing.extra, listing.backgrounds, listing.ignored:
        rows[:] = [each for row in rows for each in located(row)]


def home_of(listing: Listing) -> Path:
    """Return the folder in which to look for the photos of a label file that was given as DATA."""
    root = real(listing.root)
    # To walk all of a home or a disk would be slow, and might find a stranger's photo.
    above = [folder for folder in root.parents[:3] if not Path.home().is_relative_to(folder)]
    names = [row.text("image").replace("\\", "/") for row in listing.rows[:TRIED]]
    if root.name.lower() in ("annotations", "labels"):
        return root.parent

    def holds(folder: Path) -> bool:
        return 2 * sum(os.path.isfile(folder / name) for name in names) > len(names)  # noqa: PTH113

    if found := next(filter(holds, [root, *above]), None):
        return found
    beside = [each for each in visible(above[0]) if each.is_dir()] if above else []
    beside = [each for each in beside if holds(each) or _OF_PHOTOS.search(each.name)]
    return above[0] if beside and not Tree(root).photos else root


def as_written(row: Row, column: str = "image") -> Path:
    return row.file.absolute().parent / row.text(column).replace("\\", "/")
