"""A recipe's marks: points in the training photos, each with the name of the part that it is on."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from cave.errors import quoted
from cave.photos.walking import real
from cave_training.data.dataset import Dataset, Keypoint, Object
from cave_training.data.formats.listing import Listing
from cave_training.data.formats.part_files import plain_name
from cave_training.data.formats.sheets import read_table
from cave_training.data.table import Row, summarise
from cave_training.errors import DataError

COLUMNS = ("image", "class", "part", "x", "y")
NONE = "none"  # in an object's box, but not on the object


def with_marks(dataset: Dataset, path: Path) -> Dataset:
    listing, found = Listing("marks", dataset.root), defaultdict(list)
    with listing.reading(path):
        for row in read_table(path, COLUMNS, listing):
            with listing.reading(path, row.place):
                owner, mark = _mark(row, dataset)
                found[owner.key].append(mark)
    if listing.problems:
        raise DataError("\n".join(summarise(listing.problems)))
    if not found:
        raise DataError(f"{path} has no marks: add some, or take marks out of the recipe")
    named = {label for (_, label, _), own in found.items() if any(m.name != NONE for m in own)}
    if bare := {label for _, label, _ in found} - named:
        raise DataError(f"{path} marks only {NONE} for {quoted(min(bare))}: mark its parts too")
    objects = tuple(replace(item, marks=tuple(found[item.key])) for item in dataset.objects)
    return replace(dataset, objects=objects, files=dataset.files | {path})


def _mark(row: Row, dataset: Dataset) -> tuple[Object, Keypoint]:
    """Parse a mark, and give it to the smallest object of its class whose box holds it."""
    if empty := [column for column in COLUMNS if not row.text(column)]:
        raise row.error(f"{empty[0]} is empty")
    if not (point := row.numbers("x", "y")):
        raise row.error("it needs x and y")
    image, label = row.text("image"), row.text("class")
    if not (shown := dataset.by_photo.get(real(dataset.root / image.replace("\\", "/")))):
        raise row.error(f"{quoted(image)} is not in the data: give its path from the data's folder")
    if not (own := [item for item in shown if item.label == label]):
        raise row.error(f"{quoted(image)} has no object of the class {quoted(label)}")
    if not (own := [item for item in own if item.box.holds(np.array(point))]):
        raise row.error("x and y are outside the object's box: give them in the photo's pixels")
    return min(own, key=lambda o: o.box.area), Keypoint(plain_name(row.text("part")), *point)
