"""Tell the masks among a folder's pictures from its photos, and pair them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

FORMATS = ["PNG", "BMP", "TIFF", "GIF", "JPEG"]
_WORDS = r"(masks?|gt|ground[ _-]?truths?|seg|segmentations?|labels?|annotations?)"
_FOLDER = re.compile(rf"(.*[ _-])?{_WORDS}", re.IGNORECASE)
_ENDING = re.compile(rf"[ _.-]{_WORDS}([ _-]?\d+)?$", re.IGNORECASE)
_AFFIXES = [
    re.compile(r"(?P<stem>.+?)[ _.-]*(?P<affix>[a-z]+)\d{0,2}$"),
    re.compile(r"(?P<affix>[a-z]+)[ _.-]+(?P<stem>.+)"),
]
FLAT = 0.85  # At least this share of a mask's pixels have one of its few commonest values.
TRIED = 8  # pictures of a folder that must look like masks, if no name says that they are


class Masks(NamedTuple):
    by_photo: dict[Path, list[Path]]
    stray: list[Path]  # with no photo
    unclear: dict[Path, list[Path]]  # each with the photos that it may belong to

    @property
    def files(self) -> set[Path]:
        return {*self.stray, *self.unclear, *(m for own in self.by_photo.values() for m in own)}


class _Look(NamedTuple):
    size: tuple[int, int]
    flat: bool
    grey: bool
    ground: int  # its commonest grey level


def find_masks(pictures: Sequence[Path], root: Path, guess: bool) -> Masks:
    """Pair photos with masks. These must look like masks, so a class may be called "masks".

    With `guess`, a mask needs no telling name, if it has a twin that is plainly a photo.
    """
    by_stem = defaultdict(list)
    for path in pictures:
        by_stem[path.stem.casefold()].append(path)
    named = {folder for folder in {path.parent for path in pictures} if _is_named(folder, root)}
    others = {path.with_suffix("") for path in pictures if path.suffix.lower() != ".png"}

    def named_so(path: Path) -> bool:
        beside = path.suffix.lower() == ".png" and path.with_suffix("") in others
        return beside or path.parent in named or bool(_ENDING.search(path.stem))

    masks = {path for path in pictures if named_so(path) and _look(path).flat}
    if guess:
        masks.update(_unnamed([path for path in pictures if path not in masks], by_stem))
    found = Masks(defaultdict(list), [], {})
    twins = cache(lambda stem: _Twins([p for p in by_stem.get(stem, ()) if p not in masks]))
    for mask in sorted(masks):
        best = next(filter(None, (twins(stem).nearest(mask) for stem, _ in _stems(mask))), [])
        if len(best) > 1:
            found.unclear[mask] = best
        else:
            (found.by_photo[best[0]] if best else found.stray).append(mask)
    # With no pair at all they are photos, such as drawings in a class called "labels".
    return found if found.by_photo or found.unclear else Masks({}, [], {})


def is_mask_folder(name: str, picture: Path) -> bool:
    """Judge a folder by its name and one picture. Drawings in a class "labels" are not masks."""
    return bool(_FOLDER.fullmatch(name)) and "label" not in name.lower() and _look(picture).flat


def is_empty(mask: Path) -> bool:
    try:
        with Image.open(mask, formats=FORMATS) as image:
            levels = np.asarray(image if len(image.getbands()) == 1 else image.convert("L"))
    except (OSError, ValueError):  # Its fault is reported when it is read.
        return False
    return bool(levels.min() == levels.max() < 128)


class _Twins:
    """The photos of one stem."""

    def __init__(self, photos: list[Path]) -> None:
        self._photos, self._under = photos, defaultdict(list)
        for photo in photos:
            for folder in {photo.parent, *photo.parts[:-1]}:
                self._under[folder].append(photo)

    def nearest(self, mask: Path) -> list[Path]:
        """Return those beside the mask, or else those that share most of its folders' names."""
        if mask.parent in self._under:
            return self._under[mask.parent]
        folders = set(mask.parts[:-1])
        # Its rarest folder rules most of them out, so that many namesakes cost little.
        some = min(filter(None, map(self._under.get, folders)), key=len, default=self._photos)
        ranks = [len(folders.intersection(photo.parts[:-1])) for photo in some]
        most = max(ranks, default=0)
        return [photo for photo, rank in zip(some, ranks, strict=True) if rank == most]


def _unnamed(pictures: Sequence[Path], by_stem: dict[str, list[Path]]) -> Iterator[Path]:
    """Yield the pictures of each folder whose names add to other pictures', if they are masks."""
    groups = defaultdict(list)
    for path in pictures:
        for stem, affix in _stems(path):
            if twin := next((each for each in by_stem.get(stem, ()) if each != path), None):
                groups[path.parent, affix, path.suffix].append((path, twin, stem))
                break
    for group in groups.values():
        tried = group[:: -(-len(group) // TRIED)]
        if all(_marks(path, [twin, by_stem[stem][-1]]) for path, twin, stem in tried):
            paths = [path for path, _, _ in group]
            if not all(map(is_empty, paths)) or paths[0].suffix.lower() not in (".jpg", ".jpeg"):
                yield from (path for path in paths if _look(path).flat)


def _marks(mask: Path, twins: Sequence[Path]) -> bool:
    """Tell a mask from another photo of that name. A drawing or a scan is on white paper."""
    if not (look := _look(mask)).flat or look.ground > 200:
        return False
    return any(
        twin.size == look.size and (not twin.flat or (look.grey and not twin.grey))
        for twin in map(_look, twins)
    )


def _stems(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each stem that a mask's photo may have, with what the mask's name adds to it."""
    yield (stem := path.stem.casefold()), ""
    if ending := _ENDING.search(stem):
        yield stem[: ending.start()], ending[1]
    for pattern in _AFFIXES:
        if found := pattern.match(stem):
            yield found["stem"], found["affix"]


def _is_named(folder: Path, root: Path) -> bool:
    return any(map(_FOLDER.fullmatch, folder.relative_to(root).parts))


def _look(path: Path) -> _Look:
    try:
        with Image.open(path, formats=FORMATS) as image:
            size, small = image.size, image.resize((64, 64), Image.Resampling.NEAREST)
            levels = np.asarray(small if len(small.getbands()) == 1 else small.convert("L"))
            colours = np.asarray(small.convert("RGB"))
    except Exception:  # It is then read as a photo, and its fault is reported there.
        return _Look((0, 0), False, False, 0)
    levels = np.nan_to_num(levels)  # An instrument's NaN would equal no value, not even itself.
    values, counts = np.unique(levels, return_counts=True)
    flat = np.sort(counts)[-6:].sum() >= FLAT * counts.sum()
    grey = small.mode == "P" or np.ptp(colours, axis=2).max() < 8
    return _Look(
        size, bool(flat), bool(grey), int(colours[levels == values[counts.argmax()]].min())
    )
