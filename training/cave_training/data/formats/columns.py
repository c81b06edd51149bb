"""Work out what each column of a table of objects means, from the names that tools use."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from cave.errors import OptionError, quoted
from cave.tables import CORNERS, IMAGE, Sheet, column_name, find_column, plain_name
from cave_training.data.dataset import SPLIT_NAMES, TEST, TRAIN, VAL
from cave_training.data.formats.label_studio import unpacked
from cave_training.data.formats.listing import Listing, corners, split_in, split_of_folder
from cave_training.data.formats.sheets import rows_of
from cave_training.data.table import Ambiguity, Row, flag
from cave_training.errors import DataError

# Each role's names are in order of preference, and ignore case, spaces and underscores.
_NAMES = {
    "image": IMAGE,
    "class": "class label classname category labelname categoryname labels classes choice species "
    "tag target classid categoryid labelid",
    "photo_width": "photowidth imagewidth imgwidth",
    "photo_height": "photoheight imageheight imgheight",
}
_SPLITS = "split set dataset partition"
_HELD_OUT = {
    "isvalid isval isvalidation": (TRAIN, VAL),
    "istest": (TRAIN, TEST),
    "istrain istraining istrainingimage istrainingimg": (TEST, TRAIN),
}
Given = Mapping[str, str]  # by --column: each role's column, or "" for none
_OWN = (
    "azimuth elevation theta distance px py truncated coarse_pose camera_fit subset level "
    "occlusion_level nuisance occluded mask parts occluder_mask"
)
_WRITTEN = "pose_source confidence seal"  # columns that `cave-train poses` writes for people
_STARTS = "x0 y0", "xmin ymin", "x1 y1", "left top", "x y"
_CENTRES = "cx cy", "xc yc", "xcenter ycenter", "centerx centery", "xcentre ycentre"
_BOXES = {
    "corners": CORNERS,
    "start": [f"{xy} {size}" for xy in _STARTS for size in ("w h", "width height")],
    "centre": [f"{xy} {size}" for xy in _CENTRES for size in ("w h", "width height")],
}
_BOX_PREFIXES = "", "bbox", "box"
_BINARY = re.compile(r"[01]([.,]0*)?(e[+-]?0+)?|true|false|yes|no|", re.IGNORECASE)
_SPLIT_WORDS = re.compile("split|partition|h[eo]ld.?out", re.IGNORECASE)
_NO_CLASS = "unlabeled"  # Roboflow's column for a photo that has no label yet


def is_header(header: list[str], given: Given, classes: bool) -> bool:
    """Tell whether a line is the header. With three columns or more, classes may be one-hot."""
    image, label = (
        find_column(header, plain_name(given[role]) if role in given else _NAMES[role]) is not None
        for role in ("image", "class")
    )
    return image and (label or not classes or sum(map(bool, header)) > 2)


@dataclass(frozen=True)
class Columns:
    sheet: Sheet
    places: dict[str, int]  # by our name
    box: str  # how the box is given, if it is
    one_hot: dict[str, int]  # by class
    flags: tuple[str, str] | None  # the splits for no and yes, if the split column is binary
    given: Given

    @classmethod
    def of(cls, sheet: Sheet, given: Given, classes: bool = True) -> "Columns":
        header, flags = sheet.header, None
        names = _NAMES | {name: plain_name(name) for name in _OWN.split()}
        found = {ours: find_column(header, theirs) for ours, theirs in names.items()}
        places = {ours: place for ours, place in found.items() if place is not None}
        for name in _SPLITS.split():
            place = find_column(header, name)
            values = set() if place is None else {v.lower() for v in sheet.column(place)}
            if place is not None and (name == "split" or values <= set(SPLIT_NAMES)):
                places.setdefault("split", place)
        for name, meanings in _HELD_OUT.items():
            if (place := find_column(header, name)) is not None and _is_binary(sheet.column(place)):
                flags = meanings if places.setdefault("split", place) == place else flags
        kind, box = ("corners", {}) if "x0" in given else _box(sheet)
        places |= box
        for role, name in given.items():
            if role not in (
                roles := ["image", "class", "split", *CORNERS[0].split(), *_OWN.split()]
            ):
                raise OptionError(f"--column has no role {quoted(role)}, only {', '.join(roles)}")
            place = find_column(header, plain_name(name))
            if name and place is None:
                own = ", ".join(map(quoted, header))
                raise DataError(f"{sheet.path} has no column {quoted(name)}, only {own}")
            flags = flags if role != "split" or places.get(role) == place else None
            places = {k: n for k, n in places.items() if k != role and n != place}
            places |= {} if place is None else {role: place}
        # Beside our own x0 to y1, a width and a height may mean anything, so they are not read.
        sides = [find_column(header, side) for side in ("width", "height")]
        if box and kind == "corners" and plain_name(header[box["x0"]]) != "x0":
            for ours, place in zip(("width", "height"), sides, strict=True):
                if place is not None:
                    places[ours] = place
        one_hot = {}
        if classes and "class" not in places:
            free = [n for n, name in enumerate(header) if name and n not in places.values()]
            one_hot = {header[n]: n for n in free if _is_binary(sheet.column(n))}
        return cls(sheet, places, kind, one_hot if len(one_hot) > 1 else {}, flags, given)

    @property
    def has_classes(self) -> bool:
        return "class" in self.places or bool(self.one_hot)

    def rows(self, listing: Listing) -> list[Row]:
        """Return the table's rows, with their cells under our own column names."""
        columns = self.places | {f"is {name}": n for name, n in self.one_hot.items()}
        header, rows = self.sheet.header, []
        for row in rows_of(self.sheet, columns, listing):
            with listing.reading(row.file, row.place):
                row = replace(row, cells=row.cells | self._box_of(row))
                if self.flags:
                    row = replace(row, cells=row.cells | {"split": self.flags[row.flag("split")]})
                rows += self._classed(row, listing) if self.one_hot else unpacked(row)
        ours = _WRITTEN.split() if "pose_source" in header else []
        listing.unused[self.sheet.path] = {
            quoted(name) if name else f"number {n + 1}, which has no name": column_name(name)
            for n, name in enumerate(header)
            if n not in columns.values() and name not in ours and any(self.sheet.column(n))
        }
        for role, what in ("class", "classes"), ("split", "splits"):
            if role in self.places:
                column = quoted(header[self.places[role]])
                listing.origins.setdefault(what, f"the column {column} of {self.sheet.path.name}")
        listing.problems += self._ambiguities(set(columns.values()))
        return rows

    def _ambiguities(self, used: set[int]) -> Iterator[Ambiguity]:
        """Report each column that was not read, but could hold the splits or the classes."""
        sheet, taken = self.sheet, self.places.get("class")
        for place, name in enumerate(sheet.header):
            values = [value.lower() for value in sheet.column(place)]
            if place in used or not (kinds := set(values) - {""}):
                continue
            worded = split_in(name) or _SPLIT_WORDS.search(name) or any(map(split_of_folder, kinds))
            if worded and 1 < len(set(values)) < 5 and not {"split"} & {*self.places, *self.given}:
                yield Ambiguity(
                    f"the column {quoted(name)} of {sheet.path} may hold the splits: read it with "
                    f"{flag('column', f'split={name}')}, or train on every row with --column split="
                )
            elif taken is not None and "class" not in self.given:
                own, labels = sheet.header[taken], [v.lower() for v in sheet.column(taken)]
                pairs = {pair for pair in zip(labels, values, strict=True) if pair[1]}
                synonym = plain_name(name) in _NAMES["class"].split() and plain_name(own) != "class"
                divides = len(kinds) > 1 and len(pairs) > min(len(kinds), len(dict(pairs)))
                corrects = kinds <= set(labels) and any(a != b for a, b in pairs)
                if (synonym and divides) or (corrects and re.search("label|class", name.lower())):
                    choices = " or ".join(flag("column", f"class={each}") for each in (own, name))
                    yield Ambiguity(
                        f"two columns of {sheet.path} may hold the classes: add {choices}"
                    )

    def _box_of(self, row: Row) -> dict[str, str]:
        values = row.numbers("x0", "y0", "x1", "y1") if self.box == "corners" else None
        if values:
            size = row.numbers("width", "height") if "height" in self.places else None
            own = values[2] - values[0], values[3] - values[1]
            if size and max(abs(a - b) for a, b in zip(size, own, strict=True)) > 1:
                return {"photo_width": str(size[0]), "photo_height": str(size[1])}
        elif self.box != "corners" and (values := row.numbers("x", "y", "width", "height")):
            x, y, width, height = values
            if self.box == "centre":
                x, y = x - width / 2, y - height / 2
            return {name: str(v) for name, v in corners(x, y, x + width, y + height).items()}
        return {}

    def _classed(self, row: Row, listing: Listing) -> list[Row]:
        for name in self.one_hot:
            if not _BINARY.fullmatch(text := row.text(f"is {name}")):
                raise row.error(f"{quoted(name)} is {quoted(text)}, and must be 0 or 1")
        marked = [name for name in self.one_hot if row.flag(f"is {name}")]
        if len(marked) > 1:
            both = " and ".join(map(quoted, marked[:2]))
            raise row.error(f"the photo is marked as both {both}: keep one, or give each a box")
        if not marked or marked[0].lower() == _NO_CLASS:
            listing.note("rows with no class marked were left out", row.text("image"))
            return []
        return [replace(row, cells=row.cells | {"class": marked[0]})]


def _box(sheet: Sheet) -> tuple[str, dict[str, int]]:
    nearly = ""
    for kind, conventions in _BOXES.items():
        ours = ("x0", "y0", "x1", "y1") if kind == "corners" else ("x", "y", "width", "height")
        for names in conventions:
            for prefix in _BOX_PREFIXES:
                found = {name: find_column(sheet.header, prefix + name) for name in names.split()}
                places = [place for place in found.values() if place is not None]
                if len(places) == 4:
                    return kind, dict(zip(ours, places, strict=True))
                if len(places) == 3 and kind == "corners":
                    nearly = nearly or prefix + next(k for k, v in found.items() if v is None)
    if nearly:
        raise DataError(f"{sheet.path} has three of a box's four columns: add {nearly}")
    return "", {}


def _is_binary(cells: list[str]) -> bool:
    """Tell whether most cells are binary, so that one slip fails its row and loses no class."""
    filled = [bool(_BINARY.fullmatch(cell)) for cell in cells if cell]
    return sum(filled) > len(filled) / 2
