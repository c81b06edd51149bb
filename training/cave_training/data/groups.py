"""Group the photos that show one subject, so that no split or fold parts them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cave.arrays import Floats, Ints
from cave.errors import OptionError, quoted
from cave.tables import column_name
from cave_training.data.dataset import Dataset, Object
from cave_training.data.duplicates import COPY, find_duplicates
from cave_training.data.table import Row

MOST_SHOTS = 12  # A larger group of similar photos shows one type of subject, and not one subject.


def grouped(dataset: Dataset, signatures: Mapping[Path, Floats]) -> Dataset:
    """Join the user's groups, Roboflow's copies of a photo, and near-duplicates."""
    if not (photos := list({photo.path: photo for photo in dataset.photos}.values())):
        return dataset
    labels = {item.photo.path: item.label for item in dataset.objects}
    classes = [labels.get(photo.path, "") for photo in photos]
    pairs = find_duplicates(np.array([signatures[photo.path] for photo in photos]), classes)
    groups, firsts = DisjointSet(range(len(photos))), dict[object, int]()
    for number, photo in enumerate(photos):
        original, copied, _ = photo.path.name.partition(".rf.")
        roboflow = copied and (classes[number], original)
        for key in photo.sha256, photo.group and (photo.group,), roboflow:
            groups.merge(number, firsts.setdefault(key or number, number))
    # A user who has grouped every photo knows better which of them are only alike.
    trusted = all(item.photo.group for item in dataset.objects)
    for first, second, distance in pairs:
        size = groups.subset_size(first) + groups.subset_size(second)
        if size <= MOST_SHOTS and (distance < COPY or not trusted):
            groups.merge(first, second)
    names: dict[Path, str] = {}
    for members in groups.subsets():  # A name must not depend on the order or place of the files.
        name = min(photos[n].group or photos[n].sha256 for n in members)
        names |= {photos[n].path: name for n in members}
    duplicates = tuple(
        (photos[first].path, photos[second].path, 1 - distance)
        for first, second, distance in pairs
        if distance < COPY or groups.connected(first, second)
    )
    dataset = dataset.with_photos(lambda photo: replace(photo, group=names[photo.path]))
    return replace(dataset, duplicates=duplicates)


def group_numbers(objects: Sequence[Object]) -> Ints:
    """Number the objects' groups from 0."""
    return np.unique([item.photo.group_key for item in objects], return_inverse=True)[1]


def group_reader(group: str | None, rows: Sequence[Row]) -> Callable[[Row], str]:
    """Return a function that gives a row's `--group`, or "" if it is in none."""
    if not (group and rows):
        return lambda row: ""
    column = column_name(group)
    if any(row.every.get(column) for row in rows):
        return lambda row: row.every.get(column, "")
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise OptionError(
            f"--group {quoted(group)} is no column of the data, and no regular expression: {error}"
        ) from None

    def shared(row: Row) -> str:
        found = pattern.search(_name(row))
        return "/".join(filter(None, found.groups() or [found[0]])) if found else ""

    if len(set(map(shared, rows))) < 2:
        columns = ", ".join(map(quoted, rows[0].every))
        raise OptionError(
            f"--group {quoted(group)} tells no photos apart. Give a regular expression for the "
            f"part that they share of a name such as {quoted(_name(rows[0]))}"
            + (columns and f", or one of the columns {columns}")
        )
    return shared


def _name(row: Row) -> str:
    return PureWindowsPath(row.text("image")).name
