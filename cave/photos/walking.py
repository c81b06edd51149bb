"""Find the files under a folder, through its links too."""

import errno
import os
from pathlib import Path

_LITTER = (
    *("__MACOSX", "Thumbs.db", "desktop.ini", "$RECYCLE.BIN", "System Volume Information"),
    *("@eaDir", "#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot", "@__thumb"),  # a NAS's
    "lost+found",
)


def visible(folder: Path) -> list[Path]:
    """List a folder's entries, without those that operating systems leave behind."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in entries if path.name[0] != "." and path.name not in _LITTER]


def walk(root: Path, skip: Path | None = None) -> tuple[list[Path], list[Path]]:
    """List the visible files that are not under `skip`, and the links that form a loop."""
    files, loops, skipped = [], [], skip and real(skip)

    def enter(folder: Path, above: list[Path]) -> None:
        for path in visible(folder):
            if path.is_dir():
                if any(place.is_relative_to(real(path)) for place in above):
                    loops.append(path)
                elif real(path) != skipped:
                    enter(path, [*above, real(path)])
            elif _leads_to_itself(path):
                loops.append(path)
            else:
                files.append(path)

    enter(root, [real(root)])
    return files, loops


def real(path: Path) -> Path:
    """Resolve a path's links. Unlike `Path.resolve`, it does not raise at a loop."""
    return Path(os.path.realpath(path))


def _leads_to_itself(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        return error.errno == errno.ELOOP
    return False
