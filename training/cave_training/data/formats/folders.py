"""A folder of photos for each class, perhaps under `train`, `val` and `test`."""

import re
from collections import defaultdict
from itertools import filterfalse
from pathlib import Path

from cave.errors import OptionError, quoted
from cave.outputs.seal import is_ours
from cave.photos.decoding import PHOTO_SUFFIXES
from cave.photos.walking import visible
from cave_training.data.dataset import TEST, TRAIN
from cave_training.data.formats.listing import (
    Listing,
    row,
    split_in,
    split_of_folder,
    split_of_path,
)
from cave_training.data.formats.mask_files import is_empty
from cave_training.data.formats.tree import Tree
from cave_training.data.source import Source
from cave_training.data.table import Ambiguity, Problem
from cave_training.errors import DataError

BACKGROUND = "_background"
_NOT_CLASSES = {"images", "image", "imgs", "img", "jpegimages", "labels", "annotations", "masks"}
Branch = tuple[str, ...]  # the folders above a photo, below its split's


def read(tree: Tree, source: Source) -> Listing | None:
    """Read each top folder as a class, or in the layout `leaves` each innermost folder."""
    masks, leaves = tree.masks.files, source.layout == "leaves"
    inside = {
        path: path.relative_to(tree.root).parts[:-1]
        for path in tree.walked[0]
        if path not in masks
        if path.suffix.lower() in PHOTO_SUFFIXES or not (path.suffix or path.parent == tree.root)
    }
    splits = _splits(set(inside.values()), source)
    tops = {folders[0] for folders in inside.values() if folders}
    if len(tops) == 1 and not splits and any(len(folders) > 1 for folders in inside.values()):
        return read(tree.within(tops.pop()), source)  # The classes are further in.
    listing = Listing("leaf folders" if leaves else "class folders", tree.root)
    found: dict[Path, Branch] = {}
    listing.origins["classes"] = f"the names of the {'innermost' if leaves else 'top'} folders"
    if splits:
        listing.origins["classes"] += " in each split"
        listing.origins["splits"] = f"the folders {', '.join(sorted(splits))}"
        inside = _undoubled(inside, splits)
    labelled = {folders[0] for folders in inside.values() if folders[1:]}
    for photo, folders in inside.items():
        if folders and splits.get(folders[0]) == TEST and folders[0] not in labelled:
            listing.note("test photos have no class, and were left out", photo.name)
        elif splits and folders and folders[0] not in splits:
            listing.note("photos outside the splits' folders were left out", Path(*folders))
        elif branch := folders[bool(splits) :]:
            found[photo] = branch
        elif not is_ours(photo):  # such as a contact sheet
            listing.problems.append(Problem.at(photo, "", "it is in no class's folder: move it"))
    names = _leaf_names(set(found.values())) if leaves else {b: b[0] for b in found.values()}
    inner = {} if splits or leaves else _inner_splits(set(found.values()), source)
    if inner:
        listing.origins["splits"] = f"the folders {', '.join(sorted(inner))} in each class"
    given = source.pairs("splits")
    for photo, branch in found.items():
        cells = {"image": photo, "class": names[branch]}
        split = splits.get(top := inside[photo][0]) or inner.get("".join(branch[1:2]))
        cells["split"] = split or given.get(top.casefold(), TRAIN)
        rows = listing.backgrounds if branch[0].lower() == BACKGROUND else listing.objects
        rows.append(row(photo, "", cells))
    _note_the_rest(listing, tree, inside, splits)
    deep = sorted({b for b in found.values() if len(b) > 1 and b[0].lower() != BACKGROUND})
    if deep and not (leaves or inner):
        listing.remarks.append(
            f"The classes hold {len(deep)} folders of photos, such as {quoted('/'.join(deep[0]))}. "
            "If each of those is a class, add --layout leaves."
        )
    return listing if listing.objects else None


def unlikely_classes(listing: Listing) -> list[str]:
    """Return the classes whose names suggest that they are not. A lone "train" may be a vehicle."""
    classes = sorted({each.text("class") for each in listing.objects})
    splits = [name for name in classes if split_of_folder(name)]
    if len(classes) > 1 and [name.lower() for name in splits] == [TRAIN]:
        holds_classes = len(places_of(listing, splits[0])) > 1 and "splits" not in listing.origins
        splits = splits if holds_classes and listing.layout == "class folders" else []
    return [*splits, *(c for c in classes if c.lower() in _NOT_CLASSES)]


def places_of(listing: Listing, name: str) -> set[Path]:
    """Return the folders in which a class's photos lie."""
    own = (each for each in listing.objects if each.text("class") == name)
    return {Path(each.text("image")).parent for each in own}


def read_names(tree: Tree, source: Source) -> Listing:
    """Read each photo's class from its file name, by the pattern in `--class-from`."""
    try:
        pattern = re.compile(source.class_from or "")
    except re.error as error:
        raise OptionError(f"--class-from is not a regular expression: {error}") from None
    listing, given = Listing("file names", tree.root), source.pairs("splits")
    listing.origins = {"classes": "the photos' file names", "splits": "their folders"}
    for photo in filterfalse(is_ours, tree.photos):
        split = _split(photo, tree, given)
        if found := pattern.search(photo.name):
            cells = {"image": photo, "class": found[min(pattern.groups, 1)], "split": split}
            listing.objects.append(row(photo, "", cells))
        elif split == TEST:
            listing.note("test photos have no class, and were left out", photo.name)
        else:
            listing.problems.append(Problem.at(photo, "", "its name does not match --class-from"))
    if not listing.objects:
        raise DataError(f"the name of no photo in {tree.root} matches --class-from")
    return listing


