"""CVAT's own XML, for images: tags, boxes and polygons."""

import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from cave_training.data.formats.listing import (
    Listing,
    bounds,
    corners,
    row,
    split_in,
    split_of_file,
    turned,
)
from cave_training.data.formats.tree import Tree
from cave_training.data.table import read_text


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
    shapes = [each for each in image if each.tag in ("box", "polygon")]
    for each in image:
        if each.tag not in ("box", "polygon") and (shapes or each.tag != "tag"):
            listing.note(f"labels of the kind {each.tag} were left out", name)
    for shape in shapes or image.findall("tag"):
        with listing.reading(file, place := f"image {name}"):
            points, box = tuple(map(float, re.findall("[^,;]+", shape.get("points", "")))), {}
            if shape.tag == "box":
                box = corners(*(shape.attrib[side] for side in ("xtl", "ytl", "xbr", "ybr")))
                box = turned(box, float(shape.get("rotation", 0)))
            found = cells | {"class": shape.attrib["label"]} | (bounds(points) if points else box)
            listing.objects.append(replace(row(file, place, found), polygons=(points,)))
