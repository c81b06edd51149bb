"""An object's masks: from pictures or polygons, from Pascal-Part's .mat files, or else its box."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from scipy.io import loadmat

from cave.arrays import Bools, Ints
from cave.errors import quoted
from cave.photos.box import Box
from cave_training.data.dataset import Object, Part
from cave_training.data.formats.mask_files import FORMATS
from cave_training.errors import DataError

PART_CLASSES = {"table": "diningtable"}  # Pascal-Part spells this class in its own way.
MIN_OVERLAP = 0.4
# Pascal-Part tells left from right and front from back in its names, and numbers the rest.
_PASCAL_NAMES = {
    "[fb]wheel": "wheel",
    "[fb]liplate": "licence plate",
    "(left|right)mirror": "mirror",
    "[lr]wing": "wing",
    "stern": "tail",
    "chainwheel": "chain wheel",
    "[ch]?roofside": "roof",
    ".*side": "",
}


@dataclass(frozen=True)
class Masks:
    """All have the upright photo's size."""

    whole: Bools
    parts: list[Bools]  # just `whole`, where no parts are labelled
    source: str  # the finest label that there is: "parts", "mask" or "box"
    occluder: Bools | None


def read_masks(item: Object) -> Masks:
    files = dict(item.masks)
    box = _filled_box(item, item.box)
    whole: Bools | None = None
    parts: list[Bools] = []
    if (path := files.get("parts")) and path.suffix.lower() == ".mat":
        whole, named = _pascal_part(path, item)
        parts = [mask for _, mask in named]
    elif path:
        labels = _labels(path, item)
        whole, parts = labels > 0, [labels == value for value in np.unique(labels[labels > 0])]
    if item.polygons:
        drawn = Image.new("1", item.scene.size)
        for polygon in item.polygons:
            ImageDraw.Draw(drawn).polygon(polygon, 1)
        whole = np.asarray(drawn)
    if own := [_mask(path, column, item) for column, path in item.masks if column == "mask"]:
        whole = np.logical_or.reduce(own)
    hidden = files.get("occluder_mask")
    occluder = _mask(hidden, "occluder_mask", item) if hidden else None
    if whole is None or not whole.any():
        return Masks(box, [box], "box", occluder)
    return Masks(whole, parts or [whole], "parts" if parts else "mask", occluder)


def part_mask(item: Object, part: Part) -> Bools:
    if part.mask is None:
        return _filled_box(item, part.box)
    if part.mask.suffix.lower() == ".mat":
        return _pascal_part(part.mask, item)[1][part.value or 0][1]
    labels = _labels(part.mask, item)
    return labels > 0 if part.value is None else labels == part.value


def pascal_parts(item: Object) -> list[Part]:
    """The named parts in the object's Pascal-Part file, if it has one."""
    path, found = dict(item.masks).get("parts"), []
    if path and path.suffix.lower() == ".mat":
        for place, (name, mask) in enumerate(_pascal_part(path, item)[1]):
            name = re.sub(r"_\d+$", "", name)
            name = next((v for k, v in _PASCAL_NAMES.items() if re.fullmatch(k, name)), name)
            if name and mask.any():
                found.append(Part(name, true_box(mask), path, place))
    return found


def true_box(mask: Bools) -> Box:
    rows, columns = np.nonzero(mask)
    return Box(int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1)


def _filled_box(item: Object, box: Box) -> Bools:
    mask, (x0, y0, x1, y1) = np.zeros(item.scene.size[::-1], bool), box.clip(item.scene.size)
    mask[y0:y1, x0:x1] = True
    return mask


def _mask(path: Path, key: str, item: Object) -> Bools:
    if path.suffix.lower() != ".npz":
        return _labels(path, item) > 0
    try:
        with np.load(path) as stored:
            values = np.atleast_3d(stored[key]).max(axis=2)
    except Exception as error:  # NumPy reports a damaged file in many ways
        raise DataError(f"cannot read {key} from {path}: {quoted(error)}") from error
    # OccludedPASCAL3D+'s object masks were JPEGs, and some are not of their photo's size.
    return np.asarray(Image.fromarray(values > values.max() / 2).resize(item.scene.size))


def _labels(path: Path, item: Object) -> Ints:
    """One number for each colour or palette index; 0 for black and for transparent pixels."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.format == "JPEG":  # its edges ring, so it can hold only on and off
                labels = np.asarray(image.convert("L")).astype(np.int64) // 128
            elif len(image.getbands()) == 1:
                labels = np.asarray(image).astype(np.int64)
            else:
                pixels = np.asarray(image.convert("RGBA")).astype(np.int64)
                cut_out = pixels[..., 3].min() == 0  # then black is a colour like any other
                labels = (pixels[..., :3] @ (65536, 256, 1) + cut_out) * (pixels[..., 3] > 127)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise DataError(f"cannot read the mask {path}: {quoted(error)}") from None
    _check_size(path, labels, item)
    return labels


def _pascal_part(path: Path, item: Object) -> tuple[Bools | None, list[tuple[str, Bools]]]:
    """The masks of the file's object of this class whose bounds best match the box."""
    try:
        objects = loadmat(path, simplify_cells=True)["anno"]["objects"]
    except Exception as error:  # SciPy reports a damaged file in many ways
        raise DataError(f"{path} is not a Pascal-Part annotation: {quoted(error)}") from error
    best, most, box = None, MIN_OVERLAP, _filled_box(item, item.box)
    for entry in as_list(objects):
        _check_size(path, entry["mask"], item)
        bounds = np.outer(*(_filled(entry["mask"].any(axis=axis)) for axis in (1, 0)))
        # Bounds alone confuse a half-hidden object with the one in front of it.
        inside = box[entry["mask"] > 0].sum() / max((entry["mask"] > 0).sum(), 1)
        overlap = inside * (bounds & box).sum() / (bounds | box).sum()
        if item.label in (entry["class"], PART_CLASSES.get(entry["class"])) and overlap > most:
            best, most = entry, overlap
    if best is None:
        return None, []
    parts = [(str(part["part_name"]), part["mask"] > 0) for part in as_list(best["parts"])]
    return best["mask"] > 0, parts


def _filled(line: Bools) -> Bools:
    return np.maximum.accumulate(line) & np.maximum.accumulate(line[::-1])[::-1]


def _check_size(path: Path, mask: Ints, item: Object) -> None:
    if mask.shape[::-1] != item.scene.size:
        sizes = ("×".join(map(str, size)) for size in (mask.shape[::-1], item.scene.size))
        raise DataError(f"the mask {path} is {next(sizes)} px, and its photo is {next(sizes)}")


def as_list(entries: object) -> list[dict[str, Any]]:
    """SciPy gives a MATLAB array of one as the thing itself, and one of none as an empty array."""
    return [entries] if isinstance(entries, dict) else entries if isinstance(entries, list) else []
