"""Tell the masks among a folder's pictures from its photos, and pair them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

FORMATS = ["PNG", "BMP", "TIFF", "GIF", "JPEG"]
_WORDS = r"(masks?|gt|ground[ _-]?truths?|seg|segmentations?|labels?|annotations?)"
_FOLDER = re.compile(rf"(.*[ _-])?{_WORDS}", re.IGNORECASE)
_ENDING = re.compile(rf"[ _.-]{_WORDS}([ _-]?\d+)?$", re.IGNORECASE)
FLAT = 0.85  # At least this share of a mask's pixels have one of its few commonest values.


class Masks(NamedTuple):
    by_photo: dict[Path, list[Path]]
    stray: list[Path]  # with no photo
    unclear: dict[Path, list[Path]]  # each with the photos that it may belong to

    @property
    def files(self) -> set[Path]:
        return {*self.stray, *self.unclear, *(m for own in self.by_photo.values() for m in own)}


def find_masks(pictures: Sequence[Path], root: Path) -> Masks:
    """Pair photos with masks. These must also look like masks, so a class may be called "masks"."""
    stems = defaultdict(set)
    for path in pictures:
        stems[path.parent, path.stem].add(path.suffix.lower())

    def named_so(path: Path) -> bool:
        folders = path.relative_to(root).parts[:-1]
        beside = path.suffix.lower() == ".png" and len(stems[path.parent, path.stem]) > 1
        return beside or bool(_ENDING.search(path.stem)) or any(map(_FOLDER.fullmatch, folders))

    masks = {path for path in pictures if named_so(path) and _is_flat(path)}
    photos: dict[str, list[Path]] = defaultdict(list)
    for path in pictures:
        photos[path.stem.casefold()] += [] if path in masks else [path]
    found = Masks(defaultdict(list), [], {})
    for mask in sorted(masks):
        own = photos[mask.stem.casefold()] or photos[_ENDING.sub("", mask.stem).casefold()]
        ranks = {photo: _nearness(mask, photo) for photo in own}
        if len(best := [photo for photo in own if ranks[photo] == max(ranks.values())]) > 1:
            found.unclear[mask] = best
        else:
            (found.by_photo[best[0]] if best else found.stray).append(mask)
    # With no pair at all they are photos, such as drawings in a class called "labels".
    return found if found.by_photo or found.unclear else Masks({}, [], {})


def is_mask_folder(name: str, picture: Path) -> bool:
    """Judge a folder by its name and one picture. Drawings in a class "labels" are not masks."""
    return bool(_FOLDER.fullmatch(name)) and "label" not in name.lower() and _is_flat(picture)


def _nearness(mask: Path, photo: Path) -> tuple[bool, int]:
    return mask.parent == photo.parent, len(set(mask.parts[:-1]) & set(photo.parts[:-1]))


def _is_flat(path: Path) -> bool:
    try:
        with Image.open(path, formats=FORMATS) as image:
            small = image.resize((64, 64), Image.Resampling.NEAREST).convert("L")
    except Exception:  # It is then read as a photo, and its fault is reported there.
        return False
    counts = np.sort(np.bincount(np.asarray(small).ravel()))
    return bool(counts[-6:].sum() >= FLAT * counts.sum())
