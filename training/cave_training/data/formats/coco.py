"""COCO JSON: one file, or a folder with one for each split."""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cave.errors import quoted
from cave_training.data.formats.listing import Listing, corners, row, split_of_file, turned
from cave_training.data.formats.shapes import around, from_runs, traced, unpacked_runs
from cave_training.data.formats.tree import Tree, inward
from cave_training.data.table import Polygons, Problem, Row, read_text
from cave_training.errors import DataError

_PATTERNS = (
    *("annotations/instances*.json", "annotations/*.json", "*/*.coco.json", "*.json"),
    *("*/*.json", "*/*/*.json"),
)


def read_file(path: Path) -> Listing:
    return _listing(path.parent, [path])


def read(tree: Tree) -> Listing | None:
    for root in reversed(inward(tree.root)):
        for pattern in _PATTERNS:
            if files := [
                file
                for file in sorted(root.glob(pattern))
                if _is_coco(file) and not tree.ignores(file)
            ]:
                objects = [file for file in files if file.name.startswith("instances")]
                return _listing(root, objects or files)
    return None


def _listing(root: Path, files: list[Path]) -> Listing:
    listing = Listing("COCO", root, files=list(files))
    for file in files:
        with listing.reading(file):
            # A single file holds all the data, so its name is not read as a split.
            _read(listing, file, split_of_file(file, root) if len(files) > 1 else None)
    kept = {each.text("class") for each in listing.objects}
    for name, crowd in {each.text("class"): each for each in listing.ignored}.items():
        if name not in kept:
            cause = f"every {quoted(name)} is marked iscrowd, so the class would be lost"
            listing.problems.append(crowd.problem(f"{cause}: set iscrowd to 0 for single objects"))
    return listing


def _read(listing: Listing, file: Path, split: str | None) -> None:
    content = json.loads(read_text(file))
    names = _by_id(file, content, "categories", "name")
    folder = _photo_folder(file, content["images"])
    photos = {
        key: {"image": folder / str(image["file_name"]).replace("\\", "/"), "split": split}
        | {f"photo_{side}": image.get(side) for side in ("width", "height")}
        for key, image in _by_id(file, content, "images", "file_name").items()
    }
    empty, counts = dict(photos), Counter[str]()
    for index, entry in enumerate(content["annotations"]):
        place = f"annotation {entry.get('id', index)}"
        with listing.reading(file, place):
            photo, category = _id(entry["image_id"]), _id(entry["category_id"])
            empty.pop(photo, None)
            for name, key, known in ("image_id", photo, photos), ("category_id", category, names):
                if key not in known:
                    raise row(file, place, {}).error(f"its {name}, {key}, is not listed")
            counts[place] += 1
            if counts[place] > 1:
                listing.note("annotations repeat another's id, and were read all the same", place)
            found = row(file, place, photos[photo] | {"class": names[category]["name"]})
            crowd = row(file, place, {"iscrowd": entry.get("iscrowd")}).flag("iscrowd")
            found = replace(found, polygons=_polygons([] if crowd else entry.get("segmentation")))
            found = replace(
                found, cells=row(file, place, found.cells | _box(listing, found, entry)).cells
            )
            if crowd:
                listing.note("crowds count as neither objects nor background")
                listing.ignored.append(found)
            else:
                listing.objects.append(found)
    for key, cells in empty.items():
        listing.note("photos with no annotation are taken as background")
        listing.backgrounds.append(row(file, f"image {key}", cells))


def _by_id(file: Path, content: dict[str, Any], kind: str, name: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for entry in content[kind]:
        first = found.setdefault(key := _id(entry["id"]), entry)
        if first[name] != entry[name]:
            both = f"{quoted(first[name], 100)} and {quoted(entry[name], 100)}"
            cause = f"the {kind} {both} have the same id, {key}, so their annotations are mixed up"
            raise DataError(Problem.at(file, "", f"{cause}: give each its own"))
    return found


def _id(value: object) -> str:
    """Normalise an id, so that 7, 7.0 and "7" are the same."""
    return str(value).strip().removesuffix(".0")


def _polygons(shape: Any) -> Polygons:
    if isinstance(shape, dict) and shape:  # Its runs go down each column.
        runs = unpacked_runs(counts) if isinstance(counts := shape["counts"], str) else counts
        return traced(from_runs(runs, shape["size"][::-1]).T)
    if not (isinstance(shape, list) and shape):
        return ()
    nested = any(isinstance(part, list) for part in shape)
    return tuple(tuple(np.ravel(part).astype(float)) for part in (shape if nested else [shape]))


def _box(listing: Listing, found: Row, entry: dict[str, Any]) -> dict[str, Any]:
    given, shape = entry.get("bbox") or [], entry.get("segmentation") or []
    if isinstance(given, str):
        given = re.findall(r"[^\s,\[\]]+", given)
    if len(given) not in (0, 4):
        raise found.error(f"bbox has {len(given)} numbers, not x, y, width and height")
    cells = row(found.file, found.place, dict(zip(("x", "y", "w", "h"), given, strict=False)))
    x, y, width, height = cells.numbers("x", "y", "w", "h") or (0, 0, 0, 0)
    if width or height or (given and not shape):
        box, notes = corners(x, y, x + width, y + height), entry.get("attributes")
        angle = float(notes.get("rotation") or 0) if isinstance(notes, dict) else 0
        return turned(box, angle) if angle else box
    if any(polygons := found.polygons or _polygons(shape)):
        return around(polygons)
    listing.note("annotations have no box or polygon, so their whole photo is the object")
    return {}


def _is_coco(file: Path) -> bool:
    content = file.read_bytes().replace(b"\0", b"") if file.is_file() else b""
    return file.name[0] != "." and b'"categories"' in content and b'"images"' in content


def _photo_folder(file: Path, images: list[dict[str, Any]]) -> Path:
    """Return the first of the usual folders that holds one of the first photos listed."""
    here, part = file.resolve().parent, file.stem.rpartition("_")[2]
    inner = ("", part, f"images/{part}", "images", "data")
    places = [base / name for base in (here, here.parent) for name in inner]
    names = [str(image["file_name"]).replace("\\", "/") for image in images[:20]]
    return next((p for p in places if any((p / name).is_file() for name in names)), here)
