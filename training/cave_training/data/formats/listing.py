"""What a layout's reader finds, as the rows of a CSV, so that one parser checks them all."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cave.errors import CaveError, quoted
from cave_training.data.dataset import SPLIT_NAMES
from cave_training.data.table import Problem, Row, read_text


@dataclass
class Listing:
    layout: str
    root: Path  # the folder that the rows' paths are relative to
    objects: list[Row] = field(default_factory=list)
    extra: list[Row] = field(default_factory=list)  # objects that add no class of their own
    backgrounds: list[Row] = field(default_factory=list)
    ignored: list[Row] = field(default_factory=list)
    unlabelled: set[Path] = field(default_factory=set)  # backgrounds for want of a label file
    problems: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # those read, besides the rows' own
    remarks: list[str] = field(default_factory=list)
    events: dict[str, list[str]] = field(default_factory=dict)  # each note, with its cases
    masks: dict[Path, list[Path]] = field(default_factory=dict)  # by photo
    origins: dict[str, str] = field(default_factory=dict)  # of the "classes" and the "splits"
    unused: dict[Path, dict[str, str]] = field(default_factory=dict)  # columns: shown, and plain

    @property
    def rows(self) -> list[Row]:
        return [*self.objects, *self.extra, *self.backgrounds, *self.ignored]

    def notes(self, group: str = "") -> list[str]:
        """Return the notes for the user. The column `group` is not listed among the unused."""
        counted = [
            f"{len(cases):,} {event}" + (f", such as {quoted(cases[0], 100)}" if cases[0] else "")
            for event, cases in self.events.items()
        ]
        unused = [
            f"These columns of {path.name} were not used: {', '.join(names)}."
            for path, columns in self.unused.items()
            if (names := [shown for shown, plain in columns.items() if not plain or plain != group])
        ]
        return [*counted, *unused, *self.remarks]

    def note(self, event: str, case: object = "") -> None:
        """Count something that was left out or assumed."""
        self.events.setdefault(event, []).append(str(case))

    def remark(self, text: str, names: Sequence[str], most: int = 5) -> None:
        more = f", and {len(names) - most:,} more" if len(names) > most else ""
        self.remarks.append(f"{text}: {', '.join(names[:most])}{more}.")

    @contextmanager
    def reading(self, file: Path, place: str = "") -> Iterator[None]:
        """Record an error in the block as a problem, so that the other files are still read."""
        try:
            yield
        except CaveError as error:
            self.problems.append(Problem.of(error))
        except OSError as error:
            self.problems.append(Problem.at(file, place, error.strerror or quoted(error)))
        except KeyError as error:
            self.problems.append(Problem.at(file, place, f"{error} is missing"))
        except Exception as error:  # SciPy, NumPy and json report damage in many ways
            cause = f"it is not as {self.layout} has it: {quoted(error, 150)}"
            self.problems.append(Problem.at(file, place, cause))


def row(file: Path, place: str, cells: dict[str, Any]) -> Row:
    return Row(file, place, {name: str(v) for name, v in cells.items() if v is not None})


def corners(x0: Any, y0: Any, x1: Any, y1: Any) -> dict[str, Any]:
    return {"x0": float(x0), "y0": float(y0), "x1": float(x1), "y1": float(y1)}


def bounds(points: Sequence[float]) -> dict[str, Any]:
    """Return the box around a polygon that is given as x, y, x, y and so on."""
    return corners(min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2]))


def turned(box: dict[str, Any], degrees: float) -> dict[str, Any]:
    """Return the upright box around `box` once that is rotated about its centre."""
    x0, y0, x1, y1 = (box[name] for name in ("x0", "y0", "x1", "y1"))
    cos, sin = (abs(ratio(math.radians(degrees))) for ratio in (math.cos, math.sin))
    width, height = (x1 - x0) * cos + (y1 - y0) * sin, (x1 - x0) * sin + (y1 - y0) * cos
    return corners(
        *(v / 2 for v in (x0 + x1 - width, y0 + y1 - height, x0 + x1 + width, y0 + y1 + height))
    )


def split_of_folder(name: str) -> str | None:
    """Return the split of a name like "val", "Train_Images" or "test2017", but not "test tubes"."""
    match = re.fullmatch(r"([a-z]+?)[ _-]?(\d*|set|data|images|imgs|labels)", name.lower())
    return SPLIT_NAMES.get(match[1]) if match else None


def split_of_path(path: Path, root: Path) -> str | None:
    """Return the split of the outermost folder that names one, as a class may be "train" too."""
    folders = path.relative_to(root).parts[:-1] if path.is_relative_to(root) else ()
    return next(filter(None, map(split_of_folder, folders)), None)


def split_in(name: str) -> str | None:
    """Return the split that one of the words in `name` names, as in "seg_train"."""
    return next(filter(None, map(SPLIT_NAMES.get, re.findall("[a-z]+", name.lower()))), None)


def split_of_file(path: Path, root: Path) -> str | None:
    return split_in(path.stem) or split_of_path(path, root)


def photo_named(folder: Path, name: str) -> Path:
    """Return the path of the photo `name` in `folder`, with whichever suffix it has."""
    names = [name + suffix for suffix in (".JPEG", ".jpg", "", ".jpeg", ".JPG", ".png")]
    return next((path for n in names if (path := folder / n).is_file()), folder / names[0])


def lines(path: Path) -> list[list[str]]:
    return [line.split() for line in read_text(path).splitlines() if line.strip()]
