"""The output of `cave-train check`: what was read, its problems, and a contact sheet."""

import contextlib
import os
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from cave.errors import quoted
from cave.geometry.volume import Volume
from cave.photos.decoding import Photo
from cave.photos.depth import Levels
from cave.photos.framing import Framing
from cave.pictures.lettering import FAINT_INK, write
from cave_training.data.dataset import TEST, TRAIN, VAL, Dataset, Object, evenly
from cave_training.data.masks import read_masks
from cave_training.data.table import flag
from cave_training.errors import DataError
from cave_training.geometry.volumes import Shapes, class_volume, place_cameras

TILE, COLUMNS, MOST_CLASSES, HEADING = 200, 6, 40, 24
FRONT, REAR = np.array([255, 140, 0]), np.array([0, 130, 255])
MASK = "#ff00ff"
_FRAMING = Framing(
    height=TILE, width=TILE, fill=0.75, max_stretch=1, padding=(240, 240, 240), counted="box"
)


def census(dataset: Dataset) -> list[list[str]]:
    splits = (TRAIN, VAL, TEST)
    rows = [["Class", *splits, "with a box", "with a viewpoint"]]
    for name in dataset.classes:
        own = [item for item in dataset.objects if item.label == name]
        counts = [sum(item.photo.split == split for item in own) for split in splits]
        counts += [sum(o.box != o.photo.whole for o in own), sum(o.pose is not None for o in own)]
        rows.append([name, *map(str, counts)])
    return [*rows, ["(background)", *(str(len(dataset.backgrounds_in(s))) for s in splits), "", ""]]


def reading(dataset: Dataset) -> list[str]:
    """Return lines that say where the photos, classes, splits and masks were read from."""
    photos, labels = dataset.photos, f"the {dataset.layout} labels"
    home = os.path.commonpath([photo.path.parent for photo in photos] or [dataset.root])
    divided = {photo.split for photo in photos} - {TRAIN}
    masked = sum(bool(item.masks or item.polygons) for item in dataset.objects)
    return [
        f"Read as {dataset.layout}.",
        f"Photos: {len(photos):,}, under {home}.",
        f"Classes: {len(dataset.classes):,}, from {dataset.origins.get('classes', labels)}.",
        f"Splits: from {dataset.origins.get('splits', labels)}."
        if divided
        else "Splits: none, so every photo is for training.",
        f"Masks: for {masked:,} of the objects." if masked else "Masks: none.",
    ]


def untrained(dataset: Dataset) -> list[str]:
    """Report each class with no training object, unless none has one, as in a test set."""
    taught = {item.label for item in dataset.objects_in(TRAIN)}
    return [
        f"the class {quoted(name)} has nothing in the train split: move some of its photos there, "
        f"or leave it out with {flag('relabel', f'{name}=')}"
        for name in dataset.classes
        if taught and name not in taught
    ]


def mask_problems(dataset: Dataset) -> list[str]:
    problems = []
    for item in dataset.objects:
        try:
            if item.masks:
                read_masks(item)
        except DataError as error:
            problems.append(str(error))
    return list(dict.fromkeys(problems))


def contact_sheet(dataset: Dataset, recipe: Shapes | None) -> Image.Image:
    """Draw a row of photos for each class. Under a wrong convention, volumes miss their objects."""
    classes = dataset.classes[:MOST_CLASSES]
    sheet = Image.new("RGB", (COLUMNS * TILE, HEADING + len(classes) * (TILE + HEADING)), "white")
    draw = ImageDraw.Draw(sheet)
    key = "Green: the box. Magenta: the mask. "
    key += "Dots, given a viewpoint: the volume, orange in front, blue behind."
    write(draw, (6, HEADING / 2), key, 14, sheet.width, FAINT_INK)
    for row, name in enumerate(classes):
        objects = [item for item in dataset.objects if item.label == name]
        objects, volume = _with_volume(dataset, [o for o in objects if o.pose] or objects, recipe)
        top = HEADING + row * (TILE + HEADING)
        write(draw, (6, top + HEADING / 2), name, 16, sheet.width)
        for column, item in enumerate(evenly(objects, COLUMNS)):
            sheet.paste(_tile(item, volume, dataset.levels), (column * TILE, top + HEADING))
    return sheet


def _with_volume(
    dataset: Dataset, objects: list[Object], recipe: Shapes | None
) -> tuple[list[Object], Volume | None]:
    if not objects[0].pose or not recipe or recipe.poses == "none":
        return objects, None
    name = objects[0].label
    # Every object counts as a training one here, so that a test set gets volumes too.
    own = replace(
        dataset, objects=tuple(replace(o, photo=replace(o.photo, split=TRAIN)) for o in objects)
    )
    volume = class_volume(name, own, recipe)
    return list(place_cameras(own, {name: volume}).objects), volume


def _tile(item: Object, volume: Volume | None, levels: Levels | None) -> Image.Image:
    frame = _FRAMING.frame(item.photo.size, item.box)
    tile = frame.canvas(Photo(item.photo.path).crop(frame.region, frame.draft_size, levels))
    with contextlib.suppress(DataError):  # A mask that cannot be read is listed as a problem.
        if (masks := read_masks(item)).source != "box":
            mask = Image.fromarray(masks.whole).convert("L").crop(frame.region)
            tile.paste(MASK, frame.placed, mask.resize(frame.placed.size).point(lambda v: v // 2))
    draw = ImageDraw.Draw(tile)
    draw.rectangle(
        (frame.to_canvas(np.reshape(item.box, (2, 2))).clip(0, TILE - 1)).ravel().tolist(),
        outline="#00c060",
    )
    if volume and item.camera:
        depth, seen = volume.positions[:, 1:2], volume.facing(item.camera) > 0
        colours = FRONT + (REAR - FRONT) * (depth - depth.min()) / np.ptp(depth)
        points = frame.to_canvas(item.camera.project(volume.positions))
        for point, colour in zip(
            points[seen].tolist(), colours[seen].astype(int).tolist(), strict=True
        ):
            draw.circle(point, 1.6, tuple(colour))
    return tile
