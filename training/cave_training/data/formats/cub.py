"""CUB-200-2011's text files, which other fine-grained sets copy."""

from pathlib import Path

from cave_training.data.dataset import TEST, TRAIN
from cave_training.data.formats.listing import Listing, corners, row
from cave_training.data.source import Source
from cave_training.data.table import read_text

_NEEDED = "images", "image_class_labels", "classes"


def read(root: Path, _: Source) -> Listing | None:
    if not all((root / f"{name}.txt").is_file() for name in _NEEDED):
        return None
    listing = Listing("CUB-200-2011", root)

    def by_id(name: str) -> dict[str, str]:
        if not (file := root / f"{name}.txt").is_file():
            return {}
        listing.files.append(file)
        pairs = (line.strip().split(maxsplit=1) for line in read_text(file).splitlines())
        return {pair[0]: pair[-1] for pair in pairs if pair}

    photos, labels, names, splits, boxes = map(
        by_id, (*_NEEDED, "train_test_split", "bounding_boxes")
    )
    listing.origins = {"splits": "train_test_split.txt"} if splits else {}
    for key, name in photos.items():
        with listing.reading(file := root / "images.txt", place := f"image {key}"):
            cells = {"image": root.absolute() / "images" / name, "class": names[labels[key]]}
            if splits:
                cells["split"] = {"1": TRAIN, "0": TEST}[splits[key]]
            if boxes:
                x, y, width, height = map(float, boxes[key].split())
                cells |= corners(x, y, x + width, y + height)
            listing.objects.append(row(file, place, cells))
    if (root / "parts").is_dir():
        listing.remarks.append("The keypoints in parts/ were not read: give them as keypoints.csv.")
    return listing
