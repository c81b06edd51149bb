"""Read any known layout into a `Dataset`, checking every row and photo."""

import math
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from cave.arrays import Floats
from cave.errors import CaveError, quoted
from cave.geometry.camera import Camera, Pose
from cave.photos.box import Box, parse_box
from cave.photos.decoding import Photo
from cave.photos.depth import Levels, Span, fitted_levels
from cave.photos.walking import real
from cave.tables import column_name
from cave_training.data.class_names import choose
from cave_training.data.copies import saved_again
from cave_training.data.dataset import (
    ELEVATION,
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VAL,
    Dataset,
    Object,
    PhotoFile,
)
from cave_training.data.duplicates import THUMBNAIL, signature
from cave_training.data.formats import list_rows
from cave_training.data.formats.backgrounds import background_rows
from cave_training.data.formats.listing import Listing
from cave_training.data.formats.listing import row as new_row
from cave_training.data.formats.part_files import with_parts
from cave_training.data.formats.tree import Tree
from cave_training.data.groups import group_reader, grouped
from cave_training.data.source import Source
from cave_training.data.table import MASK_COLUMNS, Ambiguity, Problem, Row, flag, summarise
from cave_training.errors import DataError

T = TypeVar("T")

TAG_COLUMNS = ("level", "occlusion_level", "nuisance", "occluded", "truncated")
_RADIANS = "as if all were radians: give degrees"
_TURNED = (
    ". The labelling tool ignored the photo's EXIF orientation, so the boxes are for the photo on "
    "its side: export with that orientation applied, or remove it from the photos"
)
_DITTO = "\"'“”„‘’〃″ "
_FAILED = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NULL!", "#NUM!", "#SPILL!", "#ERROR!")
FAR = 0.2  # A box may reach past the edge by this share of the photo's side.


def read_dataset(data: Path | Source, unposed: bool = True) -> Dataset:
    """Read a data set. A bad row is an error, or only a note if the source says to skip those."""
    source = data if isinstance(data, Source) else Source(data)
    if source.read and unposed:
        return source.read
    signatures: dict[Path, Floats] = {}
    dataset, problems = inspect_dataset(source, unposed, signatures)
    skippable = dataset.objects and not any(isinstance(p, Ambiguity) for p in problems)
    causes = summarise(problems)
    if problems and not (source.skip_bad and skippable):
        more = f"; and {len(causes) - 5} more" if len(causes) > 5 else ""
        hint = " (cave-train check lists them all, and --skip-bad leaves them out)"
        raise DataError("; ".join(causes[:5]) + more + (hint if skippable else ""))
    notes = *dataset.notes, *(f"Skipped {each}" for each in causes)
    return grouped(replace(dataset, notes=notes), signatures)


