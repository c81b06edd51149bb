"""Read a CSV of objects, with the optional files beside it, into a `Dataset`."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from cave.errors import CaveError, quoted
from cave.geometry.camera import Camera, Pose
from cave.photos.box import Box, parse_box
from cave.photos.decoding import Photo
from cave_training.data.dataset import TEST, TRAIN, VAL, Dataset, Object, Scene
from cave_training.data.table import Row, read_table
from cave_training.errors import DataError

T = TypeVar("T")

TAG_COLUMNS = ("level", "occlusion_level", "nuisance", "occluded", "truncated")
MASK_COLUMNS = ("mask", "parts", "occluder_mask")
_SPLITS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
}


def read_dataset(path: Path, unposed: bool = True) -> Dataset:
    """`path` is the CSV, or a folder with `objects.csv`. No bad row is skipped: all are listed."""
    path = path / "objects.csv" if path.is_dir() else path
    reader = _Reader(path.parent)

    def beside(name: str, required: list[str], parse: Callable[[Row], T]) -> list[T]:
        other = path.with_name(name)
        return reader.read(other, required, parse) if other.exists() and other != path else []

    objects = reader.read(path, ["image", "class"], reader.object)
    classes = {item.label for item in objects}
    extra = beside("unposed.csv", ["image", "class"], reader.object) if unposed else []
    backgrounds = beside("background.csv", ["image"], reader.scene)
    ignored = defaultdict(list)
    for photo, box in beside("ignore.csv", ["image", "x0", "y0", "x1", "y1"], reader.ignored):
        ignored[photo].append(box)

    if reader.problems:
        more = len(reader.problems) - 5
        raise DataError("; ".join(reader.problems[:5]) + (f"; and {more} more" if more > 0 else ""))
    if not objects:
        raise DataError(f"{path} has a header but no rows")
    _check_angles(path, objects)
    # Companion files may serve several CSVs, so their other classes are not this model's.
    for item in extra:
        if item.label in classes:
            objects.append(item)
        else:
            ignored[item.scene.path].append(item.box)
    return Dataset(path.parent, tuple(objects), tuple(backgrounds), dict(ignored))


def short_name(path: Path) -> str:
    """Names the data in a card or a report, without telling where on the machine it lies."""
    return "/".join(path.resolve().parts[-1 if path.is_dir() else -2 :])


class _Reader:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.problems: list[str] = []
        self._scenes: dict[Path, Scene] = {}
        self._splits: dict[str, str] = {}
        self._labels: dict[str, str] = {}

    def read(self, path: Path, required: list[str], parse: Callable[[Row], T]) -> list[T]:
        parsed = []
        for row in read_table(path, required):
            try:
                parsed.append(parse(row))
            except CaveError as error:
                located = error if isinstance(error, DataError) else row.error(str(error))
                self.problems.append(str(located))
        return parsed

    def scene(self, row: Row) -> Scene:
        path = self._path(row)
        split = _SPLITS.get(row.cells.get("split", TRAIN).lower())
        if split is None:
            raise row.error(f"split is {quoted(row.text('split'))}, not train, val or test")
        if path not in self._scenes:
            photo = Photo(path)
            photo.crop(Box(0, 0, *photo.size), (16, 16))  # find damage now, not an hour in
            self._scenes[path] = Scene(path, photo.size, photo.sha256, split)
        scene = self._scenes[path]
        if (first := self._splits.setdefault(scene.sha256, split)) != split:
            raise row.error(f"this photo is in both {first} and {split}: keep it in one split")
        return scene

    def object(self, row: Row) -> Object:
        label = unicodedata.normalize("NFC", " ".join(row.text("class").split()))
        if not label:
            raise row.error("class is empty")
        if bad := [c for c in label if c == "/" or unicodedata.category(c) == "Cc"]:
            raise row.error(f"class is {quoted(label)}, and {bad[0]!r} cannot be in a name")
        if (first := self._labels.setdefault(label.casefold(), label)) != label:
            raise row.error(f"{quoted(label)} and {quoted(first)} differ only by case: pick one")
        scene = self.scene(row)
        corners = row.numbers("x0", "y0", "x1", "y1")
        box = parse_box(corners).clip(scene.size) if corners else scene.whole
        if min(box.size) < 2:
            size = "×".join(map(str, scene.size))
            raise row.error(f"the box covers under 2 px of the {size} photo: give it in pixels")

        pose = camera = None
        if angles := row.numbers("azimuth", "elevation"):
            pose = Pose(angles[0] % 360, angles[1], *row.numbers("theta") or ())
            if place := row.numbers("distance", "px", "py"):
                if place[0] < 0:
                    raise row.error("distance is negative")
                camera = Camera(pose, *place) if place[0] > 0 else None  # Pascal3D+ writes 0
        truncated = row.flag("truncated")
        from_box = camera is None or row.text("camera_fit").lower() == "box"
        rough = row.flag("coarse_pose") or (truncated and from_box)
        tags = tuple((column, row.text(column)) for column in TAG_COLUMNS if row.text(column))
        masks = {column: self._path(row, column) for column in MASK_COLUMNS if row.text(column)}
        if (annotation := self.root / "pascal-part" / f"{scene.path.stem}.mat").exists():
            masks.setdefault("parts", annotation)
        return Object(scene, label, box, pose, camera, truncated, rough, tags, tuple(masks.items()))

    def ignored(self, row: Row) -> tuple[Path, Box]:
        return self._path(row), parse_box(row.numbers("x0", "y0", "x1", "y1") or ())

    def _path(self, row: Row, column: str = "image") -> Path:
        if not row.text(column) or "\0" in row.text(column):
            raise row.error(f"{column} must be a file's path, relative to this CSV")
        return (self.root / row.text(column).replace("\\", "/")).resolve()


def _check_angles(path: Path, objects: list[Object]) -> None:
    turns = [abs((item.pose.azimuth + 180) % 360 - 180) for item in objects if item.pose]
    if len(turns) >= 10 and 0 < max(turns) <= 2 * math.pi:
        raise DataError(f"{path}: every azimuth is within 2π of 0, as radians are: give degrees")
