"""Data for a model with a normal class: the photo is the object, and a box marks its defect."""

from collections.abc import Sequence
from dataclasses import replace

from cave.answers import UNUSUAL
from cave.errors import quoted
from cave_training.data.dataset import Dataset, Object
from cave_training.errors import DataError

KIND = "kind"  # the tag that keeps a defect's own label


def as_whole_photos(dataset: Dataset, normal: str, classes: Sequence[str] = ()) -> Dataset:
    """Make each photo one object, with the class of its largest defect.

    Where the labels are boxes, a photo with none is read as background, and so becomes normal. If
    the model's `classes` name no types of defect, every defect is `UNUSUAL`.
    """
    objects = []
    for own in dataset.by_photo.values():
        first = max(own, key=lambda item: (item.label != normal, item.box.area))
        polygons = [p for item in own if item.label != normal for p in _outline(item)]
        photo, label = first.photo, first.label
        tags = first.tags
        if UNUSUAL in classes and label not in classes:
            label, tags = UNUSUAL, (*tags, (KIND, label))
        objects.append(
            replace(
                Object(photo, label, photo.whole),
                polygons=tuple(polygons),
                tags=tags,
                masks=first.masks,
            )
        )
    boxed = any(item.box != item.photo.whole for item in dataset.objects)
    clean = [photo for photo in dataset.backgrounds if boxed and not photo.origin]
    if unlabelled := [photo for photo in clean if photo.path in dataset.unlabelled]:
        raise DataError(
            f"{len(unlabelled):,} photos have no label file, such as "
            f"{quoted(unlabelled[0].path.name, 100)}, so they may be defects that nobody labelled: "
            f"give each {normal} one an empty label file, and label or remove the others"
        )
    objects += [Object(photo, normal, photo.whole) for photo in clean]
    others = tuple(photo for photo in dataset.backgrounds if not boxed or photo.origin)
    return replace(dataset, objects=tuple(objects), backgrounds=others)


def kind_of(item: Object) -> str:
    return dict(item.tags).get(KIND, item.label)


def _outline(item: Object) -> tuple[tuple[float, ...], ...]:
    x0, y0, x1, y1 = item.box
    return item.polygons or ((x0, y0, x1, y0, x1, y1, x0, y1),) * (item.box != item.photo.whole)
