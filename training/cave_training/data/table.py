"""A row of labels, into which every layout is read, and the faults that a row can have."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from cave.errors import quoted
from cave.tables import inert
from cave.text import decode
from cave_training.errors import DataError

Polygons = tuple[tuple[float, ...], ...]  # each is x, y, x, y…

SHOWN = 3
MASK_COLUMNS = ("mask", "parts", "occluder_mask")
# This matches what differs between two rows with the same fault: names, values and numbers.
_PARTICULARS = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|-?\d[\d.e+]*""")
_EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}


class Problem(str):
    """A fault's text: its place, and then its cause, which puts the user's own words in quotes."""

    file: Path
    place: str
    cause: str

    @classmethod
    def at(cls, file: Path, place: str, cause: str) -> "Problem":
        problem = cls(f"{file}{place and ', '}{place}: {cause}")
        problem.file, problem.place, problem.cause = file, place, cause
        return problem

    @classmethod
    def of(cls, error: Exception) -> str:
        return error.args[0] if isinstance(error, DataError) else str(error)


class Ambiguity(str):
    """A problem of no single row: the data can be read in two ways, so the user must choose."""


def flag(name: str, value: object) -> str:
    """Format a flag and its value so that they can be pasted into a shell."""
    return f"--{name} {shlex.quote(str(value))}"


def summarise(problems: Iterable[str]) -> list[str]:
    """Return a line for each cause: its first problem, how many more, and where some are."""
    groups = defaultdict(list)
    for each in problems:
        groups[_PARTICULARS.sub("", each.cause) if isinstance(each, Problem) else each].append(each)
    return [_line(list(dict.fromkeys(group))) for group in groups.values()]


def _line(group: list[str]) -> str:
    first, *rest = group
    if not (rest and isinstance(first, Problem)):
        return first
    others = [each for each in rest if isinstance(each, Problem)]
    places = [
        p.place if p.file == first.file else f"{p.file.name} {p.place}".strip() for p in others
    ]
    where = ", ".join(places[:SHOWN]) + (", …" if len(places) > SHOWN else "")
    different = len({each.cause for each in (first, *others)})
    in_all = f"; {different:,} different ones in all" if 1 < different < len(group) else ""
    return f"{first} (likewise {len(rest):,} more: {where}{in_all})"


@dataclass(frozen=True)
class Row:
    file: Path
    place: str  # such as "line 3"; empty if the file is one object
    cells: dict[str, str]
    titles: dict[str, str] = field(default_factory=dict)  # the file's own names for the columns
    ordinal: int | None = None  # among a CSV's rows of data, from 0
    every: dict[str, str] = field(default_factory=dict)  # all of a CSV's cells, by `column_name`
    polygons: Polygons = ()  # in the box's units

    def error(self, cause: str) -> DataError:
        return DataError(self.problem(cause))

    def problem(self, cause: str) -> Problem:
        return Problem.at(self.file, self.place, cause)

    def text(self, column: str) -> str:
        text = self.cells.get(column, "")
        return text[1:] if text and inert(text[1:]) == text else text

    def numbers(self, *columns: str) -> tuple[float, ...] | None:
        """Return the numbers in columns that belong together, or None if all of them are empty."""
        empty = [column for column in columns if self.text(column).lower() in _EMPTY]
        if len(empty) == len(columns):
            return None
        if empty:
            missing, *every = (self.titles.get(name, name) for name in (empty[0], *columns))
            raise self.error(f"{missing} is missing: give all of {', '.join(every)}, or none")
        return tuple(self._number(column) for column in columns)

    def flag(self, column: str) -> bool:
        text = self.text(column).lower()
        if text in ("true", "yes", "y", "false", "no", "n"):
            return text[0] in "ty"
        return bool((self.numbers(column) or [0])[0])

    def _number(self, column: str) -> float:
        text, title = self.text(column), self.titles.get(column, column)
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) and column not in _NEVER_THOUSANDS:
            raise self.error(
                f"{title} is {quoted(text)}, where the comma could mark decimals or thousands: "
                "write it with a decimal point and no thousands mark"
            )
        try:
            value = float(text.replace(",", ".").replace("−", "-").removesuffix("°"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{title} is {quoted(text)}, which is not a number")
        return value


_NEVER_THOUSANDS = ("azimuth", "elevation", "theta", "distance")


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise DataError(f"{path}: {error}") from None
