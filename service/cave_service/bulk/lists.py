"""Read a CSV that lists photos, each with a box if it has the columns."""

import csv
import io
import sys
from pathlib import Path

from cave import OptionError
from cave.errors import quoted
from cave.photos.decoding import PHOTO_SUFFIXES
from cave.tables import CORNERS, DELIMITERS, IMAGE, find_column
from cave.terminal import printable
from cave.text import decode


def read_list(path: Path) -> list[tuple[int, Path, str | None]]:
    """Each row's line, photo and box. A photo's path starts from the CSV's folder."""
    header, rows = _rows(path)
    image = find_column(header, IMAGE)
    assert image is not None
    ways = ([find_column(header, name) for name in names.split()] for names in [*CORNERS, "box"])
    corners = [n for n in next((way for way in ways if None not in way), []) if n is not None]
    if unused := [name for n, name in enumerate(header) if name and n not in (image, *corners)]:
        boxes = "" if corners else " There is no box, which would be x0, y0, x1 and y1."
        note = f"{path}: these columns are not used: {', '.join(unused)}.{boxes}"
        print(printable(note), file=sys.stderr)
    listed = []
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise OptionError(f"{path} line {line} has more cells than the header")
        if not any(cells[image : image + 1]):
            raise OptionError(f"{path} line {line} names no photo: fill it in, or delete the row")
        numbers = [cells[n] if n < len(cells) else "" for n in corners]
        box = ",".join(n.replace(",", ".") if len(corners) > 1 else n for n in numbers)
        photo = path.parent / cells[image].replace("\\", "/")
        listed.append((line, photo, box if any(numbers) else None))
    if not listed:
        raise OptionError(f"{path} lists no photos")
    return listed


def _rows(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    try:
        text = decode(path.read_bytes())
    except UnicodeError as error:
        raise OptionError(f"{path}: {error}") from None
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        try:
            filled = [(line, cells) for line, cells in rows if any(cells)]
        except csv.Error:
            continue
        for at, (_, header) in enumerate(filled[:20]):  # a title may come first
            if find_column(header, IMAGE) is not None:
                _check_quotes(path, text, delimiter)
                return header, filled[at + 1 :]
    first = quoted(text.lstrip().partition("\n")[0])
    raise OptionError(f"{path} needs a column named image, and it starts with {first}")


def _check_quotes(path: Path, text: str, delimiter: str) -> None:
    """A quote that is left open swallows the rows after it."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    try:
        for _ in reader:
            pass
    except csv.Error:
        loose = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        for cells in loose:
            swallowed = " ".join(cell.partition("\n")[2] for cell in cells).lower()
            if any(suffix in swallowed for suffix in PHOTO_SUFFIXES):
                line = loose.line_num
                raise OptionError(f'{path}: a quote (") above line {line} is not closed') from None
