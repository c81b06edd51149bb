"""Find files by the names that labels give them, at a cost that does not grow with namesakes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

_UPLOADED = re.compile(r"[0-9a-f]{8}-")  # Label Studio puts this before a file's name


class Names:
    def __init__(self, files: Iterable[Path]) -> None:
        """Index the files by name, and also by stem, since some tools leave the suffix out."""
        index = defaultdict(list)
        for file in files:
            for name in {_key(file.name), _key(file.stem)}:
                index[name].append(file)
        self._files, self._groups = dict(index), dict[str, _Namesakes]()

    def find(self, written: str, near: Path) -> list[Path]:
        """Return the files that another machine's path may mean: one, unless it is ambiguous.

        Of several with its name, the one that shares most folders with it wins, and then the one
        nearest to the label file, `near`.
        """
        path = written.replace("\\", "/")
        for text in path, unquote(re.sub(r"\?(?!d=).*", "", path)):
            *folders, name = PurePosixPath(_key(text)).parts or [""]
            names = [name, _UPLOADED.sub("", name, 1)]
            if not any(each in self._files for each in names) and (number := number_of(name)):
                names = self._padded.get(number, [])
            if not (names := [each for each in dict.fromkeys(names) if each in self._files]):
                continue
            if len(files := self._files[names[0]]) == 1:
                return files
            group = self._groups.setdefault(names[0], _Namesakes(files))
            return group.sharing(_upwards, folders[::-1]).sharing(_downwards, near.parts).best(near)
        return []

    @cached_property
    def _padded(self) -> dict[str, list[str]]:
        """The names that are numbers, by those without the zeros that a spreadsheet drops."""
        found = defaultdict(list)
        for name in self._files:
            if name.startswith("0") and (number := number_of(name)):
                found[number].append(name)
        return {number: names for number, names in found.items() if len(names) == 1}


class _Namesakes:
    """Files of one name, which remember how they were divided."""

    def __init__(self, files: list[Path]) -> None:
        self._files = files
        self._divided: dict[object, dict[str, _Namesakes]] = {}
        self._best: dict[frozenset[str], list[Path]] = {}

    def sharing(
        self, parts_of: Callable[[Path], Sequence[str]], parts: Sequence[str], depth: int = 0
    ) -> "_Namesakes":
        """Return those whose parts begin with most of these."""
        if len(self._files) == 1 or depth == len(parts):
            return self
        if (parts_of, depth) not in self._divided:
            groups = defaultdict(list)
            for file in self._files:
                groups["".join(parts_of(file)[depth : depth + 1])].append(file)
            self._divided[parts_of, depth] = {k: _Namesakes(own) for k, own in groups.items()}
        inner = self._divided[parts_of, depth].get(parts[depth])
        return inner.sharing(parts_of, parts, depth + 1) if inner else self

    def best(self, near: Path) -> list[Path]:
        if (words := _words(near)) not in self._best:
            # JPEGImages has the photos, and not a tool's drawing of the labels.
            ranks = [(len(words & _words(f)), f.parent.name == "JPEGImages") for f in self._files]
            top = max(ranks)
            self._best[words] = [f for f, r in zip(self._files, ranks, strict=True) if r == top]
        return self._best[words]


def number_of(name: str) -> str | None:
    """Return a name that is a number without its leading zeros, and with any suffix."""
    found = re.fullmatch(r"0*(\d+)(?:\.0)?(\.[a-z]+)?", name)
    return found and found[1] + (found[2] or "")


def _key(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _upwards(file: Path) -> Sequence[str]:
    return [_key(part) for part in file.parts[-2::-1]]


def _downwards(file: Path) -> Sequence[str]:
    return file.parts


def _words(path: Path) -> frozenset[str]:
    """Return a path's words, which link annotations/val/1.xml and val.csv to images/val/1.jpg."""
    return frozenset(re.findall("[a-z]+", _key(str(path.with_suffix("")))))
