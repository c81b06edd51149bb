"""Find each row's photo on this machine, when the labels hold another machine's paths."""

import os
from dataclasses import replace
from pathlib import Path

from cave.errors import quoted
from cave.photos.walking import real
from cave_training.data.formats.listing import Listing
from cave_training.data.formats.tree import Tree
from cave_training.data.table import Row


def locate_photos(listing: Listing, tree: Tree) -> None:
    """Look by name for each photo that is not at its path, but never take another row's photo."""
    # Path.is_file raises at a name that is too long, as a signed URL may be.
    here = {path for path in set(map(_as_written, listing.rows)) if os.path.isfile(path)}  # noqa: PTH113
    meant = {real(path): path for path in here}  # each claimed photo, and the path that claimed it

    def located(row: Row) -> list[Row]:
        path = _as_written(row)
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
        return [replace(row, cells=row.cells | {"image": str(path)})]

    for rows in listing.objects, listing.extra, listing.backgrounds, listing.ignored:
        rows[:] = [each for row in rows for each in located(row)]


def _as_written(row: Row) -> Path:
    return row.file.absolute().parent / row.text("image").replace("\\", "/")
