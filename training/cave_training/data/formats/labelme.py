"""LabelMe's JSON: a file beside each photo, with its shapes or its flags."""

import base64
import io
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cave_training.data.formats.listing import Listing, row, split_of_path
from cave_training.data.formats.shapes import around, ellipse, joined, traced
from cave_training.data.formats.tree import Tree
from cave_training.data.table import Polygons, read_text

IGNORED, BACKGROUND = "__ignore__", "_background_"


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
    rows = []
    for number, shape in enumerate(content["shapes"], 1):
        with listing.reading(file, place := f"shape {number}"):
            kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float)
            if kind not in ("polygon", "rectangle", "circle", "mask"):
                listing.note(f"shapes of the kind {kind} were left out", file.name)
                continue
            flat = tuple(points.ravel().tolist())
            polygons: Polygons = (flat,) * (kind == "polygon")
            if kind == "circle":
                polygons = ellipse(points[0], [math.dist(*points)] * 2)
            elif kind == "mask" and shape.get("mask"):
                picture = Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"])
                polygons = traced(np.asarray(picture.convert("L")) > 0, points.min(axis=0))
            found = row(
                file, place, cells | {"class": shape["label"]} | around(polygons or (flat,))
            )
            if shape["label"] == IGNORED:
                listing.note(f"shapes called {IGNORED} count as neither objects nor background")
                listing.ignored.append(found)
            elif shape["label"] != BACKGROUND:
                rows.append((shape.get("group_id"), replace(found, polygons=polygons)))
    listing.objects += joined(rows)
    if not content["shapes"]:
        flags = [name for name, on in (content.get("flags") or {}).items() if on]
        listing.objects += [row(file, "", cells | {"class": name}) for name in flags]
