"""CVAT's own XML, for images: tags and shapes."""

import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from cave_training.data.formats.listing import (
    Listing,
    corners,
    row,
    split_in,
    split_of_file,
    turned,
)
from cave_training.data.formats.shapes import around, ellipse, from_runs, joined, traced
from cave_training.data.formats.tree import Tree
from cave_training.data.table import Polygons, read_text

SHAPES = "box", "polygon", "ellipse", "mask"


def read_file(path: Path) -> Listing:
    return _listing(path.parent, [path])


def read(tree: Tree) -> Listing | None:
    files = list(filter(is_cvat, tree.with_suffix(".xml")))
    return _listing(tree.root, files) if files else None


def is_cvat(file: Path) -> bool:
    return bool(re.search(rb"<annotations[\s>]", file.read_bytes().replace(b"\0", b"")))


def _listing(root: Path, files: list[Path]) -> Listing:
    listing = Listing("CVAT", root, files=list(files))
    for file in files:
        with listing.reading(file):
            content = ElementTree.fromstring(read_text(file).lstrip())
            if content.find("track") is not None:
                raise row(file, "", {}).error('it has tracks: export it as "CVAT for images"')
            for image in content.iterfind("image"):
                _read(listing, file, image, split_of_file(file, root) if files[1:] else None)
    return listing


def _read(listing: Listing, file: Path, image: ElementTree.Element, split: str | None) -> None:
    subset, name = image.get("subset", ""), image.attrib["name"]
    places = (file.parent / folder / name for folder in (f"images/{subset}", "images"))
    shared = {"image": next((p.absolute() for p in places if p.is_file()), name)}
    shared |= {f"photo_{side}": image.get(side, "") for side in ("width", "height")}
    cells = shared | {"split": split_in(subset) or split}
    shapes, rows = [each for each in image if each.tag in SHAPES], []
    for each in image:
        if each.tag not in SHAPES and (shapes or each.tag != "tag"):
            listing.note(f"labels of the kind {each.tag} were left out", name)
    for shape in shapes or image.findall("tag"):
        with listing.reading(file, place := f"image {name}"):
            box = around(polygons) if (polygons := _polygons(shape)) else {}
            if shape.tag == "box":
                box = corners(*_numbers(shape, "xtl ytl xbr ybr"))
                box = turned(box, float(shape.get("rotation", 0)))
            found = row(file, place, cells | {"class": shape.attrib["label"]} | box)
            group = shape.get("group_id", "0") if shapes else "0"
            rows.append((None if group == "0" else group, replace(found, polygons=polygons)))
    listing.objects += joined(rows)


def _polygons(shape: ElementTree.Element) -> Polygons:
    if shape.tag == "ellipse":
        turn = float(shape.get("rotation", 0))
        return ellipse(_numbers(shape, "cx cy"), _numbers(shape, "rx ry"), turn)
    if shape.tag == "mask":
        runs, size = shape.attrib["rle"].split(","), _numbers(shape, "height width")
        mask = from_runs(list(map(int, runs)), list(map(int, size)))
        return traced(mask, _numbers(shape, "left top"))
    points = tuple(map(float, re.findall("[^,;]+", shape.get("points", ""))))
    return (points,) if points else ()


def _numbers(shape: ElementTree.Element, names: str) -> list[float]:
    return [float(shape.attrib[name]) for name in names.split()]
