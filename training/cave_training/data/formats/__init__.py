"""Recognise a data set by its layout, and list its rows."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from cave.errors import quoted
from cave.outputs.seal import is_ours
from cave.photos.walking import real
from cave_training.data.formats import (
    archives,
    coco,
    csv_files,
    cub,
    cvat,
    folders,
    labelme,
    unread,
    voc,
    yolo,
)
from cave_training.data.formats.listing import Listing, split_of_folder
from cave_training.data.formats.locating import as_written, home_of, locate_photos
from cave_training.data.formats.tree import Tree, inward
from cave_training.data.formats.yolo_config import NAME_LISTS, YAML
from cave_training.data.source import Source
from cave_training.data.table import MASK_COLUMNS, Ambiguity, Problem, Row, flag
from cave_training.errors import DataError
from cave_training.extensions import published_readers

# A reader returns None for what is not its layout.
_FILES = {"coco": coco, "yolo": yolo, "voc": voc, "cvat": cvat, "labelme": labelme}
_EXPORTS = *_FILES, "csv"


def list_rows(source: Source) -> Listing:
    if not (path := source.path).exists():
        raise DataError(f"there is no file or folder {path}")
    if archives.is_archive(path):
        path = archives.unpacked(path)
    guess = source.layout not in ("folders", "leaves")  # These declare every folder a class.
    tree = Tree(real(path if path.is_dir() else path.parent), source.ignore, guess=guess)
    listing = _from_folder(tree, source) if path.is_dir() else _from_file(path, source)
    ignored = set(tree.ignored)
    for rows in (listing.objects, listing.extra, listing.backgrounds) if source.ignore else ():
        photos = list(map(as_written, rows))
        ignored.update(filter(tree.ignores, photos))
        kept = (each for each, photo in zip(rows, photos, strict=True) if photo not in ignored)
        rows[:] = [_without_ignored_masks(each, tree) for each in kept]
    for file in sorted(ignored):
        listing.note("files were left out by --ignore", file.name)
    return listing


def _without_ignored_masks(row: Row, tree: Tree) -> Row:
    columns = filter(row.text, MASK_COLUMNS)
    gone = {c: "" for c in columns if tree.ignores(as_written(row, c))}
    return replace(row, cells=row.cells | gone)


def _from_file(path: Path, source: Source) -> Listing:
    if remedy := unread.remedy(path):
        raise DataError(f"{path}: {remedy}")
    if (kind := source.layout or _layout_of(path)) not in _EXPORTS:
        raise DataError(f"--layout {kind} needs a folder, and {path} is a file")
    if kind == "csv":
        return _located(csv_files.read_file(path, source.pairs("column")))
    return _located(_FILES[kind].read_file(path))


def _layout_of(path: Path) -> str:
    if (suffix := path.suffix.lower()) in YAML or path.name in NAME_LISTS[:-1]:
        return "yolo"
    if suffix == ".json":
        return "labelme" if labelme.is_labelme(path) else "coco"
    return "csv" if suffix != ".xml" else "cvat" if cvat.is_cvat(path) else "voc"


def _from_folder(tree: Tree, source: Source) -> Listing:
    for root in () if source.class_from else inward(tree.root):
        if source.layout in (None, "csv") and (root / csv_files.OBJECTS).is_file():
            return _from_file(root / csv_files.OBJECTS, source)
        for read in () if source.layout else (*published_readers(), cub.read):
            if listing := read(root, source):
                return listing
    listing = folders.read_names(tree, source) if source.class_from else None
    if source.layout == "masks":
        listing = folders.read_masked(tree, source)
    if not (listing := listing or _from_labels(tree, source) or _from_folders(tree, source)):
        wanted = f"in the layout {source.layout}" if source.layout else "a layout that is known"
        raise DataError(
            f"{source.path} is not {wanted}: give labels as CSV, COCO, YOLO or Pascal VOC, a "
            "folder with a folder of photos for each class, or a data set from docs/data.md"
            f"{unread.why_not(tree)}"
        )
    if not source.layout:
        listing.problems += unread.ambiguities(tree, listing)
        listing.problems += folders.told_by_masks(tree, listing)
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
        both = " or ".join(unread.names(tree, photos[:2]))
        cause = f"it may be the mask of {both}: put it in a folder named after its class"
        cause += ", or if it is a photo, add --layout folders"
        listing.problems.append(Problem.at(mask, "", cause))


def _from_labels(tree: Tree, source: Source) -> Listing | None:
    readers = {kind: layout.read for kind, layout in _FILES.items()}
    readers["csv"] = partial(csv_files.read, given=source.pairs("column"))
    for kind, read in readers.items():
        if source.layout in (None, kind) and (listing := read(tree)):
            locate_photos(listing, tree)
            listed = {real(Path(each.text("image"))) for each in listing.rows}
            rest = [photo for photo in tree.photos if real(photo) not in listed]
            # A few stray labels may or may not be meant to replace whole folders of classes.
            if not source.layout and kind != "coco" and len(rest) > len(listed):
                classes = folders.read(tree, source)
                if classes and _has_plain_classes(classes):
                    classes.files += listing.files
                    classes.problems.append(
                        Ambiguity(
                            f"there are class folders, and {listing.layout} labels for under half "
                            f"of the photos: choose with --layout folders or --layout {kind}"
                        )
                    )
                    return classes
            for photo in (photo for photo in rest if not is_ours(photo)):
                listing.note(
                    "photos have no label that was read, and were left out",
                    photo.relative_to(tree.root),
                )
            if left := unread.names(tree, unread.label_files(tree, set(listing.files))):
                listing.remark("These files may hold labels, and were not read", left)
            if not source.layout:
                listing.problems += _against_folders(listing, tree, kind)
            return listing
    return None


def _from_folders(tree: Tree, source: Source) -> Listing | None:
    """Read folders as classes. It is the last resort, since almost any folder can be read so."""
    if source.layout in _EXPORTS or not (listing := folders.read(tree, source)):
        return None
    if not source.layout:
        files = unread.label_files(tree, ())
        for path in (results := list(filter(csv_files.is_result, files))):
            listing.note("tables hold a model's own answers, and were not read", path.name)
        left = unread.names(tree, [path for path in files if path not in results])
        if folders.unlikely_classes(listing) or (left and not _has_plain_classes(listing)):
            raise DataError(f"{source.path} {_not_classes(tree, listing)}")
        if len({each.text("class") for each in listing.objects}) == 1 and (
            hint := unread.class_from(tree)
        ):
            listing.remarks.append(f"There is only one class. {hint}.")
        if left:
            text = "The classes come from the folders' names. These files may hold labels"
            listing.remark(f"{text}, but in no known format, so they were not read", left)
    return listing


def _not_classes(tree: Tree, listing: Listing) -> str:
    """Say why the folders were not read as classes, and give the remedies that fit them."""
    names = folders.unlikely_classes(listing) or [listing.objects[0].text("class")]
    others = sorted({each.text("class") for each in listing.objects} - set(names))
    places = sorted(place.relative_to(tree.root) for place in folders.places_of(listing, names[0]))
    text = (
        f"has no labels in a known format, and its folders ({', '.join(map(quoted, names[:4]))}) "
        "do not look like classes: give the label file as DATA, "
    )
    if len(others) > 1:  # Other classes may hold folders of that name, so it goes by its path.
        folder = places[0].parts[: places[0].parts.index(names[0]) + 1]
        text += f"leave one out with {flag('ignore', '/'.join(folder))}, "
    text += "or add --layout folders if they are"
    if split_of_folder(names[0]) and others and any(place.name != names[0] for place in places):
        told = " ".join(flag("splits", f"{name}=test") for name in others[:2])
        return f"{text}. If they are splits, add {told}"
    return text + unread.why_not(tree)


def _against_folders(listing: Listing, tree: Tree, kind: str) -> list[Ambiguity]:
    """Report an ambiguity if whole photos lie in class folders that contradict their labels."""
    rows = [each for each in listing.objects if not each.text("x0")]
    classes, disputed = {each.text("class").casefold() for each in rows}, []
    for each in rows:
        photo = Path(each.text("image"))
        above = photo.relative_to(tree.root).parts[:-1] if photo.is_relative_to(tree.root) else ()
        named = {name.casefold() for name in above if not split_of_folder(name)} & classes
        if named and each.text("class").casefold() not in named:
            disputed.append(f"{photo} is labelled {quoted(each.text('class'))} in {each.file.name}")
    return [
        Ambiguity(
            f"labels and folders disagree on the class of {len(disputed):,} of the photos, and "
            f"{first}: choose with --layout {kind} or --layout folders"
        )
        for first in disputed[:1]
    ]


def _has_plain_classes(listing: Listing) -> bool:
    classes = {each.text("class") for each in listing.objects}
    return len(classes) > 1 and not folders.unlikely_classes(listing)


def _located(listing: Listing) -> Listing:
    locate_photos(listing, Tree(home_of(listing)))
    return listing
