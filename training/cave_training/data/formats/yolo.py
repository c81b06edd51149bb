"""YOLO: a text file for each photo, with a class's number and relative coordinates on each line."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from cave.errors import quoted
from cave.photos.decoding import PHOTO_SUFFIXES
from cave.photos.walking import real
from cave_training.data.dataset import TEST
from cave_training.data.formats.listing import (
    Listing,
    bounds,
    corners,
    row,
    split_of_file,
    split_of_path,
)
from cave_training.data.formats.tree import Tree
from cave_training.data.formats.yolo_config import NAME_LISTS, YAML, Config, read_config
from cave_training.data.table import Problem, Row, read_text
from cave_training.errors import DataError

_LINE = re.compile(rb"^\W*\d[\d.e+]*(\s+[-\d.,e+]+){4}", re.MULTILINE)
_PHOTO_FOLDERS = "images", "jpegimages"


def read_file(path: Path) -> Listing:
    if not (config := read_config(path)):
        raise DataError(f"{path} has no `names`, so it does not describe a YOLO data set")
    home = config.home.parent if config.home.name == "labels" else config.home
    return _listing(Tree(home), [config])


def read(tree: Tree) -> Listing | None:
    yamls = [path for path in tree.with_suffix(*YAML) if b"names" in _content(path)]
    yamls = [path for path in yamls if len(path.parts) == min(len(p.parts) for p in yamls)]
    labels = set(_label_files(tree).values())
    if not (any(_LINE.search(_content(path)) for path in labels) or (yamls and labels)):
        return None
    if len(yamls) > 1:
        if not (usual := [path for path in yamls if path.stem in ("data", "dataset")]):
            names = " and ".join(quoted(path.name) for path in yamls[:2])
            raise DataError(f"{tree.root} has both {names}: give the one to read as DATA")
        yamls = usual[:1]
    lists = [path for path in tree.walked[0] if path.name in NAME_LISTS and path not in labels]
    configs = [config for path in yamls or lists if (config := read_config(path))]
    if not configs:
        raise DataError(
            f"{tree.root} has YOLO labels, but no names for their classes: add a classes.txt with "
            "one on each line, or a data.yaml with `names`"
        )
    return _listing(tree, configs)


def _listing(tree: Tree, configs: list[Config]) -> Listing:
    listing = Listing("YOLO", tree.root, files=[config.file for config in configs])
    splits = _splits(listing, tree, configs[0])
    for photo, file in (labels := _label_files(tree, list(splits))).items():
        if photo in splits:
            listing.files.append(file)
            # Each split may have its own list of names.
            config = max(configs, key=lambda c: file.is_relative_to(c.home) * len(c.home.parts))
            with listing.reading(file):
                _read_labels(listing, config, file, {"image": photo, "split": splits[photo]})
    # By YOLO's rule a photo with no file has no object, but not if its whole folder has none.
    labelled = {photo.parent for photo in labels}
    for photo, split in splits.items():
        if photo not in labels and photo.parent in labelled:
            listing.note("photos with no label file are taken as background", photo.name)
            listing.unlabelled.add(real(photo))
            listing.backgrounds.append(row(photo, "", {"image": photo, "split": split}))
    folders, taken = {file.parent for file in listing.files[len(configs) :]}, set(labels.values())
    for file in tree.with_suffix(".txt"):
        if file.parent in folders and file not in taken and _LINE.search(_content(file)):
            listing.problems.append(Problem.at(file, "", "there is no photo of this name"))
            listing.files.append(file)
    return listing


def _label_files(tree: Tree, photos: list[Path] | None = None) -> dict[Path, Path]:
    """Find each photo's label file: under labels/ for a photo under images/, or else beside it."""
    found = {}
    for photo in tree.photos if photos is None else photos:
        parts = photo.with_suffix(".txt").parts
        places = [
            Path(*parts[:n], folder, *parts[n + 1 :])
            for n in reversed(range(len(parts) - 1))
            if parts[n].lower() in _PHOTO_FOLDERS
            for folder in ("labels", "Labels", "annotations")
        ]
        places += [Path(*parts), photo.parent / "labels" / parts[-1]]
        if file := next((place for place in places if place.is_file()), None):
            found[photo] = file
    return found


