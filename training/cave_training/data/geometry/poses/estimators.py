"""Choose an estimator by name, and run it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from rich.progress import Progress

import cave
from cave.geometry.camera import Pose
from cave.geometry.pose import estimate_pose
from cave.photos.decoding import Photo
from cave_training.data.dataset import Object
from cave_training.data.geometry.poses import DEFAULT_ESTIMATOR, orient_anything
from cave_training.data.geometry.poses.estimates import Estimates, read_estimates
from cave_training.errors import EstimatorError

Estimator = Callable[[Sequence[Object]], list[tuple[Pose, float]]]
BATCH = 16


def estimate(objects: Sequence[Object], name: str, progress: Progress) -> Estimates:
    """`name` is Orient-Anything or its checkpoint, a CAVE model, or a CSV of estimates."""
    try:
        if name.lower().endswith(".csv"):
            return read_estimates(Path(name), objects)
        estimator = _load(name, {item.label for item in objects})
    except cave.CaveError as error:
        raise EstimatorError(
            f"{len(objects)} objects need a viewpoint, but {error}. Give another --estimator, "
            "or train without viewpoints: add --poses none"
        ) from error
    found: Estimates = {}
    task = progress.add_task("Estimating viewpoints", total=len(objects))
    for start in range(0, len(objects), BATCH):
        batch = objects[start : start + BATCH]
        found |= {item.key: each for item, each in zip(batch, estimator(batch), strict=True)}
        progress.advance(task, len(batch))
    return found


def _load(name: str, classes: set[str]) -> Estimator:
    kind, _, file = name.partition(":")
    if kind == DEFAULT_ESTIMATOR:
        return orient_anything.OrientAnything(
            orient_anything.download(file or orient_anything.FILE)
        )
    if Path(name).is_file():
        return orient_anything.OrientAnything(Path(name))
    model = cave.load(name, threads=torch.get_num_threads())
    if model.bundle.manifest.poses == "none":
        raise EstimatorError(f"the model {model.name} was itself trained without viewpoints")
    labels = {label: model.class_index(label) for label in sorted(classes)}

    def one(item: Object) -> tuple[Pose, float]:
        reading = model.engine.read(Photo(item.scene.path), item.box, traceable=False)
        label, bundle = labels[item.label], model.bundle
        features, volume = reading.features, bundle.volumes[label]
        return estimate_pose(features, reading.frame, item.box, volume, bundle.gaussians[label])

    return lambda objects: list(map(one, objects))