def inspect_dataset(
    source: Source, unposed: bool = True, signatures: dict[Path, Floats] | None = None
) -> tuple[Dataset, list[str]]:
    """Return all that is good, and a line for each problem. Fill in any `signatures` given."""
    choose(listing := list_rows(source), source)
    rows, signatures = listing.objects, {} if signatures is None else signatures
    reader = _Reader(listing, group_reader(source.group, rows), signatures)
    if source.subset:
        rows = [row for row in rows if row.text("subset") == source.subset]
        if not rows:
            raise DataError(
                f"{source.path} has no subset {quoted(source.subset)}: see docs/data.md"
            )
    if not (rows or listing.problems):
        raise DataError("; ".join([f"{source.path} has no rows of objects", *listing.notes()]))
    objects = with_parts(reader.read(rows, lambda row: (row, reader.object(row))), listing)
    angle_notes = reader.check_angles()
    backgrounds = reader.read(listing.backgrounds, reader.background)
    splits = {item.photo.split for item in objects}
    split = next((s for s in (VAL, TEST) if source.scoring and s in splits), TRAIN)
    given = [row for folder in source.background for row in background_rows(folder, split)]
    others = [file for file in reader.read(given, reader.background) if file.origin]
    backgrounds += dict.fromkeys(others)
    ignored = defaultdict(list)
    for photo, box in reader.read(listing.ignored, reader.ignored):
        ignored[photo].append(box)

    # Companion files may serve several CSVs, so their other classes are not this model's.
    classes, listed = {item.label for item in objects}, {item.key for item in objects}
    for item in reader.read(listing.extra if unposed else [], reader.object):
        if item.label not in classes:
            ignored[item.photo.path].append(item.box)
        elif item.key not in listed:
            objects.append(item)
    found = Dataset(listing.root, tuple(objects), tuple(backgrounds), dict(ignored), listing.layout)
    copies = {} if source.with_copies else dict(saved_again(found, signatures))
    listing.problems += copies.values()
    found = replace(
        found,
        objects=tuple(item for item in objects if item.photo.path not in copies),
        backgrounds=tuple(photo for photo in backgrounds if photo.path not in copies),
        levels=reader.levels(listing),
    )
    files = {*listing.files, *reader.paths, *(row.file for row in listing.rows)}
    files |= {part.mask for item in objects for part in item.parts if part.mask}
    notes = (*listing.notes(column_name(source.group or "")), *angle_notes)
    found = replace(found, origins=listing.origins, unlabelled=frozenset(listing.unlabelled))
    return replace(found, notes=notes, files=frozenset(files)), listing.problems


