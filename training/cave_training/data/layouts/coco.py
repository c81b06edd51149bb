"""COCO JSON: one file, or a folder with one for each split."""

import json
import re
from pathlib import Path
from typing import Any

from cave_training.data.dataset import SPLIT_NAMES
from cave_training.data.layouts.listing import Listing, corners, row
from cave_training.data.source import Source

_PATTERNS = ("annotations/instances*.json", "annotations/*.json", "*/*.coco.json", "*.json")


def read(path: Path, source: Source) -> Listing | None:
    files = [path]
    if path.is_dir():
        found = ([f for f in sorted(path.glob(p)) if _is_coco(f)] for p in _PATTERNS)
        if not (files := next(filter(None, found), [])):
            return None
    listing = Listing("COCO", path if path.is_dir() else path.parent)
    for file in files:
        with listing.reading(file):
            # One file alone is all the data that there is, whatever it is called.
            _read_file(listing, file, _split(file) if len(files) > 1 else None)
    return listing


def _read_file(listing: Listing, file: Path, split: str | None) -> None:
    content = json.loads(file.read_bytes())
    names = {category["id"]: category["name"] for category in content["categories"]}
    folder, photos = _photo_folder(file, content["images"]), {}
    for image in content["images"]:
        path = (folder / image["file_name"].replace("\\", "/")).resolve()
        size = {f"photo_{side}": image.get(side) for side in ("width", "height")}
        photos[image["id"]] = {"image": path, "split": split} | size
    empty = dict(photos)
    for index, entry in enumerate(content["annotations"]):
        place = f"annotation {entry.get('id', index)}"
        with listing.reading(file, place):
            empty.pop(entry["image_id"], None)
            for key, known in (("image_id", photos), ("category_id", names)):
                if entry[key] not in known:
                    raise row(file, place, {}).error(f"its {key}, {entry[key]}, is not listed")
            cells = photos[entry["image_id"]] | {"class": names[entry["category_id"]]}
            if entry.get("bbox"):
                x, y, width, height = map(float, entry["bbox"])
                cells |= corners(x, y, x + width, y + height)
            if entry.get("iscrowd"):
                listing.notes["crowds count as neither objects nor background"] += 1
            (listing.ignored if entry.get("iscrowd") else listing.objects).append(
                row(file, place, cells)
            )
    for key, cells in empty.items():
        listing.notes["photos with no annotation are taken as background"] += 1
        listing.backgrounds.append(row(file, f"image {key}", cells))


def _is_coco(file: Path) -> bool:
    return file.name[0] != "." and b'"categories"' in file.read_bytes().replace(b"\0", b"")


def _split(file: Path) -> str | None:
    words = re.findall("[a-z]+", f"{file.stem} {file.parent.name}".lower())
    return next((word for word in words if word in SPLIT_NAMES), None)


def _photo_folder(file: Path, images: list[dict[str, Any]]) -> Path:
    """The first of the usual places that holds one of the first photos."""
    here, part = file.resolve().parent, file.stem.rpartition("_")[2]
    inner = ("", part, f"images/{part}", "images", "data")
    places = [base / name for base in (here, here.parent) for name in inner]
    names = [image["file_name"].replace("\\", "/") for image in images[:20]]
    return next((p for p in places if any((p / name).is_file() for name in names)), here)
