"""Adapt a data set to a model that is already trained, and draw samples from it."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cave.bundle.manifest import Manifest
from cave_training.data.dataset import Dataset, Object
from cave_training.data.defects import as_whole_photos


def as_read_by(dataset: Dataset, manifest: Manifest) -> Dataset:
    dataset = respelt(dataset, manifest.classes)
    return (
        as_whole_photos(dataset, manifest.normal, manifest.classes) if manifest.normal else dataset
    )


def respelt(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    spelling = {name.casefold(): name for name in classes}
    objects = tuple(
        replace(o, label=spelling.get(o.label.casefold(), o.label)) for o in dataset.objects
    )
    return replace(dataset, objects=objects)


def sample(objects: Sequence[Object], size: int, seed: int) -> list[Object]:
    """Draw up to `size` objects of each class, or all for 0. A sample is part of any larger one."""

    def rank(item: Object) -> bytes:
        return hashlib.sha256(f"{seed} {item.photo.sha256} {item.box}".encode()).digest()

    by_class = defaultdict(list)
    for item in objects:
        by_class[item.label].append(item)
    return [
        o for _, items in sorted(by_class.items()) for o in sorted(items, key=rank)[: size or None]
    ]
