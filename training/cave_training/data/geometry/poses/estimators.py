"""Choose an estimator by name, and run it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

import cave
from cave.bundle.backbone import sha256
from cave.bundle.manifest import MANIFEST
from cave.bundle.store import locate
from cave.geometry.camera import Pose
from cave.geometry.pose import estimate_pose
from cave.photos.decoding import Photo
from cave.progress import say, track
from cave_training import compat
from cave_training.data.dataset import Dataset, Object
from cave_training.data.geometry.poses import DEFAULT_ESTIMATOR, orient_anything
from cave_training.data.geometry.poses.estimates import Estimates, read_estimates, write_estimates
from cave_training.errors import EstimatorError
from cave_training.folders import work_file

Estimator = Callable[[Sequence[Object]], list[tuple[Pose, float]]]
BATCH = 16


def estimate(objects: Sequence[Object], name: str) -> Estimates:
    """`name` is Orient-Anything or its checkpoint, a CAVE model, or a CSV of estimates."""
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
    """Of its objects. They are kept beside the checkpoint, so that a resumed run has the same."""
    objects = dataset.objects
    if not name.lower().endswith(".csv"):
        with _advising(objects):
            file = _checkpoint(name) or locate(name) / MANIFEST
        photos = [(item.key, item.scene.path) for item in objects]
        path = work_file(work, repr([sha256(file), photos]), ".csv")
        compat.adopt(work_file(work, repr([name, photos]), ".csv"), path, [file])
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
        reading = model.engine.read(Photo(item.scene.path), item.box, traceable=False)
        volume = volumes[item.label]
        assert volume
        return estimate_pose(reading.features, reading.frame, item.box, *volume[:2])

    return lambda objects: list(map(one, objects))
