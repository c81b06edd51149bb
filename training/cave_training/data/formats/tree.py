"""The files under a data set's folder, and which of them a label means."""

import fnmatch
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, filterfalse
from pathlib import Path

from cave.photos.decoding import PHOTO_SUFFIXES
from cave.photos.walking import real, visible, walk
from cave_training.data.formats.mask_files import Masks, find_masks
from cave_training.data.formats.names import Names


class Tree:
    """The files under a folder, which is walked only when they are first needed."""

    def __init__(
        self, root: Path, ignore: Sequence[str] = (), top: Path | None = None, guess: bool = True
    ) -> None:
        """Leave out what matches `ignore`, whose patterns are of names or of paths from `top`.

        Unless it may `guess`, only pictures that are named as masks are taken for those.
        """
        self._guess = guess
        self.root, self._ignore, self._top = root, ignore, top or root
        self.ignored: list[Path] = []

    def within(self, name: str) -> "Tree":
        return Tree(self.root / name, self._ignore, self._top, self._guess)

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
        return find_masks(self.with_suffix(*PHOTO_SUFFIXES), self.root, self._guess)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.walked[0] if path.suffix.lower() in suffixes]

    def named(self, written: str, near: Path) -> list[Path]:
        """Return the photos that a label file `near` them may mean: one, unless it is ambiguous."""
        return self._photo_names.find(written, near)

    def masks_named(self, written: str, near: Path) -> list[Path]:
        return self._mask_names.find(written, near)

    @cached_property
    def _photo_names(self) -> Names:
        return Names(self.photos)

    @cached_property
    def _mask_names(self) -> Names:
        return Names(sorted(self.masks.files))


def inward(path: Path) -> list[Path]:
    """Return `path` and each lone folder nested in it, as an archive often unpacks into one."""
    inside = visible(path)
    deeper = len(inside) == 1 and inside[0].is_dir() and not path.is_relative_to(real(inside[0]))
    return [path, *(inward(inside[0]) if deeper else [])]
