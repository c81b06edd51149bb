"""LabelMe's JSON: a file beside each photo, with its shapes or its flags."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cave_training.data.formats.listing import Listing, bounds, row, split_of_path
from cave_training.data.formats.tree import Tree
from cave_training.data.table import read_text


def read_file(path: Path) -> Listing:
    raise row(path, "", {}).error("LabelMe has a JSON file for each photo: give their folder")


def read(tree: Tree) -> Listing | None:
    if not (files := list(filter(is_labelme, tree.with_suffix(".json")))):
        return None
    listing = Listing("LabelMe", tree.root, files=files)
    for file in files:
        with listing.reading(file):
            _read(listing, tree, file, json.loads(read_text(file)))
    return listing


def is_labelme(file: Path) -> bool:
    content = file.read_bytes().replace(b"\0", b"")
    return b'"shapes"' in content and b'"imagePath"' in content


def _read(listing: Listing, tree: Tree, file: Path, content: dict[str, Any]) -> None:
    # A renamed pair keeps its old imagePath, so the file's own name is trusted first.
    own = tree.named(str(file.with_suffix("")), file)
    shared = {"image": own[0] if len(own) == 1 else content["imagePath"]}
    shared |= {f"photo_{side.lower()}": content.get(f"image{side}") for side in ("Width", "Height")}
    cells = shared | {"split": split_of_path(file, tree.root)}
    for number, shape in enumerate(content["shapes"], 1):
        with listing.reading(file, place := f"shape {number}"):
            kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float)
            if kind == "circle":
                points = points[0] + np.array([[-1], [1]]) * math.dist(*points)
            if kind not in ("polygon", "rectangle", "circle", "mask"):
                listing.note(f"shapes of the kind {kind} were left out", file.name)
                continue
            flat = tuple(points.ravel().tolist())
            found = row(file, place, cells | {"class": shape["label"]} | bounds(flat))
            listing.objects.append(replace(found, polygons=(flat,) * (kind == "polygon")))
    if not content["shapes"]:
        flags = [name for name, on in (content.get("flags") or {}).items() if on]
        listing.objects += [row(file, "", cells | {"class": name}) for name in flags]
