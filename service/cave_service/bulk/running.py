"""Run a command's jobs: print each answer, keep the journal, and write the CSV."""

import csv
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cave import Model
from cave.outputs.guard import write_file
from cave.outputs.seal import BLANK
from cave.progress import reporting, track
from cave.tables import inert
from cave.terminal import complain
from cave_service.bulk.answering import Outcome, Task
from cave_service.bulk.jobs import Job
from cave_service.bulk.journal import Journal

Answer = Callable[[list[Job]], Iterator[Outcome]]


def journal_for(
    task: Task, model: Model, table: Path | None, folder: Path | None
) -> Journal | None:
    """Open the run's journal, which lies beside the CSV, or else among the pictures."""
    path = table.with_name(f".{table.name}.progress") if table else folder and folder / ".progress"
    names = [page.names for page in model.bundle.atlas]
    run = model.name, model.version, names, task.settings.precision, task.options, task.as_json
    return Journal(path, run) if path else None


def run_jobs(
    jobs: Sequence[Job], answer: Answer, journal: Journal | None, table: Path | None
) -> int:
    """Run the jobs, going on past bad photos, and return the exit status."""
    places = [journal.find(job) if journal else None for job in jobs]
    left = [job for job, place in zip(jobs, places, strict=True) if place is None]
    if len(left) < len(jobs):
        print(f"Going on after {len(jobs) - len(left)} of {len(jobs)} photos.", file=sys.stderr)
    fresh, rows, failed = answer(left), [], False
    with reporting(len(jobs) > 1):
        for job, place in zip(track(jobs, "Photos"), places, strict=True):
            outcome = journal.read(place) if journal and place is not None else next(fresh)
            if "error" in outcome.row:
                failed = True
                complain(f"{job.photo}: {outcome.row['error']}")
            elif journal and place is None:
                journal.add(job, outcome)
            if outcome.text:
                print(outcome.text, flush=True)
            if table:
                rows.append(outcome.row)
    if table:
        write_file(table, _csv(rows))
    if journal:
        journal.path.unlink(missing_ok=True)
    return int(failed)


def _csv(rows: list[dict[str, Any]]) -> bytes:
    first = "file", "box", "label", "confidence", "error"
    columns = dict.fromkeys([*first, *(name for row in rows for name in row), "seal"])
    writer = csv.DictWriter(text := io.StringIO(), columns)
    writer.writeheader()
    for number, row in enumerate(rows):
        writer.writerow({k: inert(v) for k, v in row.items()} | {"seal": "" if number else BLANK})
    return text.getvalue().encode("utf-8-sig", "backslashreplace")
