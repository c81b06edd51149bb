"""Convert a table to CSV text, whichever type of file holds it."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from cave.errors import quoted
from cave_training.data.table import Problem, read_text
from cave_training.errors import DataError

WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods"
SUFFIXES = ".csv", ".tsv", ".jsonl", *WORKBOOKS


def as_csv(path: Path) -> list[str]:
    """Return CSV text for each sheet. Rows keep their numbers, counted after any added header."""
    if path.suffix.lower() in WORKBOOKS:
        return list(map(_text, _sheets(path)))
    return [_text(_records(path)) if path.suffix.lower() == ".jsonl" else read_text(path)]


def _sheets(path: Path) -> list[Sequence[Sequence[object]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        return [
            book.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in book.sheet_names
        ]
    except (CalamineError, OSError) as error:
        cause = f"it is not a whole Excel workbook ({quoted(error, 100)}): save it again, or as CSV"
        raise DataError(Problem.at(path, "", cause)) from None


def _records(path: Path) -> list[Sequence[object]]:
    records = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            records.append({**json.loads(line.strip() or "{}")})
        except (ValueError, TypeError, RecursionError):
            raise DataError(Problem.at(path, f"line {number}", "it is not a JSON object")) from None
    header = list({key: None for record in records for key in record})
    return [header, *([record.get(key) for key in header] for record in records)]


def _text(rows: Iterable[Sequence[object]]) -> str:
    """Write rows as CSV, with whole floats as integers: a spreadsheet holds the class 1 as 1.0."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells]
        for cells in rows
    )
    return text.getvalue()
