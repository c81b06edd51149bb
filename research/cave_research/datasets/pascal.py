"""Pascal3D+, OccludedPASCAL3D+ and Pascal-Part."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.io import loadmat

from cave.photos.walking import visible
from cave_research.datasets.pascal_part import PART_CLASSES
from cave_research.datasets.records import as_list, read_record
from cave_training.data.dataset import TEST, TRAIN, VAL
from cave_training.data.formats.listing import Listing, corners, lines, photo_named, row
from cave_training.data.source import Source
from cave_training.errors import DataError

_OCCLUDED = re.compile(r"(.+?)_?(FGL\d_BGL\d)")


def read_pascal3d(root: Path, source: Source) -> Listing | None:
    folders = [
        f for f in visible(root / "Annotations") if f.name.endswith(("_imagenet", "_pascal"))
    ]
    if not folders:
        return None
    listing, classes = Listing("Pascal3D+", root), {f.name.rpartition("_")[0] for f in folders}
    photos: dict[str, Path] = {}  # A VOC photo is copied into the folder of each of its classes.
    for folder in folders:
        name, _, subset = folder.name.rpartition("_")
        if source.subset not in (None, subset):
            continue
        splits = _splits(listing, root / "Image_sets", f"{folder.name}_")
        if subset == "pascal":
            splits = _voc_splits(listing, root / "PASCAL")
        files = {path.stem for path in visible(folder) if path.suffix == ".mat"}
        for stem in sorted(files | (set(splits) if subset == "imagenet" else set())):
            if splits and stem not in splits:
                listing.note("photos in neither the train nor the val list were left out")
                continue
            file, photo = folder / f"{stem}.mat", photo_named(root / "Images" / folder.name, stem)
            photo = photos.setdefault(stem, photo) if subset == "pascal" else photo
            shared = {"image": photo, "split": splits.get(stem), "subset": subset}
            with listing.reading(file):
                for index, cells in enumerate(read_record(file), 1):
                    found = row(file, f"object {index}", cells | shared)
                    if cells["class"] == name:
                        listing.objects.append(found)
                    elif cells["class"] in classes and subset == "imagenet":
                        listing.note("objects of another class than their folder's are ignored")
                        listing.ignored.append(found)
    return listing


def read_occluded(root: Path, source: Source) -> Listing | None:
    folders = [(f, m) for f in visible(root / "images") if (m := _OCCLUDED.fullmatch(f.name))]
    if not folders:
        return None
    if source.pascal3d and not (source.pascal3d / "Annotations").is_dir():
        raise DataError(f"--pascal3d {source.pascal3d} must be the folder that holds Annotations")
    listing = Listing("OccludedPASCAL3D+", root)
    for folder, match in folders:
        name, level = match.groups()
        for photo in visible(folder) if source.subset in (None, level) else []:
            file = root / "annotations" / folder.name / f"{photo.stem}.npz"
            cells: dict[str, Any] = {"image": photo, "class": name, "split": TEST}
            cells |= {"level": level, "subset": level}
            with listing.reading(file):
                with np.load(file) as stored:
                    y0, y1, x0, x1 = stored["box"].ravel()[:4]
                    cells |= {key: file for key in ("mask", "occluder_mask") if key in stored}
                cells |= corners(x0, y0, x1, y1)
                if source.pascal3d:
                    cells |= _original(source.pascal3d, name, photo.stem)
                else:
                    listing.note("objects have no viewpoint: add --pascal3d to get them")
                listing.objects.append(row(file, "", cells))
    return listing


def read_parts(root: Path, source: Source) -> Listing | None:
    places = (root / "Annotations_Part", root / "trainval/Annotations_Part", root)
    if not (folder := next((f for f in places if any(f.glob("20??_*.mat"))), None)):
        return None
    homes = [root, *(home for base in (root, root.parent) for home in _voc_homes(base))]
    photos = next(
        (f for f in (folder, *(h / "JPEGImages" for h in homes)) if any(f.glob("*.jpg"))), None
    )
    if not photos:
        raise DataError(
            f"Pascal-Part has no photos of its own: unpack VOC2010's VOCdevkit in {root}"
        )
    listing = Listing("Pascal-Part", root)
    splits = _splits(listing, photos.parent / "ImageSets/Main", "")
    for file in (path for path in visible(folder) if path.suffix == ".mat"):
        if splits and file.stem not in splits:
            listing.note("photos in neither the train nor the val list were left out")
            continue
        shared = {"image": photo_named(photos, file.stem), "split": splits.get(file.stem)}
        with listing.reading(file):
            objects = as_list(loadmat(file, simplify_cells=True)["anno"]["objects"])
            for index, entry in enumerate(objects, 1):
                box = Image.fromarray(entry["mask"] > 0).getbbox() or (0, 0, 0, 0)
                cells = {"class": PART_CLASSES.get(entry["class"], entry["class"]), "parts": file}
                listing.objects.append(row(file, f"object {index}", shared | cells | corners(*box)))
    return listing


def _original(root: Path, name: str, stem: str) -> dict[str, Any]:
    file = root / "Annotations" / f"{name}_imagenet" / f"{stem}.mat"
    if not file.is_file():
        raise DataError(f"{file} is missing, so the occluded photo {stem} has no viewpoint")
    return next(cells for cells in read_record(file) if cells["class"] == name)


def _splits(listing: Listing, folder: Path, prefix: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for split in (TRAIN, VAL):
        if (path := folder / f"{prefix}{split}.txt").exists():
            with listing.reading(path):
                found |= {words[0]: split for words in lines(path)}
    return found


def _voc_homes(folder: Path) -> list[Path]:
    return [*sorted(folder.glob("VOCdevkit/VOC20*")), *sorted(folder.glob("VOC20*"))]


def _voc_splits(listing: Listing, folder: Path) -> dict[str, str]:
    homes = _voc_homes(folder)
    return _splits(listing, homes[-1] / "ImageSets/Main", "") if homes else {}
