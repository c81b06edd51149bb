"""A folder of photos for each class, perhaps under `train`, `val` and `test`."""

from collections.abc import Iterator
from pathlib import Path

from cave.photos.decoding import PHOTO_SUFFIXES
from cave_training.data.dataset import SPLIT_NAMES
from cave_training.data.layouts.listing import Listing, row, visible
from cave_training.data.source import Source

BACKGROUND = "_background"


def read(root: Path, source: Source) -> Listing | None:
    tops = [path for path in visible(root) if path.is_dir()]
    # A class may be called "train", but then it holds photos, and has other classes beside it.
    split = all(path.name.lower() in SPLIT_NAMES for path in tops) and any(
        inner.is_dir() for path in tops for inner in visible(path)
    )
    if not tops or (len(tops) == 1 and not split and any(p.is_dir() for p in visible(tops[0]))):
        return None
    listing = Listing("class folders", root)
    for parent in tops if split else [root]:
        cells = {"split": parent.name} if split else {}
        for folder in visible(parent):
            photos = list(_photos(folder, listing))
            if not folder.is_dir():
                listing.problems += [
                    f"{photo} is in no class's folder: move it" for photo in photos
                ]
                continue
            if not photos:
                listing.notes[f"folders with no photos were left out, such as {folder.name}"] += 1
            rows = listing.backgrounds if folder.name.lower() == BACKGROUND else listing.objects
            rows += [row(p, "", cells | {"image": p, "class": folder.name}) for p in photos]
    return listing if listing.objects else None


def _photos(path: Path, listing: Listing) -> Iterator[Path]:
    if path.is_dir():
        for inner in visible(path):
            yield from _photos(inner, listing)
    elif path.suffix.lower() in PHOTO_SUFFIXES or not path.suffix:
        yield path
    else:
        listing.notes[f"{path.suffix.lower()} files were left out, since they are not photos"] += 1
