"""The files that no reader took: which of them could change the reading, and what to do."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from cave.errors import quoted
from cave.outputs.seal import is_ours
from cave_training.data.dataset import TEST
from cave_training.data.formats import archives, csv_files, tables
from cave_training.data.formats.listing import Listing, split_in, split_of_path
from cave_training.data.formats.names import number_of
from cave_training.data.formats.sheets import own_columns
from cave_training.data.formats.tree import Tree
from cave_training.data.formats.yolo_config import YAML
from cave_training.data.table import Ambiguity, flag
from cave_training.errors import DataError

_LABELS = *tables.SUFFIXES, ".json", ".xml", ".mat", *YAML
_REMEDIES = {
    ".dcm .dicom": "DICOM is not read: save each image as a 16-bit PNG, as dcm2pnm or pydicom can",
    ".nii .nrrd .mha": "Volumes are not read: save their slices as PNG",
    ".parquet .arrow": "Parquet and Arrow are not read: save the images as files, with a CSV",
    ".tfrecord .tfrec .h5 .hdf5 .npy .npz": "Arrays are not read: save the images as PNG",
    ".cr2 .cr3 .nef .arw .dng .raf .orf .rw2": "A camera's raw files are not read: export JPEG",
    ".mp4 .mov .avi .mkv": "Video is not read: save some frames as JPEG, as ffmpeg can",
    ".pdf": "PDF is not read: save its pages as PNG",
    ".7z .rar": "Only zip and tar are read: unpack it",
}
NAMES_IN_FILES = r"^(.+?)[._ -]*\d", r"^(.+?)[._ -]+\d", r"^([^._ -]+)", r".*[._ -]([^._ -]+)\."
MOST_READ = 200  # files that are searched for photos' names
_LABELLING = re.compile(r"label|annot|truth|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
_DIVIDING = re.compile(r"train|test|split|fold(?!er)|hold.?out", re.IGNORECASE)


def remedy(path: Path) -> str:
    if archives.is_archive(path):
        return "It is an archive: give it as DATA, or unpack it"
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return next((text for suffixes, text in _REMEDIES.items() if suffix in suffixes.split()), "")


def label_files(tree: Tree, read: Collection[Path]) -> list[Path]:
    stems = {photo.stem for photo in tree.photos} | {"labels", "classes"}
    texts = [
        p
        for p in tree.with_suffix(".txt")
        if p.stem in stems or _divides(p) or _LABELLING.search(p.stem)
    ]
    found = [*tree.with_suffix(*_LABELS), *texts]
    return [p for p in found if p not in read and p.name not in csv_files.PART_FILES]


def names(tree: Tree, files: list[Path]) -> list[str]:
    return [quoted(path.relative_to(tree.root), 100) for path in files]


def why_not(tree: Tree) -> str:
    """Return sentences on the likeliest reasons that nothing was read."""
    reasons = [class_from(tree)]
    if files := [path for path in label_files(tree, ()) if not _is_result(path)]:
        reasons.insert(0, f"{names(tree, files)[0]} {_fault(files[0], tree)}")
    elif others := [path for path in tree.walked[0] if remedy(path)]:
        reasons.insert(0, f"It holds {names(tree, others)[0]}. {remedy(others[0])}")
    return "".join(f". {reason}" for reason in reasons if reason)


def class_from(tree: Tree) -> str:
    """Offer the first pattern that finds a few classes in the names of the labelled photos."""
    names = [p.name for p in tree.photos if split_of_path(p, tree.root) != TEST and not is_ours(p)]
    for pattern in NAMES_IN_FILES:
        found = {match and match[1] for match in map(re.compile(pattern).match, names)}
        if None not in found and 1 < len(found) <= len(names) / 2:
            return f"If the file names hold the class, add {flag('class-from', pattern)}"
    return ""


def ambiguities(tree: Tree, listing: Listing) -> Iterator[Ambiguity]:
    """Report label files that were passed over, and folders that hold only unreadable files."""
    by_kind = defaultdict(list)
    for path in _with_labels(tree, listing):
        by_kind[path.suffix].append(path)
    for suffix, (path, *more) in by_kind.items():
        use = "put the labels in one CSV, and give that as DATA"
        if suffix.lower() in tables.SUFFIXES and not more:
            # Masks that no table names are found only when DATA is a folder.
            keeps_masks = "folders" in listing.layout and tree.masks.by_photo
            use = f"it {_fault(path, tree)}" if keeps_masks else "give it as DATA"
        names = [each.relative_to(tree.root).as_posix() for each in (path, *more)]
        read = any(file.suffix == suffix for file in listing.files)
        names = [f"*{suffix}"] if more and not read else names[:MOST_READ]
        others = f", like {len(more):,} more," if more else ""
        yield Ambiguity(
            f"{path}{others} seems to label the photos, and was not read, so it may hold other "
            f"classes or splits: {use}, or add {' '.join(flag('ignore', name) for name in names)}"
        )
    with_photos = {parent for photo in tree.photos for parent in photo.parents}
    homes = {photo.parent.parent for photo in tree.photos} if "folders" in listing.layout else set()
    lost = {p.parent: p for p in tree.walked[0] if p.parent not in with_photos and remedy(p)}
    for folder in sorted(folder for folder in lost if folder.parent in homes):
        yield Ambiguity(
            f"{folder} may be a class, and has no photo. {remedy(lost[folder])}. To leave it out, "
            f"add {flag('ignore', folder.name)}"
        )


def _with_labels(tree: Tree, listing: Listing) -> Iterator[Path]:
    """Yield the unread files that are named after a photo or as labels, or that list the photos."""
    unread = label_files(tree, set(listing.files))
    if not unread:
        return
    classes, stems = {each.text("class") for each in listing.objects}, {p.stem for p in tree.photos}
    shown = {photo.name for photo in tree.photos} | {stem for stem in stems if not stem.isdecimal()}
    numbers = set(filter(None, map(number_of, stems)))
    under = Counter(folder for photo in tree.photos for folder in photo.parents)
    beside = {(file.parent, file.stem.rpartition("_")[2]) for file in listing.files}
    by_folder, budget = "folders" in listing.layout, iter(range(MOST_READ))
    for path in unread:
        if listing.layout == "COCO" and (path.parent, path.stem.rpartition("_")[2]) in beside:
            continue  # COCO keeps a split's captions and keypoints beside its objects.
        if by_folder and path.stem in stems and not _is_about_more(path):
            yield path
        elif next(budget, None) is not None and not _is_about_more(path):
            words, lines = _contents(path)
            if path.suffix == ".json" and {"version", "decisions", "do"} <= words:
                continue  # The studio wrote it.
            count = under[path.parent] or len(tree.photos)
            named = len(shown & words) >= (1 if _divides(path) else min(3, len(tree.photos)))
            expected = min(count, len(numbers), lines if _divides(path) else count)
            numbered = len(numbers.intersection(map(number_of, words))) >= max(3, expected / 2)
            listed = (
                path.suffix.lower() in tables.SUFFIXES and count > 2 and 0 <= lines - count <= 1
            )
            likely = numbered or listed or _LABELLING.search(path.stem)
            if named or (by_folder and likely and not _lists_classes(classes, words, lines)):
                yield path


def _divides(path: Path) -> bool:
    """Tell whether a file is named as one split's, so that it may list only a few photos."""
    return bool(split_in(path.stem) or _DIVIDING.search(path.stem))


