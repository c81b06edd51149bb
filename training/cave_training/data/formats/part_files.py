"""`parts.csv` and `keypoints.csv`, which may lie beside the labels in any layout."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from cave.errors import OptionError, quoted
from cave.photos.box import Box, parse_box
from cave.photos.walking import real
from cave.tables import column_name
from cave_training.data.dataset import Keypoint, Object, Part
from cave_training.data.formats.csv_files import OBJECTS, PART_FILES
from cave_training.data.formats.listing import Listing
from cave_training.data.formats.sheets import read_sheet, rows_of
from cave_training.data.masks import part_mask, pascal_parts, true_box
from cave_training.data.table import Row

Label = TypeVar("Label", Part, Keypoint)
REACH = 0.25  # of an object's size: how far outside its box a hidden part may be labelled
MOST_STRAYS = 0.2  # of a file's rows; with more, its numbers are for another list of objects


def with_parts(rows: Sequence[tuple[Row, Object]], listing: Listing) -> list[Object]:
    owners = _Owners(rows, listing)
    parts = owners.read(PART_FILES[0], "part", _part)
    points = owners.read(PART_FILES[1], "keypoint", _keypoint)
    found = []
    for place, (row, item) in enumerate(rows):
        with listing.reading(row.file, row.place):
            own = parts[place] or pascal_parts(item)
            found.append(replace(item, parts=tuple(own), keypoints=tuple(points[place])))
    return found


class _Owners:
    """An index of the objects, which a row of parts names by row number or else by photo."""

    def __init__(self, rows: Sequence[tuple[Row, Object]], listing: Listing) -> None:
        self._objects, self._listing = [item for _, item in rows], listing
        files = {row.file for row, _ in rows}
        # Beside objects.csv the numbers are that file's, whichever is being read.
        numbered = files == {listing.root / OBJECTS} or (
            len(files) == 1 and not (listing.root / OBJECTS).exists()
        )
        self._numbers = {
            row.ordinal: place
            for place, (row, _) in enumerate(rows)
            if numbered and row.ordinal is not None
        }
        self._photos = defaultdict(list)
        for place, item in enumerate(self._objects):
            self._photos[item.photo.path].append(place)

    def read(
        self, name: str, column: str, parse: Callable[[Row, Object], tuple[Label, Box]]
    ) -> dict[int, list[Label]]:
        path, listing = self._listing.root / name, self._listing
        found: dict[int, list[Label]] = defaultdict(list)
        rows, strays = self._rows(path, column), []
        for row in rows:
            with listing.reading(row.file, row.place):
                if not row.text(column):
                    raise row.error(f"{column} is empty")
                if not (places := self._candidates(row)):
                    listing.note(f"rows of {name} are for objects that were not read", row.place)
                    continue
                label, box = parse(row, self._objects[places[0]])
                place = min(places, key=lambda place: _fit(box, self._objects[place].box))
                if _fit(box, self._objects[place].box)[0] > REACH:
                    strays.append(row.place)
                else:
                    found[place].append(label)
        if len(strays) > MOST_STRAYS * len(rows):
            why = f"{len(strays):,} of its {len(rows):,} rows lie off their objects"
            listing.remarks.append(f"{name} was not used, since {why}: check the column object.")
            return defaultdict(list)
        for stray in strays:
            listing.note(f"rows of {name} lie off their objects, and were left out", stray)
        return found

    def _rows(self, path: Path, column: str) -> list[Row]:
        if not path.is_file() or path in self._listing.files:
            return []
        owners = {"object", "image"} if self._numbers else {"image"}

        def is_header(cells: list[str]) -> bool:
            return column in (names := set(map(column_name, cells))) and bool(names & owners)

        self._listing.files.append(path)
        with self._listing.reading(path):
            if sheet := read_sheet(path, is_header):
                places = {column_name(title): n for n, title in enumerate(sheet.header)}
                return rows_of(sheet, places, self._listing)
            wanted = f"{column} and {' or '.join(sorted(owners))}"
            self._listing.remarks.append(
                f"{path.name} was not used: it needs the columns {wanted}."
            )
        return []

    def _candidates(self, row: Row) -> list[int]:
        if self._numbers and (number := row.numbers("object")):
            if number[0] < 0 or not number[0].is_integer():
                raise row.error(f"object is {quoted(row.text('object'))}: give a row, from 0")
            return [self._numbers[n] for n in [int(number[0])] if n in self._numbers]
        if not row.text("image"):
            raise row.error("it needs an object or an image")
        return self._photos.get(_beside(row, "image"), [])


def plain_name(part: str) -> str:
    return " ".join(part.lower().replace("_", " ").split())


def _part(row: Row, item: Object) -> tuple[Part, Box]:
    name = plain_name(row.text("part"))
    if row.text("mask"):
        value = row.numbers("value")
        part = Part(name, item.box, _beside(row, "mask"), int(value[0]) if value else None)
        if not (marked := part_mask(item, part)).any():
            raise row.error(f"{quoted(row.text('mask'))} marks no pixel of this part")
        part = part._replace(box=true_box(marked))
    elif corners := row.numbers("x0", "y0", "x1", "y1"):
        try:
            part = Part(name, parse_box(corners))
        except OptionError as error:
            raise row.error(str(error)) from None
    else:
        raise row.error("it needs x0, y0, x1 and y1, or a mask")
    return part, part.box


def _keypoint(row: Row, _: Object) -> tuple[Keypoint, Box]:
    if not (point := row.numbers("x", "y")):
        raise row.error("it needs x and y")
    x, y = map(int, point)
    return Keypoint(row.text("keypoint"), *point), Box(x, y, x + 1, y + 1)


def _beside(row: Row, column: str) -> Path:
    return real(row.file.parent / row.text(column).replace("\\", "/"))


def _fit(label: Box, owner: Box) -> tuple[float, int]:
    """Rank an owner by how far outside it the label's centre lies, and then by its area."""
    outside = np.abs(np.subtract(label.centre, owner.centre)) - np.divide(owner.size, 2)
    return max(0.0, float(outside.max()) / max(owner.size)), owner.area
