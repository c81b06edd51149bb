"""A zip or tar of a data set, unpacked once into the user's cache."""

import hashlib
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from cave.errors import quoted
from cave.progress import say
from cave_training.errors import DataError
from cave_training.folders import work_folder

SUFFIXES = ".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"
MOST_BYTES, MOST_FILES = 50e9, 2_000_000
Member = tuple[str, int, Callable[[], IO[bytes] | None]]  # a file's name, its size, and its content


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def unpacked(path: Path) -> Path:
    facts = path.stat()
    key = hashlib.sha256(ascii((path.resolve(), facts.st_size, facts.st_mtime_ns)).encode())
    folder = work_folder(None) / "archives" / key.hexdigest()[:16]
    if not folder.is_dir():
        say(f"Unpacking {path.name} into {folder}")
        (unfinished := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        try:
            _unpack(path, unfinished)
            unfinished.rename(folder)
        except UnicodeDecodeError:
            raise DataError(f"the names in {path} are not in UTF-8: unpack it yourself") from None
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
            raise DataError(
                f"cannot unpack {path} ({quoted(error, 100)}): unpack it yourself"
            ) from None
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
    return folder


def _unpack(path: Path, folder: Path) -> None:
    """Unpack only plain files, so that no link can lead a later file out of the folder."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as book:
            files = [each for each in book.infolist() if not each.is_dir()]
            _write(path, folder, [(f.filename, f.file_size, partial(book.open, f)) for f in files])
        return
    with tarfile.open(path) as tar:
        for link in (each for each in tar if not (each.isfile() or each.isdir())):
            raise DataError(
                f"{path} holds {quoted(link.name)}, which is not a plain file: unpack it yourself"
            )
        _write(
            path, folder, [(f.name, f.size, partial(tar.extractfile, f)) for f in tar if f.isfile()]
        )


def _write(path: Path, folder: Path, members: Sequence[Member]) -> None:
    most = min(MOST_BYTES, shutil.disk_usage(folder).free)
    if (total := sum(size for _, size, _ in members)) > most or len(members) > MOST_FILES:
        raise DataError(
            f"{path} holds {total / 1e9:.1f} GB in {len(members):,} files, and there is room for "
            f"{most / 1e9:.1f} GB in {MOST_FILES:,}: unpack it yourself"
        )
    for name, _, content in members:
        target = folder / PurePosixPath(name.replace("\\", "/"))
        if not target.resolve().is_relative_to(folder.resolve()):
            raise DataError(
                f"{path} holds {quoted(name)}, which would be written outside its folder"
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        if source := content():
            with source, target.open("wb") as file:
                shutil.copyfileobj(source, file)