def _splits(listing: Listing, tree: Tree, config: Config) -> dict[Path, str | None]:
    """Find each photo's split: from the YAML, else lists such as train.txt, else its folders."""
    if not config.splits:
        found = {photo: split_of_path(photo, tree.root) for photo in tree.photos}
        for file in tree.with_suffix(".txt"):
            if file.parent == tree.root and (split := split_of_file(file, tree.root)):
                listed = _listed(listing, tree, file)
                found |= dict.fromkeys(listed, split)
        return found
    found = {}
    for split, written in config.splits:
        if not (place := config.find(written)):
            cause = f"its {split} is {quoted(written, 200)}, which is not there"
            if split == TEST:  # Exports name a test split whether or not they have one.
                listing.remarks.append(f"{config.file.name}: {cause}.")
            else:
                listing.problems.append(Problem.at(config.file, "", cause))
            continue
        for photo in Tree(place).photos if place.is_dir() else _listed(listing, tree, place):
            if (first := found.setdefault(photo, split)) != split:
                listing.note(
                    f"photos are listed for both {first} and {split}, and count as {first}"
                )
    return found


def _listed(listing: Listing, tree: Tree, file: Path) -> list[Path]:
    listing.files.append(file)
    photos = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if Path(line := line.strip().replace("\\", "/")).suffix.lower() in PHOTO_SUFFIXES:
            direct = real((file.parent / line).parent) / Path(line).name
            if len(found := [direct] if direct.is_file() else tree.named(line, file)) == 1:
                photos += found
            else:
                cause = f"there are {len(found)} photos that {quoted(line, 200)} could mean"
                listing.problems.append(Problem.at(file, f"line {number}", cause))
    return photos


def _read_labels(listing: Listing, config: Config, file: Path, shared: dict[str, Any]) -> None:
    lines = [line.partition("#")[0].split() for line in read_text(file).splitlines()]
    if not any(lines):
        listing.note("photos with an empty label file are taken as background", file.name)
        listing.backgrounds.append(row(file, "", shared))
    for number, words in enumerate(lines, 1):
        with listing.reading(file, place := f"line {number}"):
            if words:
                values = {f"value {n}": word for n, word in enumerate(words, 1)}
                cells = shared | _object(listing, config, row(file, place, values))
                polygons = cells.pop("polygons", ())
                listing.objects.append(replace(row(file, place, cells), polygons=polygons))


def _object(listing: Listing, config: Config, line: Row) -> dict[str, Any]:
    label, *values = line.numbers(*line.cells) or [-1]
    if label not in config.names:
        raise line.error(f"{config.file.name} has no class {label:g}; numbers start at 0")
    if len(values) == 5 and not config.keypoints:
        listing.note("lines have a sixth number, such as a confidence, which was not used")
    if len(values) in (4, 5) or (config.keypoints and len(values) > 4):
        x, y, width, height = values = values[:4]
        box = corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(values) >= 6 and len(values) % 2 == 0:
        box = bounds(values) | {"polygons": (tuple(values),)}
    else:
        raise line.error(
            f"it has {len(values)} numbers after the class, and a box has 4, and a polygon an "
            "even number. If they are keypoints, add kpt_shape to the YAML, or where there is "
            "none, as from Label Studio, write a data.yaml with names and kpt_shape. If the last "
            "is a track's id, as from CVAT, export the labels as COCO"
        )
    if max(values) > 2:
        raise line.error(f"it has {max(values):g}, but YOLO gives fractions of the photo's size")
    return {"class": config.names[int(label)], "fractions": 1} | box


def _content(path: Path) -> bytes:
    return path.read_bytes().replace(b"\0", b"") if path.is_file() else b""
