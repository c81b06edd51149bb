"""Estimated viewpoints: which objects need one, and the CSV in which a person can check them."""

import csv
import io
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cave.bundle.manifest import Poses
from cave.geometry.camera import Pose
from cave.outputs.guard import write_file
from cave.outputs.seal import BLANK
from cave.photos.box import Box
from cave.tables import inert
from cave_training.data.dataset import TEST, TRAIN, Dataset, Object
from cave_training.data.reader import read_dataset
from cave_training.errors import EstimatorError

# By `Object.key`: a viewpoint and its confidence. None where a person has struck it out.
Estimates = dict[tuple[str, str, Box], tuple[Pose, float] | None]


def needing(dataset: Dataset, poses: Poses) -> list[Object]:
    """All objects if labels are to be ignored; else those of a class with no labelled one."""
    labelled = {item.label for item in dataset.objects_in(TRAIN) if item.pose}
    return [
        item
        for item in dataset.objects
        if item.scene.split != TEST
        and (poses == "estimated" or not (item.pose or item.label in labelled))
    ]


def with_estimates(dataset: Dataset, estimates: Estimates) -> Dataset:
    def filled(item: Object) -> Object:
        if item.key not in estimates:
            return item
        found = estimates[item.key]
        return replace(item, pose=found[0] if found else None, camera=None, rough=item.truncated)

    return replace(dataset, objects=tuple(map(filled, dataset.objects)))


def write_estimates(path: Path, dataset: Dataset, estimates: Estimates) -> None:
    """Every object, labelled or not, so that the file is a data set in itself."""
    columns = ["image", "class", "split", *Box._fields, "azimuth", "elevation", "theta"]
    columns += ["confidence", "pose_source", "distance", "px", "py", "truncated", "coarse_pose"]
    writer = csv.writer(text := io.StringIO())
    writer.writerow([*columns, "seal"])
    for number, item in enumerate(with_estimates(dataset, estimates).objects):
        found, camera = estimates.get(item.key), item.camera
        image = Path(os.path.relpath(item.scene.path, path.resolve().parent)).as_posix()
        writer.writerow([
            inert(image), inert(item.label), item.scene.split, *item.box,
            *(vars(item.pose).values() if item.pose else [""] * 3),
            f"{found[1]:.3f}" if found else "",
            "estimated" if found else "labelled" if item.pose else "",
            *((camera.distance, camera.px, camera.py) if camera else [""] * 3),
            int(item.truncated), int(item.rough), "" if number else BLANK,
        ])  # fmt: skip
    write_file(path, text.getvalue().encode("utf-8-sig"))


def read_estimates(path: Path, objects: Sequence[Object]) -> Estimates:
    listed = {item.key: item.pose for item in read_dataset(path, unposed=False).objects}
    if absent := next((item for item in objects if item.key not in listed), None):
        raise EstimatorError(f"{path} has no row for the {absent.label} in {absent.scene.path}")
    return {o.key: (pose, 1.0) if (pose := listed[o.key]) else None for o in objects}
