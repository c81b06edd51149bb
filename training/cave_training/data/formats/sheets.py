"""Read a CSV as people save it: any common delimiter, a title above the header, blank rows."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cave.errors import quoted
from cave.photos.decoding import PHOTO_SUFFIXES
from cave.tables import DELIMITERS
from cave_training.data.formats.listing import Listing
from cave_training.data.formats.tables import as_csv
from cave_training.data.table import Problem, Row
from cave_training.errors import DataError

_MOST_TITLES = 200
_END = "\0"  # a line after the last, which an open quote would swallow
_PHOTO = re.compile(rf"({'|'.join(map(re.escape, PHOTO_SUFFIXES))})\b", re.IGNORECASE)
_OPEN_QUOTE = (
    'a quote (") opens here and swallows the lines below: '
    'close it, write "" for an inch mark, or write out what a ditto mark stands for'
)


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

    def rows(self, columns: dict[str, int], listing: Listing) -> list[Row]:
        """With the cells that `columns` names. A row that is out of shape becomes a problem."""
        width, names, rows = len(self.header), list(map(column_name, self.header)), []
        titles = {name: self.header[n] for name, n in columns.items()}
        whole = [cells for _, cells in self.lines if len(cells) >= width]
        needed = [n for n in columns.values() if whole and all(cells[n] for cells in whole)]
        for ordinal, line in enumerate(self.lines):
            number, cells = line
            named = {name: cells[n].strip() for name, n in columns.items() if n < len(cells)}
            every = dict(zip(names, map(str.strip, cells), strict=False))
            row = Row(self.path, f"line {number}", named, titles, ordinal, every)
            shape = f"it has {len(cells)} cells, and the header has {width}"
            if any(_has_swallowed_rows(c, n in columns.values()) for n, c in enumerate(cells)):
                listing.problems.append(row.problem(_OPEN_QUOTE))
            elif any(cells[width:]):
                listing.problems.append(row.problem(shape))
            elif len(cells) < width and (
                len(cells) <= max(needed, default=0) or self._may_be_cut(line, columns.values())
            ):
                cause = f"{shape}, as if it were cut short: complete it, if only with empty cells"
                listing.problems.append(row.problem(cause))
            else:
                rows.append(row)
        return rows

    def _may_be_cut(self, line: Line, used: Collection[int]) -> bool:
        """The file stops in a cell that matters, at a value which no other row has."""
        last = len(line.cells) - 1
        stops = line is self.lines[-1] and not self.ends_a_line and last in used
        return stops and self.column(last).count(line.cells[last]) == 1


def read_sheet(path: Path, is_header: Callable[[list[str]], object]) -> Sheet | None:
    """The lines under the first one that `is_header`, if there is such a one."""
    sheets = [sheet for text in as_csv(path) if (sheet := _sheet(path, text, is_header))]
    if len(sheets) > 1:
        raise DataError(f"{path} has {len(sheets)} sheets of labels: save the ones to read as CSV")
    return sheets[0] if sheets else None


def own_columns(path: Path) -> list[str]:
    """Its first line of several cells, for a message about a table that was not understood."""
    sheets = (_sheet(path, text, lambda cells: sum(map(bool, cells)) > 1) for text in as_csv(path))
    return next((sheet.header for sheet in sheets if sheet), [])


def _sheet(path: Path, text: str, is_header: Callable[[list[str]], object]) -> Sheet | None:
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
        raise DataError(f"{path} has two columns called {quoted(repeated[0])}: remove one")
    lines = [
        line
        for line in _lines(path, text, delimiter)
        if line.number > header.number
        and any(line.cells)
        and list(map(column_name, line.cells)) != names  # joined files repeat the header
    ]
    return Sheet(path, header.cells, lines, text.endswith(("\n", "\r")))


def read_table(path: Path, required: Collection[str], listing: Listing) -> list[Row]:
    """For a file whose columns have fixed names."""
    sheet = read_sheet(path, lambda cells: set(required) <= set(map(column_name, cells)))
    if not sheet:
        raise DataError(f"{path} needs a header line with the columns {', '.join(required)}")
    return sheet.rows({column_name(name): n for n, name in enumerate(sheet.header)}, listing)


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower().lstrip("\ufeff"))


def _first_lines(path: Path, text: str, delimiter: str) -> Iterator[Line]:
    try:
        yield from islice(_lines(path, text, delimiter), _MOST_TITLES)
    except DataError:  # it is told when the whole file is read, if this is the delimiter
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
    raise DataError(Problem.at(path, f"line {number}", _OPEN_QUOTE))


def _has_swallowed_rows(cell: str, used: bool) -> bool:
    """A remark may run over several lines, but those do not name photos."""
    _, *below = cell.splitlines() or [""]
    like_rows = [line for line in below if re.search(f"[{DELIMITERS}]", line)]
    return any(used or _PHOTO.search(line) for line in like_rows)
