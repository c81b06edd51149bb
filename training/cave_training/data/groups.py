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

MOST_SHOTS = 12  # More photos that are only alike show subjects of one type, and not one subject.


def grouped(dataset: Dataset, signatures: Mapping[Path, Floats]) -> Dataset:
    """Join the user's groups, Roboflow's copies of a photo, and near-duplicates."""
    if not (scenes := list({scene.path: scene for scene in dataset.scenes}.values())):
        return dataset
    labels = {item.scene.path: item.label for item in dataset.objects}
    classes = [labels.get(scene.path, "") for scene in scenes]
    pairs = find_duplicates(np.array([signatures[scene.path] for scene in scenes]), classes)
    groups, firsts = DisjointSet(range(len(scenes))), dict[object, int]()
    for number, scene in enumerate(scenes):
        original, copied, _ = scene.path.name.partition(".rf.")
        roboflow = copied and (classes[number], original)
        for key in scene.sha256, scene.group and (scene.group,), roboflow:
            groups.merge(number, firsts.setdefault(key or number, number))
    # A user who has grouped every photo knows better which of them are only alike.
    trusted = all(item.scene.group for item in dataset.objects)
    for first, second, distance in pairs:
        size = groups.subset_size(first) + groups.subset_size(second)
        if size <= MOST_SHOTS and (distance < COPY or not trusted):
            groups.merge(first, second)
    names: dict[Path, str] = {}
    for members in groups.subsets():  # A name must not depend on the order or place of the files.
        name = min(scenes[n].group or scenes[n].sha256 for n in members)
        names |= {scenes[n].path: name for n in members}
    duplicates = tuple(
        (scenes[first].path, scenes[second].path, 1 - distance)
        for first, second, distance in pairs
        if distance < COPY or groups.connected(first, second)
    )
    dataset = dataset.with_scenes(lambda scene: replace(scene, group=names[scene.path]))
    return replace(dataset, duplicates=duplicates)


def group_numbers(objects: Sequence[Object]) -> Ints:
    """Number the objects' groups from 0."""
    return np.unique([item.scene.thing for item in objects], return_inverse=True)[1]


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
