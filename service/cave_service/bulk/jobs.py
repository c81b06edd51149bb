"""Which photos a command is to answer for, and where their pictures go."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cave import OptionError, PhotoError
from cave.errors import quoted
from cave.outputs.guard import check_file
from cave.photos.decoding import PHOTO_SUFFIXES
from cave.photos.walking import walk
from cave.terminal import printable
from cave_service.bulk.lists import read_list

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


@dataclass(frozen=True)
class Job:
    photo: Path
    relative: Path  # its path from the folder that was named
    box: str | None = None
    line: int = 0  # its line in the CSV that listed it
    picture: Path | None = None


def find_photos(paths: Sequence[Path], skip: Path | None = None) -> list[Job]:
    """List named files, a CSV's rows, and folders' photos that are not hidden or under `skip`."""
    jobs = []
    for path in paths:
        if path.suffix.lower() in (".csv", ".tsv") and path.is_file():
            jobs += [Job(photo, Path(photo.name), box, n) for n, photo, box in read_list(path)]
            continue
        if not path.is_dir():
            if len(paths) == 1 and not path.exists():  # among others, it fails in its turn
                raise PhotoError(f"there is no file or folder {quoted(path, 200)}")
            jobs.append(Job(path, Path(path.name)))
            continue
        found, loops = walk(path, skip)
        for link in loops:
            print(printable(f"{link} is a link that loops, so it is left out"), file=sys.stderr)
        for link in (f for f in found if f.suffix.lower() not in PHOTO_SUFFIXES and not f.exists()):
            print(printable(f"{link} is a link to nothing, so it is left out"), file=sys.stderr)
        photos = sorted(file for file in found if file.suffix.lower() in PHOTO_SUFFIXES)
        if not photos:
            raise PhotoError(f"there are no photos under {quoted(path, 200)}")
        jobs += [Job(photo, photo.relative_to(path)) for photo in photos]
    return list({(job.photo, job.box, job.line): job for job in jobs}.values())


def plan_pictures(jobs: Sequence[Job], out: Path) -> list[Job]:
    """Give each photo's picture a different file, which is never one of the photos."""
    if (
        out.suffix
        and not out.is_dir()
        and (len(jobs) == 1 or out.suffix.lower() in PICTURE_SUFFIXES)
    ):
        if len(jobs) > 1:
            raise OptionError(f"there are {len(jobs)} photos, so -o must name a folder")
        if out.suffix.lower() not in PICTURE_SUFFIXES:
            raise OptionError(f"-o must name a folder, or end with {', '.join(PICTURE_SUFFIXES)}")
        plan = {jobs[0]: out}
    else:
        plan, taken = {}, Counter[str]()
        stems = Counter(str(job.relative.with_suffix("")).casefold() for job in jobs)
        for job in jobs:
            bare = job.relative.with_suffix("")
            stem = str(bare if stems[str(bare).casefold()] == 1 else job.relative)
            taken[stem.casefold()] += 1
            count = taken[stem.casefold()]
            plan[job] = out / f"{stem}.why{count if count > 1 else ''}.png"
    photos = {os.path.realpath(job.photo) for job in jobs}
    if clash := next((path for path in plan.values() if os.path.realpath(path) in photos), None):
        raise OptionError(f"{quoted(clash, 200)} is one of the photos: choose another -o")
    for path in plan.values():
        check_file(path)
    return [replace(job, picture=plan[job]) for job in jobs]