def read_class(folder: Path) -> Dataset:
    """Read the photos in `folder` as one class that is named after it."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder: give one that holds the new class's photos")
    listing, name = (
        Listing("one class's folder", folder),
        Path(os.path.normpath(folder.absolute())).name,
    )
    reader = _Reader(listing)
    photos = Tree(folder.absolute()).photos
    rows = [new_row(photo, "", {"image": photo, "class": name}) for photo in photos]
    objects = {item.key: item for item in reader.read(rows, reader.object)}
    if listing.problems:
        raise DataError("; ".join(summarise(listing.problems)[:5]))
    return Dataset(folder, tuple(objects.values()), (), {}, listing.layout)


def short_name(path: Path) -> str:
    """Name the data for a card or a report, without telling where on the machine it lies."""
    return "/".join(path.resolve().parts[-1 if path.is_dir() else -2 :])


def _described(item: Object) -> str:
    return f"{quoted(item.label)} ({quoted(item.photo.path, 300)})"


def _check_shows(row: Row, photo: Photo, thumbnail: Image.Image) -> None:
    if thumbnail.getbbox() and thumbnail.getextrema() != ((255, 255),) * 3:
        return
    if not np.ptp(np.asarray(photo.crop(Box(0, 0, *photo.size), photo.size))):
        raise row.error(
            "the photo is blank. If it has white shapes on transparency, save it on a dark "
            "background, since transparency is laid on white"
        )


class _Reader:
    def __init__(
        self,
        listing: Listing,
        group: Callable[[Row], str] = lambda row: "",
        signatures: dict[Path, Floats] | None = None,
    ) -> None:
        self.root, self.problems, self._note = listing.root, listing.problems, listing.note
        self._group, self._masks, self._signatures = group, listing.masks, signatures
        self.paths: set[Path] = set()  # all that the rows name
        self._turned: set[Path] = set()
        self._spans: list[Span] = []
        self._photos: dict[Path, PhotoFile] = {}
        self._splits: dict[str, PhotoFile] = {}
        self._labels: dict[str, str] = {}
        self._seen: dict[tuple[str, Box], Object] = {}
        self._shown: dict[str, Object] = {}  # by photo
        self._first: dict[object, Path] = {}  # the file that first listed each object
        self._azimuths: list[tuple[float, Row]] = []

    def read(self, rows: list[Row], parse: Callable[[Row], T]) -> list[T]:
        parsed = []
        for row in rows:
            try:
                parsed.append(parse(row))
            except CaveError as error:
                located = error if isinstance(error, DataError) else row.error(str(error))
                self.problems.append(Problem.of(located))
        return parsed

    def photo(self, row: Row) -> PhotoFile:
        path = self._path(row)
        split = SPLIT_NAMES.get(row.cells.get("split", TRAIN).lower())
        if split is None:
            raise row.error(
                f"split is {quoted(row.text('split'))}, not train, val or test: "
                f"say which it is, as in {flag('splits', row.text('split') + '=val')}"
            )
        if path not in self._photos:
            photo = Photo(path)
            # This also finds any damage now, and not an hour in.
            thumbnail = photo.crop(Box(0, 0, *photo.size), THUMBNAIL)
            _check_shows(row, photo, thumbnail)
            if self._signatures is not None:
                self._signatures[path] = signature(thumbnail)
            if split == TRAIN and (span := photo.span()):
                self._spans.append(span)
            origin, group = row.text("kind"), self._group(row)
            self._photos[path] = PhotoFile(path, photo.size, photo.sha256, split, origin, group)
            if photo.turned:
                self._turned.add(path)
        file = self._photos[path]
        if (first := self._splits.setdefault(file.sha256, file)).split != split:
            twin = "" if first.path == path else f" (as {quoted(first.path, 300)})"
            raise row.error(
                f"this photo is in both {first.split}{twin} and {split}: keep it in one"
            )
        if (size := row.numbers("photo_width", "photo_height")) and all(size) and size != file.size:
            sizes = "{:g}×{:g} px, but upright it is {}×{}".format(*size, *file.size)
            why = _TURNED if path in self._turned and size == file.size[::-1] else ""
            raise row.error(f"{quoted(path.name)} was labelled at {sizes}{why}")
        return file

    def background(self, row: Row) -> PhotoFile:
        photo = self.photo(row)
        shown = self._shown.get(photo.sha256) if row.text("kind") else None
        if twin := shown or self._seen.get((photo.sha256, photo.whole)):
            raise row.error(f"this is background, but also {_described(twin)}")
        return photo

    def object(self, row: Row) -> Object:
        label = unicodedata.normalize("NFC", " ".join(row.text("class").split()))
        if not label:
            raise row.error("class is empty")
        if not label.strip(_DITTO):
            raise row.error(f"class is {quoted(label)}, a ditto mark: write the name out")
        if label in _FAILED:
            raise row.error(f"class is {quoted(label)}, a spreadsheet's error: mend its formula")
        if bad := [c for c in label if unicodedata.category(c) == "Cc"]:
            raise row.error(f"class is {quoted(label)}, and {bad[0]!r} cannot be in a name")
        if (first := self._labels.setdefault(label.casefold(), label)) != label:
            raise row.error(f"{quoted(label)} and {quoted(first)} differ only by case: pick one")
        photo, truncated = self.photo(row), row.flag("truncated")
        box = self._box(row, photo, truncated)

        pose = camera = None
        angles = row.numbers("azimuth", *["elevation"] * bool(row.numbers("elevation")))
        if angles := angles and (*angles, ELEVATION):
            if abs(angles[1]) > 180:
                raise row.error(f"elevation is {angles[1]:g}: give degrees above the horizon")
            pose = Pose(angles[0] % 360, angles[1], *row.numbers("theta") or ())
            if place := row.numbers("distance", "px", "py"):
                if place[0] < 0:
                    raise row.error("distance is negative")
                camera = Camera(pose, *place) if place[0] > 0 else None  # Pascal3D+ writes 0
        from_box = camera is None or row.text("camera_fit").lower() == "box"
        rough = row.flag("coarse_pose") or (truncated and from_box)
        tags = tuple((column, row.text(column)) for column in TAG_COLUMNS if row.text(column))
        masks = {column: self._path(row, column) for column in MASK_COLUMNS if row.text(column)}
        if (annotation := self.root / "pascal-part" / f"{photo.path.stem}.mat").exists():
            masks.setdefault("parts", annotation)
        found = [] if "mask" in masks else self._masks.get(photo.path, [])
        self.paths.update(found)
        files = *masks.items(), *(("mask", path) for path in found)
        scale = photo.size if row.text("fractions") else (1, 1)
        polygons = tuple(
            tuple(float(value * scale[n % 2]) for n, value in enumerate(polygon))
            for polygon in row.polygons
            if len(polygon) >= 6 and len(polygon) % 2 == 0
        )
        facts = pose, camera, truncated, rough, tags, files
        item = Object(photo, label, box, *facts, polygons=polygons)
        twin = self._seen.setdefault((photo.sha256, box), item)
        if twin.label != label and box == photo.whole and twin.photo.path != photo.path:
            raise row.error(f"this photo is also {_described(twin)}: keep one")
        if twin.label != label and not row.text("x0"):
            raise row.error(
                f"the photo is also {quoted(twin.label)}: keep one class, or give each a box"
            )
        if twin is not item and twin.label != label:
            self._note("boxes have two classes, and count for both", photo.path.name)
        elif twin is not item and twin.key == item.key and row.file == self._first[twin.key]:
            self._note("rows repeat an earlier one, and count again", photo.path.name)
        self._shown[photo.sha256] = item
        self._first.setdefault(item.key, row.file)
        if pose:
            self._azimuths.append((abs((pose.azimuth + 180) % 360 - 180), row))
        return item

    def levels(self, listing: Listing) -> Levels | None:
        """Fit one range to the training photos of over eight bits, and say what it is."""
        if not self._spans:
            return None
        levels, count = fitted_levels(self._spans), len(self._spans)
        how = (
            "from {:g} for black to {:g} for white".format(*levels)
            if levels
            else "each by its own range, since their ranges lie far apart"
        )
        listing.remarks.append(f"{count:,} photos have over eight bits, and are read {how}.")
        return levels

    def check_angles(self) -> tuple[str, ...]:
        """Flag azimuths that look like radians. A few may be frontal views, and get only a note."""
        if self._azimuths:
            largest, row = max(self._azimuths, key=lambda each: each[0])
            if 0 < largest <= 2 * math.pi:
                text = row.problem(f"the largest azimuth is {row.text('azimuth')}, {_RADIANS}")
                if len(self._azimuths) < 10:
                    return (f"Check {text}.",)
                self.problems.append(Ambiguity(text))
        return ()

    def ignored(self, row: Row) -> tuple[Path, Box]:
        if not (corners := row.numbers("x0", "y0", "x1", "y1")):
            raise row.error("it needs a box")
        return self._path(row), parse_box(corners)

    def _box(self, row: Row, photo: PhotoFile, truncated: bool) -> Box:
        if not (corners := row.numbers("x0", "y0", "x1", "y1")):
            return photo.whole
        if row.text("fractions"):
            corners = tuple(v * side for v, side in zip(corners, photo.size * 2, strict=True))
        given, size = parse_box(corners), "×".join(map(str, photo.size))
        box = given.clip(photo.size)
        beyond = [abs(a - b) for a, b in zip(given, box, strict=True)]
        far = any(gap > FAR * side for gap, side in zip(beyond, photo.size * 2, strict=True))
        if not box.area or (not truncated and (far or box.area < given.area / 2)):
            raise row.error(
                f"the box {','.join(map(str, given))} lies far off the {size} photo: give its "
                "corners in that photo's pixels, or mark the object as truncated"
            )
        if min(box.size) < 2:
            raise row.error(
                f"the box covers under 2 px of the {size} photo: give pixels, not fractions"
            )
        if max(beyond) > 2:
            self._note("boxes reach past their photo's edge, and were cut there", photo.path.name)
        return box

    def _path(self, row: Row, column: str = "image") -> Path:
        if not row.text(column) or "\0" in row.text(column):
            raise row.error(f"{column} must be a file's path, relative to this CSV")
        self.paths.add(path := real(row.file.parent / row.text(column).replace("\\", "/")))
        return path
