"""A data set in memory: labels and paths, never pixels."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cave.geometry.camera import Camera, Pose
from cave.photos.box import Box
from cave.photos.depth import Levels
from cave_training.data.table import Polygons

TRAIN, VAL, TEST = "train", "val", "test"
HELD_OUT = "held-out"  # photos of `train` that calibrate the model, and so must not fit it
ELEVATION = 10.0  # degrees, for a viewpoint that has only an azimuth
VAL_SHARE = 0.15  # set aside when the data has no `val` rows
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VAL),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], TEST),
}


@dataclass(frozen=True)
class PhotoFile:
    """A photo. `sha256` identifies it, so that a copy under another name is the same photo."""

    path: Path
    size: tuple[int, int]
    sha256: str
    split: str
    origin: str = ""  # the name of the `--background` folder that the photo came from
    group: str = ""  # Photos of one subject share it.

    @property
    def whole(self) -> Box:
        return Box(0, 0, *self.size)

    @property
    def group_key(self) -> str:
        """A key that is shared by photos that must stay in one split."""
        return self.group or self.sha256


class Part(NamedTuple):
    name: str
    box: Box
    mask: Path | None = None  # a PNG of the photo's size, if the box only bounds the part
    value: int | None = None  # the part's value in the mask; None means every marked pixel


class Keypoint(NamedTuple):
    name: str
    x: float
    y: float


@dataclass(frozen=True)
class Object:
    photo: PhotoFile
    label: str
    box: Box
    pose: Pose | None = None
    camera: Camera | None = None
    truncated: bool = False
    rough: bool = False  # the camera is too unreliable to learn parts from
    tags: tuple[tuple[str, str], ...] = ()  # (column, value): subsets to report accuracy by
    masks: tuple[tuple[str, Path], ...] = ()  # (column, file)
    parts: tuple[Part, ...] = ()
    keypoints: tuple[Keypoint, ...] = ()
    polygons: Polygons = ()  # its outline
    marks: tuple[Keypoint, ...] = ()  # from the recipe; they mark only some of a part's places

    @property
    def key(self) -> tuple[str, str, Box]:
        """A key that is shared by rows that describe the same object."""
        return self.photo.sha256, self.label, self.box

    @property
    def outlined(self) -> bool:
        """Whether a box or a mask tells the object from the rest of the photo."""
        masked = self.polygons or {"mask", "parts"} & set(dict(self.masks))
        return self.box != self.photo.whole or bool(masked)


@dataclass(frozen=True)
class Dataset:
    root: Path
    objects: tuple[Object, ...]
    backgrounds: tuple[PhotoFile, ...]  # photos with none of the classes
    ignored: dict[Path, list[Box]]  # unlabelled objects, which are not background
    layout: str = "CSV"
    notes: tuple[str, ...] = ()  # what reading left out or assumed
    files: frozenset[Path] = frozenset()  # all that was read, which no command may write over
    origins: dict[str, str] = field(default_factory=dict, compare=False)  # of classes and splits
    order: tuple[str, ...] = ()  # of the classes, if they are a model's
    duplicates: tuple[tuple[Path, Path, float], ...] = ()  # with their likeness, the highest first
    levels: Levels | None = None  # that suit its training photos of over eight bits
    unlabelled: frozenset[Path] = frozenset()  # photos that are background for want of a file

    @property
    def cad(self) -> Path:
        return self.root / ("CAD" if (self.root / "CAD").is_dir() else "cad")

    @cached_property
    def classes(self) -> list[str]:
        return list(self.order) or sorted({item.label for item in self.objects})

    @cached_property
    def by_photo(self) -> dict[Path, list[Object]]:
        found = defaultdict(list)
        for item in self.objects:
            found[item.photo.path].append(item)
        return dict(found)

    @property
    def crowded(self) -> frozenset[str]:
        """The hashes of photos with several objects."""
        return frozenset(own[0].photo.sha256 for own in self.by_photo.values() if own[1:])

    @property
    def photos(self) -> list[PhotoFile]:
        return [*dict.fromkeys(item.photo for item in self.objects), *self.backgrounds]

    def objects_in(self, split: str, label: str | None = None) -> list[Object]:
        return [o for o in self.objects if o.photo.split == split and label in (None, o.label)]

    def name_of(self, photo: PhotoFile) -> str:
        """Return the photo's path relative to the data's root."""
        return Path(os.path.relpath(photo.path, self.root.resolve())).as_posix()

    def backgrounds_in(self, split: str) -> list[PhotoFile]:
        return [photo for photo in self.backgrounds if photo.split == split]

    def dominant_in(self, split: str) -> list[Object]:
        """Return the objects that need no box: alone in a photo, and filling at least 15%."""
        return [
            item
            for item in self.objects_in(split)
            if len(self.by_photo[item.photo.path]) == 1
            and item.box.area >= 0.15 * item.photo.whole.area
        ]

    def set_aside(self, share: float, split: str, seed: int) -> "Dataset":
        """Move `share` of each class's training photos, and of the backgrounds, to `split`."""
        groups: dict[object, set[str]] = defaultdict(set)
        for items in self.by_photo.values():
            if items[0].photo.split == TRAIN:
                groups[max(items, key=lambda o: o.box.area).label].add(items[0].photo.group_key)
        for file in self.backgrounds_in(TRAIN):
            groups[None, file.origin].add(file.group_key)

        def rank(photo: str) -> bytes:
            return hashlib.sha256(f"{seed} {split} {photo}".encode()).digest()

        chosen, needed = set(), set()
        for photos in groups.values():
            *others, last = sorted(photos, key=rank)
            chosen.update(others[: max(1, round(share * len(photos)))])
            needed.add(last)  # A group may span classes, and each must keep one to learn from.
        chosen -= needed
        return self.moved(
            lambda s: split if s.split == TRAIN and s.group_key in chosen else s.split
        )

    def for_training(self, held_out: float, seed: int) -> "Dataset":
        """Set aside photos to calibrate on, and a `val` split to measure on if there is none."""
        dataset = self if self.objects_in(VAL) else self.set_aside(VAL_SHARE, VAL, seed)
        return dataset.set_aside(held_out, HELD_OUT, seed) if held_out else dataset

    def moved(self, split_of: Callable[[PhotoFile], str]) -> "Dataset":
        return self.with_photos(lambda photo: replace(photo, split=split_of(photo)))

    def with_photos(self, changed: Callable[[PhotoFile], PhotoFile]) -> "Dataset":
        return replace(
            self,
            objects=tuple(replace(item, photo=changed(item.photo)) for item in self.objects),
            backgrounds=tuple(map(changed, self.backgrounds)),
        )

    def fingerprint(self) -> str:
        """Return a hash that changes with any photo or label, but not when the folder moves."""
        facts = [
            (o.photo.sha256, o.photo.split, o.label, o.box, o.pose, o.camera, o.truncated, o.rough)
            for o in self.objects
        ]
        rest = [(photo.sha256, photo.split) for photo in self.backgrounds]
        return hashlib.sha256(repr((facts, rest, list(self.ignored.values()))).encode()).hexdigest()


def evenly(objects: list[Object], most: int) -> list[Object]:
    """Return at most `most` objects, evenly spaced along the list."""
    count = min(most, len(objects))
    return [objects[index * len(objects) // count] for index in range(count)]


def key_of(photo_hash: str, box: Sequence[int]) -> str:
    """Name an object by its photo's content, in a way that suits a file or an address."""
    return "-".join([photo_hash[:24], *map(str, box)])