def read_masked(tree: Tree, source: Source) -> Listing:
    """Call a photo `defect` if a mask marks any of it, and `good` if its masks are empty."""
    listing, given = Listing("masks", tree.root), source.pairs("splits")
    listing.origins = {"classes": "whether their masks are empty", "splits": "their folders"}
    for photo in filterfalse(is_ours, tree.photos):
        if not (masks := tree.masks.by_photo.get(photo)):
            listing.problems.append(Problem.at(photo, "", "it has no mask to give its class"))
            continue
        cells = {"image": photo, "class": "good" if all(map(is_empty, masks)) else "defect"}
        listing.objects.append(row(photo, "", cells | {"split": _split(photo, tree, given)}))
    return listing


def told_by_masks(tree: Tree, listing: Listing) -> list[Ambiguity]:
    """Report folders that mix empty masks with others, as a folder for each item does."""
    empty = defaultdict(list)
    for each in listing.objects if "folders" in listing.layout else ():
        if masks := tree.masks.by_photo.get(Path(each.text("image"))):
            empty[each.text("class")].append(all(map(is_empty, masks)))
    mixed = [own for own in empty.values() if len(own) / 4 <= sum(own) < len(own)]
    if not mixed or 4 * len(mixed) < len(empty):
        return []
    return [
        Ambiguity(
            f"in {len(mixed)} of the folders many masks are empty and others are not, so the masks "
            "may hold the labels: add --layout masks for the classes good and defect, or "
            "--layout folders if the folders are the classes"
        )
    ]


def _split(photo: Path, tree: Tree, given: dict[str, str]) -> str:
    top = photo.relative_to(tree.root).parts[0].casefold()
    return given.get(top) or split_of_path(photo, tree.root) or TRAIN


def _splits(places: set[Branch], source: Source) -> dict[str, str]:
    """Find the top folders that are splits. A "train" with other classes beside it is a class."""
    tops, given = {folders[0] for folders in places if folders}, source.pairs("splits")
    named = {top: split for top in tops if (split := split_of_folder(top))}
    told = {top: given[top.casefold()] for top in tops if top.casefold() in given}
    if told and any(folders[1:] and folders[0] in named | told for folders in places):
        return named | told
    # A name such as train_cropped is a split's if another such folder has the same classes.
    loose = {top: split for top in tops if (split := split_in(top))}
    kinds = [{b[-1] for b in places if b[:1] == (top,) and b[1:]} for top in loose]
    if len(set(loose.values())) == len(loose) > 1 and len(set.intersection(*kinds)) > 1:
        return named | loose
    nested = any(len(folders) > 1 and folders[0] in named for folders in places)
    return named if nested and (len(named) > 1 or len(named) == len(tops)) else {}


def _inner_splits(branches: set[Branch], source: Source) -> dict[str, str]:
    """Find the splits that lie inside the class folders, as in cat/train and cat/test."""
    given, names = source.pairs("splits"), {branch[1] for branch in branches if branch[1:]}
    named = {n: split for n in names if (split := given.get(n.casefold()) or split_of_folder(n))}
    return named if set(named.values()) - {TRAIN} else {}


def _undoubled(inside: dict[Path, Branch], splits: dict[str, str]) -> dict[Path, Branch]:
    """Collapse an archive's `train/train` to `train`, unless the inner folder is a class."""
    twice = {
        top
        for top in splits
        if all(
            b[1:2] == (top,) and (b[2:] or splits[top] == TEST)
            for b in inside.values()
            if b[:1] == (top,)
        )
    }
    return {photo: b[1:] if b and b[0] in twice else b for photo, b in inside.items()}


def _leaf_names(branches: set[Branch]) -> dict[Branch, str]:
    """Name each leaf folder's class. Leaves of one name are told apart by the folders above."""
    by_name = defaultdict(list)
    for branch in branches:
        by_name[branch[-1].casefold()].append(branch)
    return {b: "/".join(b if len(by_name[b[-1].casefold()]) > 1 else b[-1:]) for b in branches}


def _note_the_rest(
    listing: Listing, tree: Tree, photos: dict[Path, Branch], splits: dict[str, str]
) -> None:
    masks = tree.masks.files
    for path in tree.walked[0]:
        if path not in photos and path not in masks:
            kind = path.suffix.lower() or "other"
            listing.note(f"{kind} files were left out, since they are not photos", path.name)
    used = {parent for photo in (*photos, *masks, *tree.ignored) for parent in photo.parents}
    for parent in tree.root, *(tree.root / name for name in sorted(splits)):
        for folder in visible(parent):
            if folder.is_dir() and folder not in used and folder not in tree.walked[1]:
                listing.note("folders with no photos were left out", folder.name)
