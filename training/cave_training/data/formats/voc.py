"""Pascal VOC XML: a file for each photo, in the VOC tree or beside the photos."""

import re
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from cave.photos.decoding import PHOTO_SUFFIXES
from cave_training.data.dataset import SPLIT_NAMES, TRAIN
from cave_training.data.formats.listing import Listing, bounds, corners, row, split_of_path, turned
from cave_training.data.formats.tree import Tree
from cave_training.data.table import Row, read_text

_CORNERS = "xmin", "ymin", "xmax", "ymax"


def read(tree: Tree) -> Listing | None:
    files = tree.with_suffix(".xml")
    if not any(map(_is_voc, files)):
        return None
    listing, lists = Listing("Pascal VOC", tree.root), _Lists(tree)
    beside = {photo.with_suffix("") for photo in tree.photos}
    for file in files:
        if _is_voc(file) or file.with_suffix("") in beside or _is_in_annotations(file):
            listing.files.append(file)
            with listing.reading(file):
                _read(listing, tree, file, lists)
    listing.files += lists.files
    return listing


def read_file(path: Path) -> Listing:
    raise row(path, "", {}).error("Pascal VOC has an XML file for each photo: give their folder")


class _Lists:
    """The splits in each ImageSets folder. Without `train`, `trainval` is all that is not `val`."""

    def __init__(self, tree: Tree) -> None:
        self.files = [path for path in tree.with_suffix(".txt") if "ImageSets" in path.parts]
        self._splits: dict[Path, dict[str, str]] = {}
        for name, split in ({"trainval": TRAIN} | SPLIT_NAMES).items():
            for path in self.files:
                if path.parts[-3:-1] == ("ImageSets", "Main") and path.stem.lower() == name:
                    stems = map(_entry, filter(str.strip, read_text(path).splitlines()))
                    self._splits.setdefault(path.parents[2], {}).update(dict.fromkeys(stems, split))

    def of(self, file: Path) -> dict[str, str]:
        return next((self._splits[home] for home in file.parents if home in self._splits), {})


def _read(listing: Listing, tree: Tree, file: Path, lists: _Lists) -> None:
    if not (text := read_text(file).lstrip()):
        raise row(file, "", {}).error("it is empty: export it again")
    root, splits = ElementTree.fromstring(text), lists.of(file)
    if root.tag != "annotation":
        raise row(file, "", {}).error("it has no <annotation>")
    # A renamed pair keeps its old <filename>, so the file's own name is trusted first.
    written = _text(root, "filename") or ""
    own = str(file.with_suffix(Path(written.replace("\\", "/")).suffix))
    names = own, str(file.with_suffix("")), written
    name = next((name for name in names if name and tree.named(name, file)), written or own)
    photo = found[0] if len(found := tree.named(name, file)) == 1 else name
    # A list may give the file's folders too, or its photo's.
    tails = (
        "/".join(p.with_suffix("").parts[n:])
        for p in (file, Path(photo))
        for n in range(len(p.parts))
    )
    listed = next(filter(None, map(splits.get, tails)), None)
    if splits and not listed:
        listing.note("photos in no list of ImageSets/Main are taken as train", file.stem)
    split = listed or split_of_path(file, tree.root)
    shared = {"image": photo, "split": split or split_of_path(Path(photo), tree.root)}
    shared |= {f"photo_{side}": _text(root, f"size/{side}") for side in ("width", "height")}
    for number, entry in enumerate(objects := root.findall("object"), 1):
        with listing.reading(file, place := f"object {number}"):
            cells = shared | {"class": _text(entry, "name")}
            for flag in "truncated", "occluded":
                if (text := _text(entry, flag) or "").lower() not in ("", "unspecified"):
                    cells[flag] = text
            listing.objects.append(row(file, place, cells | _box(row(file, place, {}), entry)))
    if not objects:
        listing.note("photos with no object are taken as background", file.stem)
        listing.backgrounds.append(row(file, "", shared))


def _entry(line: str) -> str:
    path = PurePosixPath(line.strip().replace("\\", "/"))
    return str(path.with_suffix("") if path.suffix.lower() in (".xml", *PHOTO_SUFFIXES) else path)


def _box(where: Row, entry: Element) -> dict[str, Any]:
    sides = {name: _text(entry, f"bndbox/{name}") for name in _CORNERS}
    if box := row(where.file, where.place, sides).numbers(*_CORNERS):
        upright = corners(box[0] - 1, box[1] - 1, *box[2:])  # counted from 1, and inclusive
        angle = float(_text(entry, "attributes/attribute[name='rotation']/value") or 0)
        return turned(upright, angle) if angle else upright
    points = [e for e in entry.iterfind("polygon//*") if e.tag.rstrip("0123456789") in ("x", "y")]
    if not points:
        raise where.error("it has neither a <bndbox> nor a <polygon>")
    return bounds([float(point.text or "") for point in points])


def _text(element: Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None


def _is_voc(file: Path) -> bool:
    content = file.read_bytes().replace(b"\0", b"") if file.is_file() else b""
    return bool(re.search(rb"<annotation[\s>/]", content))


def _is_in_annotations(file: Path) -> bool:
    return file.parent.name.lower() == "annotations"
