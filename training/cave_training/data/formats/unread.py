"""The files that no reader took: which of them could change the reading, and what to do."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from cave.errors import quoted
from cave.outputs.seal import is_ours
from cave_training.data.formats import archives, csv_files, tables
from cave_training.data.formats.listing import Listing, split_in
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
NAME_IN_FILE = r"^(.+?)[._ -]*\d"
MOST_READ = 20  # files that are searched for photos' names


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
        if p.stem in stems or split_in(p.stem) or "label" in p.stem.lower()
    ]
    found = [*tree.with_suffix(*_LABELS), *texts]
    return [p for p in found if p not in read and p.name not in csv_files.PART_FILES]


def names(tree: Tree, files: list[Path]) -> list[str]:
    return [quoted(path.relative_to(tree.root), 100) for path in files]


def why_not(tree: Tree) -> str:
    """Return a sentence on the likeliest reason that nothing was read."""
    if files := [path for path in label_files(tree, ()) if not _is_result(path)]:
        return f". {names(tree, files)[0]} {_fault(files[0])}"
    if others := [path for path in tree.walked[0] if remedy(path)]:
        return f". It holds {names(tree, others)[0]}. {remedy(others[0])}"
    starts = [found[1] for photo in tree.photos if (found := re.match(NAME_IN_FILE, photo.name))]
    if 1 < len(set(starts)) <= len(starts) / 2:
        return f". If the file names start with the class, add {flag('class-from', NAME_IN_FILE)}"
    return ""


def ambiguities(tree: Tree, listing: Listing) -> Iterator[Ambiguity]:
    """Report label files that were passed over, and folders that hold only unreadable files."""
    unread = label_files(tree, set(listing.files))
    shown = {photo.name for photo in tree.photos} | {
        p.stem for p in tree.photos if not p.stem.isdecimal()
    }
    for path in unread[:MOST_READ]:
        least = 1 if split_in(path.stem) else min(3, len(tree.photos))
        if len(shown & _words(path)) >= least and not _is_about_more(path):
            table = path.suffix.lower() in tables.SUFFIXES
            use = "give it as DATA" if table else "put what it says in a CSV, and give that as DATA"
            name = path.relative_to(tree.root).as_posix()
            yield Ambiguity(
                f"{path} names the photos, and was not read, so it may hold other classes or "
                f"splits: {use}, or add {flag('ignore', name)}"
            )
    with_photos = {parent for photo in tree.photos for parent in photo.parents}
    homes = {photo.parent.parent for photo in tree.photos} if "folders" in listing.layout else set()
    lost = {p.parent: p for p in tree.walked[0] if p.parent not in with_photos and remedy(p)}
    for folder in sorted(folder for folder in lost if folder.parent in homes):
        yield Ambiguity(
            f"{folder} may be a class, and has no photo. {remedy(lost[folder])}. To leave it out, "
            f"add {flag('ignore', folder.name)}"
        )


def _fault(path: Path) -> str:
    if not path.stat().st_size:
        return "is empty"
    if path.suffix.lower() in tables.SUFFIXES:
        return csv_files.needs(path)
    return "is in no known format (export the labels as COCO, YOLO or Pascal VOC)"


def _words(path: Path) -> set[str]:
    try:
        return set(re.split(r"""[\s,;|"'<>/\\]+""", "\n".join(tables.as_csv(path))))
    except DataError:  # The file is not text.
        return set()


def _is_result(path: Path) -> bool:
    return csv_files.is_result(path) or "submission" in path.name.lower()


def _is_about_more(path: Path) -> bool:
    """Tell whether a file has no classes or splits: our result, a sample submission, keypoints."""
    if is_ours(path) or _is_result(path):
        return True
    return path.suffix.lower() in tables.SUFFIXES and "keypoint" in own_columns(path)