def _lists_classes(classes: set[str], words: set[str], lines: int) -> bool:
    """Tell a list of the classes, or of their longer names, from the photos' labels."""
    return lines <= len(classes) + 2 and all(set(name.split()) <= words for name in classes)


def _fault(path: Path, tree: Tree) -> str:
    if not path.stat().st_size:
        return "is empty"
    if path.suffix.lower() in tables.SUFFIXES:
        return csv_files.needs(path, {photo.stem for photo in tree.photos})
    return "is in no known format (export the labels as COCO, YOLO or Pascal VOC)"


def _contents(path: Path) -> tuple[set[str], int]:
    """Return a file's words, and its number of lines."""
    try:
        text = "\n".join(tables.as_csv(path))
    except DataError:  # The file is not text.
        return set(), 0
    return set(re.split(r"""[\s,;:|"'<>/\\\[\]{}]+""", text)), len(text.strip().splitlines())


def _is_result(path: Path) -> bool:
    return csv_files.is_result(path) or "submission" in path.name.lower()


def _is_about_more(path: Path) -> bool:
    """Tell whether a file has no classes or splits: our result, a sample submission, keypoints."""
    if is_ours(path) or _is_result(path):
        return True
    return path.suffix.lower() in tables.SUFFIXES and "keypoint" in own_columns(path)
