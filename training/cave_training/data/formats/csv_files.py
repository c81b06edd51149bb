"""A table of objects, or one for each split, and the optional files beside them."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from cave.errors import quoted
from cave.photos.decoding import PHOTO_SUFFIXES
from cave_training.data.formats.columns import Columns, Given, is_header
from cave_training.data.formats.listing import Listing, split_of_file
from cave_training.data.formats.sheets import own_columns, read_sheet
from cave_training.data.formats.tables import SUFFIXES
from cave_training.data.formats.tree import Tree, inward
from cave_training.data.table import Row, flag
from cave_training.errors import DataError

OBJECTS = "objects.csv"
HEADER = "a header line with the columns image, class, or with a column of 0 and 1 for each class"
_BESIDE = "unposed.csv", "background.csv", "ignore.csv"
PART_FILES = "parts.csv", "keypoints.csv"
# These columns identify the files that our own commands write.
_ANSWERS = {"confidence", "recognition", "nearest"}
_RESULTS = {"pose_source"}, {"predicted"}, _ANSWERS
_DEEPEST = 2  # how many folders deep a CSV is looked for


def read_file(path: Path, given: Given) -> Listing:
    columns = _required(path, given)
    if set(columns.sheet.header) >= _ANSWERS and "class" not in given:
        raise DataError(
            f"{path} holds a model's own answers, which are not labels. If you have corrected "
            "them, add --column class=label"
        )
    return _listing(path.parent, {None: columns})


def is_result(path: Path) -> bool:
    """Tell whether one of our commands wrote a table, even if it has been changed since."""
    try:
        header = set(own_columns(path)) if path.suffix.lower() in SUFFIXES else set()
    except DataError:
        return False
    return any(header >= marks for marks in _RESULTS)


def needs(path: Path, stems: Collection[str] = ()) -> str:
    """Say what a table that was not understood lacks, as the end of an error message."""
    if not (own := own_columns(path)):
        return f"needs {HEADER}, and rows below it"
    # The photos' column has the most different values, and the classes' the fewest but one.
    sheet = read_sheet(path, lambda header: header == own)
    kinds = {name: len(set(sheet.column(n))) if sheet else 2 for n, name in enumerate(own) if name}
    firsts = {name: "".join(sheet.column(own.index(name))[:1]) if sheet else "" for name in kinds}
    named = [
        name
        for name, first in firsts.items()
        if first in stems or Path(first).suffix.lower() in PHOTO_SUFFIXES
    ]
    image = max(named or kinds, key=kinds.__getitem__)
    label = min((n for n in kinds if n != image), key=lambda n: (kinds[n] < 2, kinds[n]))
    return (
        f"needs {HEADER}, and its first line has {', '.join(map(quoted, own[:20]))}: name the two "
        f"as in {flag('column', f'image={image}')} {flag('column', f'class={label}')}"
    )


def read(tree: Tree, given: Given) -> Listing | None:
    """Read the folder's one table of objects, or its table for each split."""
    found: dict[str | None, list[Columns]] = {}
    home = inward(tree.root)[-1]
    for path in tree.with_suffix(*SUFFIXES):
        companion = path.name in (*_BESIDE, *PART_FILES) or path.name.startswith(
            "~$"
        )  # Excel's lock
        companion |= "submission" in path.name.lower()  # a competition's sample
        if not companion and len(path.parts) <= len(home.parts) + _DEEPEST + 1:
            try:
                columns = _columns(path, given)
            except DataError as error:
                return Listing("CSV", tree.root, problems=[error.args[0]], files=[path])
            if columns and not is_result(path):
                found.setdefault(split_of_file(path, tree.root), []).append(columns)
    if len(found) > 1:
        found.pop(None, None)
    if twins := next((each for each in found.values() if len(each) > 1), None):
        names = " and ".join(quoted(c.sheet.path.relative_to(tree.root), 200) for c in twins[:2])
        problem = f"{tree.root} has labels in both {names}: give the one to read as DATA"
        return Listing("CSV", tree.root, problems=[problem])
    if len(found) == 1:  # A single file holds all the data, so its name is not read as a split.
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
    if None not in sheets:
        listing.origins.setdefault("splits", "the tables' names and folders")
    own = list(listing.files)
    for name, into in zip(
        _BESIDE, (listing.extra, listing.backgrounds, listing.ignored), strict=True
    ):
        for path in sorted({file.with_name(name) for file in own} - set(own)):
            if path.exists():
                into += rows(_required(path, {}, classes=into is listing.extra))
    return listing


def _required(path: Path, given: Given, classes: bool = True) -> Columns:
    if not (columns := _columns(path, given, classes)):
        wanted = needs(path) if classes else "needs a header line with the column image"
        raise DataError(f"{path} {wanted}")
    return columns


def _columns(path: Path, given: Given, classes: bool = True) -> Columns | None:
    sheet = read_sheet(path, lambda header: is_header(header, given, classes))
    columns = sheet and Columns.of(sheet, given, classes)
    return columns if columns and (columns.has_classes or not classes) else None
