"""What a run has answered so far, so that the same command can go on from there."""

import contextlib
import hashlib
import json
from pathlib import Path

from cave.outputs.staging import writing
from cave_service.bulk.answering import Outcome
from cave_service.bulk.jobs import Job

VERSION = 1


class Journal:
    """A file with a line for each photo, keyed by its file and `run`, so no answer is stale."""

    def __init__(self, path: Path, run: object) -> None:
        self.path, self._run = path, run
        self._places: dict[bytes, int] = {}  # answers may hold heatmaps, so they stay on disk
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            while line := file.readline():
                if line.endswith(b"]\n"):  # Otherwise the run was killed as it wrote this.
                    self._places[line.partition(b" ")[0]] = file.tell() - len(line)

    def find(self, job: Job) -> int | None:
        if not self._places or (job.picture and not job.picture.exists()):
            return None
        return self._places.get(self._key(job))

    def read(self, place: int) -> Outcome:
        with self.path.open("rb") as file:
            file.seek(place)
            return Outcome(*json.loads(file.readline().partition(b" ")[2]))

    def add(self, job: Job, outcome: Outcome) -> None:
        with writing(self.path), self.path.open("ab") as file:
            # The mark ends any line that was cut short, so that it cannot pass for a whole one.
            file.write(b"?\n%s %s\n" % (self._key(job), json.dumps(outcome).encode()))

    def _key(self, job: Job) -> bytes:
        changed = None
        with contextlib.suppress(OSError):
            facts = job.photo.stat()
            changed = facts.st_size, facts.st_mtime_ns
        said = VERSION, self._run, job.photo, job.photo.absolute(), job.box, job.picture, changed
        return hashlib.sha256(ascii(said).encode()).hexdigest()[:24].encode()
