"""Estimated viewpoints: which objects need one, who gives it, and the CSV in which to check it."""

import csv
import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

import cave
from cave.bundle.backbone import sha256
from cave.bundle.manifest import MANIFEST, Poses
from cave.bundle.store import locate
from cave.geometry.camera import Pose
from cave.geometry.pose import estimate_pose
from cave.outputs.guard import write_file
from cave.outputs.seal import BLANK
from cave.photos.box import Box
from cave.progress import say, track
from cave.tables import inert
from cave_training.data.dataset import TEST, TRAIN, Dataset, Object
from cave_training.data.reader import read_dataset
from cave_training.errors import EstimatorError
from cave_training.features.views import read_object
from cave_training.folders import work_file
from cave_training.geometry.poses import DEFAULT_ESTIMATOR, orient_anything

# This maps `Object.key` to a viewpoint and its confidence, or to None if a person struck it out.
Estimates = dict[tuple[str, str, Box], tuple[Pose, float] | None]
Estimator = Callable[[Sequence[Object]], list[tuple[Pose, float]]]
BATCH = 16


def needing(dataset: Dataset, poses: Poses) -> list[Object]:
    """List non-test objects to estimate: all for `estimated`, else those of unposed classes."""
    labelled = {item.label for item in dataset.objects_in(TRAIN) if item.pose}
    return [
        item
        for item in dataset.objects
        if item.photo.split != TEST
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
    """Write a CSV of every object, labelled or not, so that the file is a data set in itself."""
    columns = ["image", "class", "split", *Box._fields, "azimuth", "elevation", "theta"]
    columns += ["confidence", "pose_source", "distance", "px", "py", "truncated", "coarse_pose"]
    writer = csv.writer(text := io.StringIO())
    writer.writerow([*columns, "seal"])
    for number, item in enumerate(with_estimates(dataset, estimates).objects):
        found, camera = estimates.get(item.key), item.camera
        image = Path(os.path.relpath(item.photo.path, path.resolve().parent)).as_posix()
        writer.writerow([
            inert(image), inert(item.label), item.photo.split, *item.box,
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
        raise EstimatorError(f"{path} has no row for the {absent.label} in {absent.photo.path}")
    return {o.key: (pose, 1.0) if (pose := listed[o.key]) else None for o in objects}


def estimate(objects: Sequence[Object], name: str) -> Estimates:
    """Estimate viewpoints with `name`: Orient-Anything, its checkpoint, a CAVE model or a CSV."""
    with _advising(objects):
        if name.lower().endswith(".csv"):
            return read_estimates(Path(name), objects)
        estimator = _load(name, {item.label for item in objects})
    found: Estimates = {}
    for start in track(range(0, len(objects), BATCH), "Estimating viewpoints"):
        batch = objects[start : start + BATCH]
        found |= {item.key: each for item, each in zip(batch, estimator(batch), strict=True)}
    return found


def kept_estimates(dataset: Dataset, name: str, work: Path | None) -> Estimates:
    """Estimate viewpoints, and cache them beside the checkpoint so a resumed run has the same."""
    objects = dataset.objects
    if not name.lower().endswith(".csv"):
        with _advising(objects):
            file = _checkpoint(name) or locate(name) / MANIFEST
        photos = [(item.key, item.photo.path) for item in objects]
        path = work_file(work, repr([sha256(file), photos]), ".csv")
        if not path.exists():
            write_estimates(path, dataset, estimate(objects, name))
        say(f"The estimated viewpoints are in {path}")
        name = str(path)
    return estimate(objects, name)


@contextmanager
def _advising(objects: Sequence[Object]) -> Iterator[None]:
    try:
        yield
    except cave.CaveError as error:
        raise EstimatorError(
            f"{len(objects)} objects need a viewpoint, but {error}. Give another --estimator, "
            "or train without viewpoints: add --poses none"
        ) from error


def _checkpoint(name: str) -> Path | None:
    kind, _, file = name.partition(":")
    if kind == DEFAULT_ESTIMATOR:
        return orient_anything.download(file or orient_anything.FILE)
    return Path(name) if Path(name).is_file() else None


def _load(name: str, classes: set[str]) -> Estimator:
    if checkpoint := _checkpoint(name):
        return orient_anything.OrientAnything(checkpoint)
    model = cave.load(name, threads=torch.get_num_threads())
    if model.bundle.manifest.poses == "none":
        raise EstimatorError(f"the model {model.name} was itself trained without viewpoints")
    volumes = {
        c: model.bundle.volumes.get(model.classes[model.class_index(c)]) for c in sorted(classes)
    }
    if flat := [label for label, volume in volumes.items() if not volume or volume.shape.flat]:
        raise EstimatorError(f"the class {flat[0]} was added to {model.name} without viewpoints")

    def one(item: Object) -> tuple[Pose, float]:
        reading = read_object(model.engine, item)
        volume = volumes[item.label]
        assert volume
        return estimate_pose(reading.features, reading.frame, item.box, *volume[:2])

    return lambda objects: list(map(one, objects))
