"""Read a CSV that lists photos, each with a box if it has the columns."""

import sys
from pathlib import Path

from cave import OptionError
from cave.errors import quoted
from cave.tables import CORNERS, IMAGE, TableError, find_column, parse_sheet
from cave.terminal import printable
from cave.text import decode


def read_list(path: Path) -> list[tuple[int, Path, str | None]]:
    """Return each row's line, photo and box. A photo's path starts from the CSV's folder."""
    try:
        text = decode(path.read_bytes())
    except UnicodeError as error:
        raise OptionError(f"{path}: {error}") from None
    if not (sheet := parse_sheet(path, text, lambda cells: find_column(cells, IMAGE) is not None)):
        first = quoted(text.lstrip().partition("\n")[0])
        raise OptionError(f"{path} needs a column named image, and it starts with {first}")
    header, image = sheet.header, find_column(sheet.header, IMAGE)
    assert image is not None
    ways = [[find_column(header, name) for name in names.split()] for names in [*CORNERS, "box"]]
    corners = [n for n in next((way for way in ways if None not in way), []) if n is not None]
    for names, way in zip(CORNERS, ways, strict=False):
        if not corners and way.count(None) == 1:  # Otherwise the whole photo would be classified.
            raise OptionError(f"{path} has a box with no column {names.split()[way.index(None)]}")
    if unused := [name for n, name in enumerate(header) if name and n not in (image, *corners)]:
        boxes = "" if corners else " There is no box, which would be x0, y0, x1 and y1."
        note = f"{path}: these columns are not used: {', '.join(unused)}.{boxes}"
        print(printable(note), file=sys.stderr)
    listed = []
    for (line, cells), fault in sheet.checked([image, *corners]):
        if fault:
            raise TableError(path, f"line {line}", fault)
        if not any(cells[image : image + 1]):
            raise OptionError(f"{path} line {line} names no photo: fill it in, or delete the row")
        numbers = [cells[n] if n < len(cells) else "" for n in corners]
        box = ",".join(n.replace(",", ".") if len(corners) > 1 else n for n in numbers)
        photo = path.parent / cells[image].replace("\\", "/")
        listed.append((line, photo, box if any(numbers) else None))
    if not listed:
        raise OptionError(f"{path} lists no photos")
    return listed
