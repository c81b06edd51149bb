"""Write beside the target, then rename, so that a failure leaves nothing half done behind."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from cave.errors import OutputError


def put_files(files: Mapping[Path, bytes], tag: str = "", durable: bool = True) -> None:
    """Write all the files before any takes its place. Concurrent writers each need a `tag`."""
    targets = {Path(os.path.realpath(path)): content for path, content in files.items()}
    # The name is fixed, so that the next run clears up after one that was killed.
    partials = {path: path.with_name(f".{path.name}{tag}.partial") for path in targets}
    with contextlib.ExitStack() as undo:
        for path, content in targets.items():
            undo.enter_context(writing(path))
            undo.callback(partials[path].unlink, missing_ok=True)
            _write(partials[path], content, durable)
        for path, partial in partials.items():
            partial.replace(path)


def put_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write a folder, which takes the place of all that is there in one step."""
    folder = Path(os.path.realpath(folder))
    new, old = (folder.with_name(f".{folder.name}.{end}") for end in ("partial", "replaced"))

    def tidy() -> None:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for leftover in new, old:
            shutil.rmtree(leftover, ignore_errors=True)

    with writing(folder):
        tidy()  # An earlier run may have been killed.
        try:
            for name, content in files.items():
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                _write(new / name, content)
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            tidy()


def check_writable(path: Path) -> None:
    """Raise an OutputError if `path` cannot be written, so that it shows before long work."""
    above = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not above.is_dir():
        raise OutputError(f"cannot write {path}: {above} is not a folder")
    if not os.access(above, os.W_OK | os.X_OK):
        raise OutputError(f"cannot write {path}: {above} is read-only")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the folders above `path`, and remove them again if they stay empty."""
    missing = [parent for parent in path.parents if not parent.exists()]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            for parent in missing:
                parent.rmdir()


def _write(path: Path, content: bytes, durable: bool = True) -> None:
    with path.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
