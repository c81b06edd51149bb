"""The file in which a studio keeps its decisions. Only one studio has it at a time."""

from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from cave.bundle.manifest import DECISIONS
from cave.errors import OptionError, OutputError
from cave.outputs.staging import check_writable, put_files
from cave_training.edits.log import EditLog


class Journal:
    def __init__(self, model: Path) -> None:
        self.path = model.with_name(f"{model.name}.{DECISIONS}")
        self._lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), blocking=False)

    def __enter__(self) -> Self:
        check_writable(self.path)
        try:
            self._lock.acquire()
        except Timeout:
            raise OptionError(
                f"another studio is using {self.path}: go on in that one, or stop it first"
            ) from None
        self._content = self._on_disk()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def read(self) -> EditLog | None:
        return None if self._content is None else EditLog.decode(self._content, self.path)

    def check(self) -> None:
        if self._on_disk() != self._content:
            raise OutputError(
                f"{self.path} has changed since the studio read it, so this decision was not "
                "made: start the studio again, and it goes on from that file"
            )

    def write(self, log: EditLog) -> None:
        self.check()
        put_files({self.path: (content := log.encode())})
        self._content = content

    def _on_disk(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None
