"""Read a CSV as people save it: any common delimiter, a title above the header, blank rows."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from cave.errors import OptionError, quoted
from cave.photos.decoding import PHOTO_SUFFIXES

# Columns' names in order of preference, without case, spaces or underscores.
IMAGE = (
    "image filename file filepath path imagepath imagename imagefile imagefilename img "
    "imgpath imgname fname photo picture imageurl imageid imgid id name"
)
CORNERS = [
    "x0 y0 x1 y1",
    "xmin ymin xmax ymax",
    "minx miny maxx maxy",
    "x1 y1 x2 y2",
    "left top right bottom",
]
DELIMITERS = ",;\t|"
_MOST_TITLES = 200
_END = "\0"  # a line after the last, which an open quote would swallow
_PHOTO = re.compile(rf"({'|'.join(map(re.escape, PHOTO_SUFFIXES))})\b", re.IGNORECASE)
_OPEN_QUOTE = (
    'a quote (") is not closed, and swallows the lines below: '
    'close it, write "" for an inch mark, or write out what a ditto mark stands for'
)


class TableError(OptionError):
    """A table cannot be read, for a `cause` that may lie at one `place`."""

    def __init__(self, path: Path, place: str, cause: str) -> None:
        super().__init__(f"{path}{place and ', '}{place}: {cause}")
        self.place, self.cause = place, cause


class Line(NamedTuple):
    number: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]  # as it is written
    lines: list[Line]
    ends_a_line: bool

    def column(self, place: int) -> list[str]:
        return [cells[place] if place < len(cells) else "" for _, cells in self.lines]

    def checked(self, used: Collection[int]) -> Iterator[tuple[Line, str]]:
        """Yield each line with what is wrong with its shape, given the columns that are `used`."""
        width = len(self.header)
        whole = [cells for _, cells in self.lines if len(cells) >= width]
        needed = max((n for n in used if whole and all(cells[n] for cells in whole)), default=0)
        for line in self.lines:
            cells, fault = line.cells, ""
            shape = f"it has {len(cells)} cells, and the header has {width}"
            if any(_has_swallowed_rows(cell, n in used) for n, cell in enumerate(cells)):
                fault = _OPEN_QUOTE
            elif any(cells[width:]):
                fault = shape
            elif len(cells) < width and (len(cells) <= needed or self._may_be_cut(line, used)):
                fault = f"{shape}, as if it were cut short: complete it, if only with empty cells"
            yield line, fault

    def _may_be_cut(self, line: Line, used: Collection[int]) -> bool:
        """Say whether the file stops in a used cell, at a value which no other row has."""
        last = len(line.cells) - 1
        stops = line is self.lines[-1] and not self.ends_a_line and last in used
        return stops and self.column(last).count(line.cells[last]) == 1


def parse_sheet(path: Path, text: str, is_header: Callable[[list[str]], object]) -> Sheet | None:
    """Return the lines under the first one that `is_header`, if there is such a one."""
    found = [
        (header, delimiter)
        for delimiter in DELIMITERS
        for header in _first_lines(path, text, delimiter)
        if is_header(header.cells)
    ]
    if not found:
        return None
    header, delimiter = min(found, key=lambda pair: (pair[0].number, -len(pair[0].cells)))
    names = list(map(column_name, header.cells))
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise TableError(path, "", f"it has two columns called {quoted(repeated[0])}: remove one")
    lines = [
        line
        for line in _lines(path, text, delimiter)
        if line.number > header.number
        and any(line.cells)
        and list(map(column_name, line.cells)) != names  # joined files repeat the header
    ]
    return Sheet(path, header.cells, lines, text.endswith(("\n", "\r")))


def find_column(header: list[str], names: str) -> int | None:
    plain = list(map(plain_name, header))
    return next((plain.index(name) for name in names.split() if name in plain), None)


def plain_name(name: str) -> str:
    return re.sub(r"[\s_\ufeff-]+", "", name.lower())


def inert(value: Any) -> Any:
    """Quote text that starts like a formula, which a spreadsheet would otherwise run."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower().lstrip("\ufeff"))


def _first_lines(path: Path, text: str, delimiter: str) -> Iterator[Line]:
    try:
        yield from islice(_lines(path, text, delimiter), _MOST_TITLES)
    except TableError:  # It is raised again when the whole file is read with this delimiter.
        return


def _lines(path: Path, text: str, delimiter: str) -> Iterator[Line]:
    stream = io.StringIO(f"{text}\n{_END}", newline="")
    reader, number = csv.reader(stream, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(f"\n{_END}"):
                break
            yield Line(number, [cell.rstrip().lstrip(" \t\xa0") for cell in cells])
            number = reader.line_num + 1
    except csv.Error:  # a cell grew too long
        pass
    raise TableError(path, f"line {number}", _OPEN_QUOTE)


def _has_swallowed_rows(cell: str, used: bool) -> bool:
    """Say whether a cell holds rows. A remark may run over lines, but those name no photos."""
    _, *below = cell.splitlines() or [""]
    like_rows = [line for line in below if re.search(f"[{DELIMITERS}]", line)]
    return any(used or _PHOTO.search(line) for line in like_rows)
