"""A CSV of objects, or one for each split, and the optional files beside them."""

from dataclasses import replace
from pathlib import Path

from cave.errors import quoted
from cave_training.data.formats.columns import Columns, names_objects, names_photos
from cave_training.data.formats.listing import Listing, split_of_file
from cave_training.data.formats.sheets import read_sheet
from cave_training.data.formats.tree import Tree, inward
from cave_training.data.table import Row
from cave_training.errors import DataError

OBJECTS = "objects.csv"
HEADER = "a header line with the columns image, class, or with a column of 0 and 1 for each class"
_BESIDE = "unposed.csv", "background.csv", "ignore.csv"
PART_FILES = "parts.csv", "keypoints.csv"
_RESULTS = {"pose_source", "predicted"}  # columns of the files that our commands write
_DEEPEST = 2  # folders above a CSV that is looked for


def read_file(path: Path) -> Listing:
    return _listing(path.parent, {None: _required(path)})


def read(tree: Tree) -> Listing | None:
    """The folder's own CSV of objects, or one for each split."""
    found: dict[str | None, list[Columns]] = {}
    home = inward(tree.root)[-1]
    for path in tree.with_suffix(".csv", ".tsv"):
        companion = path.name in (*_BESIDE, *PART_FILES)
        if not companion and len(path.parts) <= len(home.parts) + _DEEPEST + 1:
            try:
                columns = _columns(path)
            except DataError as error:
                return Listing("CSV", tree.root, problems=[error.args[0]], files=[path])
            if columns and not _RESULTS & set(columns.sheet.header):
                found.setdefault(split_of_file(path, tree.root), []).append(columns)
    if len(found) > 1:
        found.pop(None, None)  # such as a competition's sample submission
    if twins := next((each for each in found.values() if len(each) > 1), None):
        names = " and ".join(quoted(c.sheet.path.relative_to(tree.root), 200) for c in twins[:2])
        problem = f"{tree.root} has labels in both {names}: give the one to read as DATA"
        return Listing("CSV", tree.root, problems=[problem])
    if len(found) == 1:  # one file alone is all the data that there is, whatever it is called
        found = {None: found.popitem()[1]}
    return _listing(tree.root, {split: each[0] for split, each in found.items()}) if found else None


def _listing(root: Path, sheets: dict[str | None, Columns]) -> Listing:
    listing = Listing("CSV", root)

    def rows(columns: Columns, split: str | None = None) -> list[Row]:
        listing.files.append(columns.sheet.path)
        given = {"split": split} if split else {}
        return [replace(row, cells=given | row.cells) for row in columns.rows(listing)]

    for split, columns in sheets.items():
        listing.objects += rows(columns, split)
    own = list(listing.files)
    for name, into in zip(
        _BESIDE, (listing.extra, listing.backgrounds, listing.ignored), strict=True
    ):
        for path in sorted({file.with_name(name) for file in own} - set(own)):
            if path.exists():
                into += rows(_required(path, classes=into is listing.extra))
    return listing


def _required(path: Path, classes: bool = True) -> Columns:
    if not (columns := _columns(path, classes)):
        wanted = HEADER if classes else "a header line with the column image"
        raise DataError(f"{path} needs {wanted}")
    return columns


def _columns(path: Path, classes: bool = True) -> Columns | None:
    sheet = read_sheet(path, names_objects if classes else names_photos)
    columns = sheet and Columns.of(sheet, classes)
    return columns if columns and (columns.has_classes or not classes) else None
