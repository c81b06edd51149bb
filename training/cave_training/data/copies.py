"""Find a photo that was saved again in another class or split, where its hash cannot tell."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from cave.arrays import Floats
from cave.errors import quoted
from cave.photos.decoding import Photo
from cave_training.data.dataset import Dataset, PhotoFile
from cave_training.data.duplicates import nearest_copies
from cave_training.data.table import Problem

SIDE = 256  # Two photos are compared at no more than this size.
MEAN, MOST = 4, 12  # levels by which saving again changes them: on average, and in any place


def saved_again(dataset: Dataset, signatures: Mapping[Path, Floats]) -> Iterator[tuple[Path, str]]:
    """Yield each such copy, with its problem. Only a label of the whole photo can contradict."""
    photos = list({photo.sha256: photo for photo in dataset.photos}.values())
    labels = {o.photo.sha256: o.label for o in dataset.objects if o.box == o.photo.whole}
    places = [f"{photo.split} {labels.get(photo.sha256, '')}" for photo in photos]
    if len(set(places)) < 2:
        return
    for pair in nearest_copies(np.array([signatures[photo.path] for photo in photos]), places):
        first, copy = sorted((photos[n] for n in pair), key=lambda photo: photo.split != "train")
        names, twin = [labels.get(each.sha256) for each in (first, copy)], quoted(first.path, 300)
        if first.split != copy.split:
            cause = f"it is in {copy.split}, and the same picture is in {first.split}"
        elif all(names):
            cause = f"it is {quoted(names[1])}, and the same picture is also {quoted(names[0])}"
        else:
            continue
        if _same(first, copy):
            yield copy.path, Problem.at(copy.path, "", f"{cause} ({twin}): keep one")


def _same(first: PhotoFile, second: PhotoFile) -> bool:
    """Compare the pixels, since a defect may be all that tells two shots on a line apart."""
    width, height = min(first.size, second.size)
    shrink = min(0.5, SIDE / max(width, height))
    size = max(1, round(width * shrink)), max(1, round(height * shrink))
    # Each is decoded in full, since a JPEG's draft is resized in another way.
    pictures = (Photo(each.path).crop(each.whole, each.size) for each in (first, second))
    one, other = (np.asarray(each.resize(size), float) for each in pictures)
    gaps = one - other  # JPEG blurs colours more than brightness.
    return bool(np.abs(gaps).mean() < MEAN and np.abs(gaps @ (0.3, 0.59, 0.11)).max() < MOST)
