"""Turn a CSV, a workbook or JSON lines into rows of labels."""

from collections.abc import Callable, Collection
from pathlib import Path

from cave.tables import Sheet, TableError, column_name, parse_sheet
from cave_training.data.formats.listing import Listing
from cave_training.data.formats.tables import as_csv
from cave_training.data.table import Problem, Row
from cave_training.errors import DataError


def rows_of(sheet: Sheet, columns: dict[str, int], listing: Listing) -> list[Row]:
    """Make rows with the cells that `columns` names. A line that is out of shape is a problem."""
    names, rows = list(map(column_name, sheet.header)), []
    titles = {name: sheet.header[n] for name, n in columns.items()}
    for ordinal, ((number, cells), fault) in enumerate(sheet.checked(columns.values())):
        named = {name: cells[n].strip() for name, n in columns.items() if n < len(cells)}
        every = dict(zip(names, map(str.strip, cells), strict=False))
        row = Row(sheet.path, f"line {number}", named, titles, ordinal, every)
        if fault:
            listing.problems.append(row.problem(fault))
        else:
            rows.append(row)
    return rows


def read_sheet(path: Path, is_header: Callable[[list[str]], object]) -> Sheet | None:
    """Read the lines under the first that passes `is_header`, or return None if none does."""
    sheets = [sheet for text in as_csv(path) if (sheet := _sheet(path, text, is_header))]
    if len(sheets) > 1:
        raise DataError(f"{path} has {len(sheets)} sheets of labels: save the ones to read as CSV")
    return sheets[0] if sheets else None


def own_columns(path: Path) -> list[str]:
    """Return a table's first line of several cells, for a message that it was not understood."""
    sheets = (_sheet(path, text, lambda cells: sum(map(bool, cells)) > 1) for text in as_csv(path))
    return next((sheet.header for sheet in sheets if sheet), [])


def read_table(path: Path, required: Collection[str], listing: Listing) -> list[Row]:
    """Read the rows of a table whose columns have fixed names."""
    sheet = read_sheet(path, lambda cells: set(required) <= set(map(column_name, cells)))
    if not sheet:
        raise DataError(f"{path} needs a header line with the columns {', '.join(required)}")
    return rows_of(sheet, {column_name(name): n for n, name in enumerate(sheet.header)}, listing)


def _sheet(path: Path, text: str, is_header: Callable[[list[str]], object]) -> Sheet | None:
    try:
        return parse_sheet(path, text, is_header)
    except TableError as error:
        raise DataError(Problem.at(path, error.place, error.cause)) from None
