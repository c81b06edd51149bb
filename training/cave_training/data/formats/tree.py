"""The files under a data set's folder, and which of them a label means."""

import fnmatch
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, filterfalse
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from cave.photos.decoding import PHOTO_SUFFIXES
from cave.photos.walking import real, visible, walk
from cave_training.data.formats.mask_files import Masks, find_masks

_UPLOADED = re.compile(r"[0-9a-f]{8}-")  # Label Studio puts this before a file's name


class Tree:
    """The files under a folder, which is walked only when they are first needed."""

    def __init__(self, root: Path, ignore: Sequence[str] = (), top: Path | None = None) -> None:
        """Leave out what matches `ignore`, whose patterns are of names or of paths from `top`."""
        self.root, self._ignore, self._top = root, ignore, top or root
        self.ignored: list[Path] = []

    def within(self, name: str) -> "Tree":
        return Tree(self.root / name, self._ignore, self._top)

    def ignores(self, path: Path) -> bool:
        if not self._ignore:
            return False
        parts = path.relative_to(self._top).parts if path.is_relative_to(self._top) else [path.name]
        names = {*parts, *accumulate(parts, "{}/{}".format)}
        return any(p.rstrip("/") in names or fnmatch.filter(names, p) for p in self._ignore)

    @cached_property
    def walked(self) -> tuple[list[Path], list[Path]]:
        files, loops = walk(self.root)
        self.ignored = list(filter(self.ignores, files))
        return list(filterfalse(self.ignores, files)), loops

    @cached_property
    def photos(self) -> list[Path]:
        masks = self.masks.files
        return [path for path in self.with_suffix(*PHOTO_SUFFIXES) if path not in masks]

    @cached_property
    def masks(self) -> Masks:
        return find_masks(self.with_suffix(*PHOTO_SUFFIXES), self.root)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.walked[0] if path.suffix.lower() in suffixes]

    def named(self, written: str, near: Path) -> list[Path]:
        """Return the photos that another machine's path may mean: one, unless it is ambiguous.

        Of several with its name, the one that shares most folders with it wins, and then the one
        nearest to the label file, `near`.
        """
        path = written.replace("\\", "/")
        for text in path, unquote(re.sub(r"\?(?!d=).*", "", path)):
            *folders, name = PurePosixPath(_key(text)).parts or [""]
            if found := self._by_name.get(name) or self._by_name.get(_UPLOADED.sub("", name, 1)):
                ranks = {
                    photo: (
                        _shared(reversed(folders), reversed(Path(_key(str(photo))).parts[:-1])),
                        _shared(near.parts, photo.parts),
                        len(_words(near) & _words(photo)),
                        photo.parent.name == "JPEGImages",  # and not a tool's drawing of the labels
                    )
                    for photo in found
                }
                best = max(ranks.values())
                return [photo for photo in found if ranks[photo] == best]
        return []

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """The photos by file name, and also by stem, since some tools leave the suffix out."""
        index = defaultdict(list)
        for photo in self.photos:
            for name in photo.name, photo.stem:
                index[_key(name)].append(photo)
        return index


def _key(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _shared(ours: Iterable[str], theirs: Iterable[str]) -> int:
    """Count the leading parts that two paths have in common."""
    same = [a == b for a, b in zip(ours, theirs, strict=False)]
    return [*same, False].index(False)


def _words(path: Path) -> set[str]:
    """Return a path's words, which link annotations/val/1.xml and val.csv to images/val/1.jpg."""
    return set(re.findall("[a-z]+", _key(str(path.with_suffix("")))))


def inward(path: Path) -> list[Path]:
    """Return `path` and each lone folder nested in it, as an archive often unpacks into one."""
    inside = visible(path)
    deeper = len(inside) == 1 and inside[0].is_dir() and not path.is_relative_to(real(inside[0]))
    return [path, *(inward(inside[0]) if deeper else [])]
