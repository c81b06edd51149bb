"""Decide what may be replaced: only what CAVE wrote and nobody has changed, and never an input."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cave.errors import OutputError
from cave.outputs.seal import digest, is_intact, sealed, sealed_json
from cave.outputs.staging import check_writable, put_files


def check_inputs(paths: Iterable[Path], inputs: Iterable[Path]) -> None:
    there = {_identity(path): path for path in paths if path.exists()}
    for source in inputs if there else ():
        if source.exists() and (path := there.get(_identity(source))):
            raise OutputError(f"{path} is one of the inputs: choose another place to write")


def check_file(path: Path, force: bool = True, inputs: Iterable[Path] = ()) -> None:
    check_inputs([path], inputs)
    check_writable(path)
    if path.exists() and not path.is_file():
        raise OutputError(f"{path} is not a file: choose another place to write")
    if content := path.exists() and path.read_bytes():
        if not is_intact(content):
            raise not_ours(path)
        if not force:
            raise OutputError(f"{path} exists: add --force to replace it")


def write_file(path: Path, content: bytes, force: bool = True) -> None:
    check_file(path, force)
    put_files({path: sealed(content)})


def not_ours(path: Path) -> OutputError:
    return OutputError(
        f"{path} is not a file as CAVE wrote it, so it is never replaced: "
        "move it, or choose another place to write"
    )


def read_index(path: Path) -> dict[str, Any] | None:
    """Read the JSON file that lists a folder's others, if there is one. Its seal must be intact."""
    if not path.exists():
        return None
    with suppress(OSError, ValueError):
        if is_intact(content := path.read_bytes()) and "files" in (index := json.loads(content)):
            return dict(index)
    raise not_ours(path)


@dataclass(frozen=True)
class SharedFolder:
    """A result of several files, in a folder that may also hold the user's."""

    path: Path
    index: str  # the JSON file that has the others' checksums
    patterns: Collection[str]  # the patterns of the names that the others may have

    def check(self, force: bool, inputs: Iterable[Path] = ()) -> None:
        check_writable(self.path / self.index)
        check_inputs([self.path / self.index, *self._present()], inputs)
        self._vouched()
        if (self.path / self.index).exists() and not force:
            raise OutputError(f"{self.path} already holds {self.index}: add --force to replace it")

    def write(self, index: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """Write a result, and delete an earlier one's other files, or they would pass for new."""
        contents = {self.path / name: new for name, new in files.items()}
        earlier = self._vouched()
        sums = {name: digest(content) for name, content in files.items()}
        put_files(contents | {self.path / self.index: sealed_json({**index, "files": sums})})
        for path in set(earlier) - set(contents):
            path.unlink()

    def _present(self) -> list[Path]:
        return sorted({path for pattern in self.patterns for path in self.path.glob(pattern)})

    def _vouched(self) -> list[Path]:
        """List an earlier result's files, and raise an error at any that is the user's."""
        index = read_index(self.path / self.index) or {"files": {}}
        for path in (present := self._present()):
            if not path.is_file() or digest(path.read_bytes()) != index["files"].get(path.name):
                raise not_ours(path)
        return present


def _identity(path: Path) -> tuple[int, int]:
    """Identify a file through any link, and in any letter case that the file system ignores."""
    facts = path.stat()
    return facts.st_dev, facts.st_ino
