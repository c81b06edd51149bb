"""An object's masks: from pictures or polygons, from Pascal-Part's .mat files, or else its box."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cave.arrays import Bools, Ints
from cave.errors import quoted
from cave.photos.box import Box
from cave_training.data.dataset import Object, Part
from cave_training.data.formats.mask_files import FORMATS
from cave_training.data.table import flag
from cave_training.errors import DataError
from cave_training.extensions import read_pascal_part


@dataclass(frozen=True)
class Masks:
    """An object's masks, which all have the upright photo's size."""

    whole: Bools
    parts: list[Bools]  # just `whole`, where no parts are labelled
    source: str  # the finest label that there is: "parts", "mask" or "box"
    occluder: Bools | None


def read_masks(item: Object) -> Masks:
    files = dict(item.masks)
    box = filled_box(item, item.box)
    whole: Bools | None = None
    parts: list[Bools] = []
    if (path := files.get("parts")) and path.suffix.lower() == ".mat":
        whole, named = read_pascal_part(path, item)
        parts = [mask for _, mask in named]
    elif path:
        labels = _labels(path, item)
        whole, parts = labels > 0, [labels == value for value in np.unique(labels[labels > 0])]
    if item.polygons:
        drawn = Image.new("1", item.photo.size)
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
        return filled_box(item, part.box)
    if part.mask.suffix.lower() == ".mat":
        return read_pascal_part(part.mask, item)[1][part.value or 0][1]
    labels = _labels(part.mask, item)
    return labels > 0 if part.value is None else labels == part.value


def pascal_parts(item: Object) -> list[Part]:
    """Return the named parts in the object's Pascal-Part file, if it has one."""
    path, found = dict(item.masks).get("parts"), []
    if path and path.suffix.lower() == ".mat":
        for place, (name, mask) in enumerate(read_pascal_part(path, item)[1]):
            if name and mask.any():
                found.append(Part(name, true_box(mask), path, place))
    return found


def true_box(mask: Bools) -> Box:
    rows, columns = np.nonzero(mask)
    return Box(int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1)


def filled_box(item: Object, box: Box) -> Bools:
    mask, (x0, y0, x1, y1) = np.zeros(item.photo.size[::-1], bool), box.clip(item.photo.size)
    mask[y0:y1, x0:x1] = True
    return mask


def _mask(path: Path, key: str, item: Object) -> Bools:
    if path.suffix.lower() != ".npz":
        return _marked(_labels(path, item))
    try:
        with np.load(path) as stored:
            values = np.atleast_3d(stored[key]).max(axis=2)
    except Exception as error:  # NumPy reports a damaged file in many ways
        raise DataError(f"cannot read {key} from {path}: {quoted(error)}") from error
    # OccludedPASCAL3D+'s object masks were JPEGs, and some are not of their photo's size.
    return np.asarray(Image.fromarray(values > values.max() / 2).resize(item.photo.size))


def _marked(labels: Ints) -> Bools:
    """Mark all but the background. Where nothing is black, that is what most of the edge has."""
    if not labels.all() or (labels.min() == labels.max() and labels.min() in (1, 255, 0xFFFFFF)):
        return labels > 0
    if np.unique(labels).tolist() == [1, 2, 3]:  # A trimap has the object, the rest and the border.
        return np.asarray(labels != 2)
    values, counts = np.unique(np.append(labels[[0, -1]], labels[:, [0, -1]]), return_counts=True)
    return np.asarray(labels != values[counts.argmax()])


def _labels(path: Path, item: Object) -> Ints:
    """Read a mask as a number for each colour or palette index, with 0 for black or transparent."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.format == "JPEG":  # Its edges ring, so it can hold only on and off.
                labels = np.asarray(image.convert("L")).astype(np.int64) // 128
            elif len(image.getbands()) == 1:
                labels = np.asarray(image).astype(np.int64)
            else:
                pixels = np.asarray(image.convert("RGBA")).astype(np.int64)
                cut_out = pixels[..., 3].min() == 0  # In a cut-out, black is an ordinary colour.
                labels = (pixels[..., :3] @ (65536, 256, 1) + cut_out) * (pixels[..., 3] > 127)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise DataError(f"cannot read the mask {path}: {quoted(error)}") from None
    check_size(path, labels, item)
    return labels


def check_size(path: Path, mask: Ints, item: Object) -> None:
    if mask.shape[::-1] != item.photo.size:
        sizes = ("×".join(map(str, size)) for size in (mask.shape[::-1], item.photo.size))
        own = next((part for part in path.parts if part not in item.photo.path.parts), path.name)
        raise DataError(
            f"the mask {path} is {next(sizes)} px, and its photo is {next(sizes)}: resize it, or "
            f"leave it out with {flag('ignore', own)}"
        )
