"""Recognise a data set by its layout, and list its rows."""

from collections.abc import Collection
from pathlib import Path

from cave.errors import quoted
from cave.outputs.seal import is_ours
from cave.photos.walking import real
from cave_training.data.formats import (
    coco,
    csv_files,
    folders,
    imagenet3d,
    ood_cv,
    pascal,
    voc,
    yolo,
)
from cave_training.data.formats.listing import Listing
from cave_training.data.formats.locating import locate_photos
from cave_training.data.formats.tree import Tree, inward
from cave_training.data.formats.yolo_config import NAME_LISTS, YAML
from cave_training.data.source import Source
from cave_training.data.table import Problem
from cave_training.errors import DataError

# A reader returns None for what is not its layout.
_PUBLISHED = (
    pascal.read_pascal3d,
    pascal.read_occluded,
    pascal.read_parts,
    imagenet3d.read,
    ood_cv.read,
    ood_cv.read_challenge,
)
_EXPORTS = {"coco": coco, "yolo": yolo, "voc": voc, "csv": csv_files}
_BY_SUFFIX = {".json": "coco", ".xml": "voc"} | dict.fromkeys(YAML, "yolo")
_LABEL_SUFFIXES = ".csv", ".tsv", ".json", ".jsonl", ".xml", ".xlsx", ".xls", ".mat", *YAML


def list_rows(source: Source) -> Listing:
    if not (path := source.path).exists():
        raise DataError(f"there is no file or folder {path}")
    if not path.is_dir():
        kind = (
            "yolo" if path.name in NAME_LISTS[:-1] else _BY_SUFFIX.get(path.suffix.lower(), "csv")
        )
        if (kind := source.layout or kind) not in _EXPORTS:
            raise DataError(f"--layout {kind} needs a folder, and {path} is a file")
        return _located(_EXPORTS[kind].read_file(path))
    for root in inward(real(path)):
        if source.layout in (None, "csv") and (root / csv_files.OBJECTS).is_file():
            return _located(csv_files.read_file(root / csv_files.OBJECTS))
        for read in () if source.layout else _PUBLISHED:
            if listing := read(root, source):
                return listing
    tree = Tree(real(path))
    if not (listing := _from_labels(tree, source) or _from_folders(tree, source)):
        wanted = f"in the layout {source.layout}" if source.layout else "a layout that is known"
        raise DataError(
            f"{path} is not {wanted}: give labels as CSV, COCO, YOLO or Pascal VOC, a folder with "
            f"a folder of photos for each class, or a data set from docs/data.md{_unread(tree)}"
        )
    for link in tree.walked[1]:
        listing.note("links that loop were left out", link.relative_to(tree.root))
    _add_masks(listing, tree)
    return listing


def _add_masks(listing: Listing, tree: Tree) -> None:
    for photo, masks in tree.masks.by_photo.items():
        listing.masks[real(photo)] = masks
        listing.note("photos have a mask", masks[0].relative_to(tree.root))
    for mask in tree.masks.stray:
        listing.note("masks have no photo, and were left out", mask.relative_to(tree.root))
    for mask, photos in tree.masks.unclear.items():
        both = " or ".join(_names(tree, photos[:2]))
        cause = f"it may be the mask of {both}: put it in a folder named after its class"
        listing.problems.append(Problem.at(mask, "", cause))


def _from_labels(tree: Tree, source: Source) -> Listing | None:
    for kind, layout in _EXPORTS.items():
        if source.layout in (None, kind) and (listing := layout.read(tree)):
            locate_photos(listing, tree)
            listed = {real(Path(each.text("image"))) for each in listing.rows}
            rest = [photo for photo in tree.photos if real(photo) not in listed]
            # A few stray labels do not outweigh whole folders of classes.
            if not source.layout and kind != "coco" and len(rest) > len(listed):
                classes = folders.read(tree)
                if classes and _has_plain_classes(classes):
                    classes.remarks.append(
                        f"There are {listing.layout} labels too, for under half of the photos. "
                        f"To read those instead of the folders, add --layout {kind}."
                    )
                    return classes
            for photo in (photo for photo in rest if not is_ours(photo)):
                listing.note(
                    "photos have no label that was read, and were left out",
                    photo.relative_to(tree.root),
                )
            if unread := _names(tree, _label_files(tree, set(listing.files))):
                listing.remark("These files may hold labels, and were not read", unread)
            return listing
    return None


def _from_folders(tree: Tree, source: Source) -> Listing | None:
    """The last resort, since almost any folder can be read that way."""
    if source.layout in _EXPORTS or not (listing := folders.read(tree, source.layout == "leaves")):
        return None
    if not source.layout:
        unread = _names(tree, _label_files(tree, ()))
        if folders.doubtful(listing) or (unread and not _has_plain_classes(listing)):
            names = folders.doubtful(listing) or [listing.objects[0].text("class")]
            raise DataError(
                f"{source.path} has no labels in a known format, and its folders "
                f"({', '.join(map(quoted, names[:4]))}) do not look like classes: give the label "
                f"file as DATA, or add --layout folders if they are{_unread(tree)}"
            )
        if unread:
            text = "The classes come from the folders' names. These files may hold labels"
            listing.remark(f"{text}, but in no known format, so they were not read", unread)
    return listing


def _has_plain_classes(listing: Listing) -> bool:
    return len({each.text("class") for each in listing.objects}) > 1 and not folders.doubtful(
        listing
    )


def _located(listing: Listing) -> Listing:
    """For a file that was named. Its photos may be in a folder beside its own."""
    root = real(listing.root)
    locate_photos(
        listing, Tree(root.parent if root.name.lower() in ("annotations", "labels") else root)
    )
    return listing


def _label_files(tree: Tree, read: Collection[Path]) -> list[Path]:
    stems = {photo.stem for photo in tree.photos} | {"labels", "classes", "train", "val"}
    texts = [path for path in tree.with_suffix(".txt") if path.stem in stems]
    found = [*tree.with_suffix(*_LABEL_SUFFIXES), *texts]
    return [path for path in found if path not in read and path.name not in csv_files.PART_FILES]


def _names(tree: Tree, files: list[Path]) -> list[str]:
    return [quoted(path.relative_to(tree.root), 100) for path in files]


def _unread(tree: Tree) -> str:
    """Why the first label file was not read."""
    if not (files := _label_files(tree, ())):
        return ""
    why = "is in no known format (export the labels as COCO, YOLO or Pascal VOC)"
    if not files[0].stat().st_size:
        why = "is empty"
    elif files[0].suffix.lower() in (".csv", ".tsv"):
        why = f"needs {csv_files.HEADER}, and rows below it"
    return f". {_names(tree, files)[0]} {why}"
