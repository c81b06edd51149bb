"""The data as it is trained on: split, and with volumes and cameras."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.progress import Progress

from cave.geometry.volume import Volume
from cave.terminal import printable
from cave_training.backbones import ranks
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, VAL_SHARE, Dataset, Object
from cave_training.data.geometry.poses import DEFAULT_ESTIMATOR
from cave_training.data.geometry.poses.estimates import (
    Estimates,
    needing,
    with_estimates,
    write_estimates,
)
from cave_training.data.geometry.poses.estimators import estimate
from cave_training.data.geometry.volumes import flatten, make_volumes, place_cameras
from cave_training.data.reader import read_dataset, short_name
from cave_training.data.source import Source
from cave_training.errors import DataError, RecipeError
from cave_training.folders import work_file
from cave_training.recipes import Recipe


@dataclass(frozen=True)
class TrainingSet:
    dataset: Dataset
    volumes: list[Volume]
    recipe: Recipe
    facts: dict[str, Any]  # about the data, for the manifest


def prepare(
    data: Path | Source,
    recipe: Recipe,
    progress: Progress,
    work: Path | None = None,
    estimator: str = DEFAULT_ESTIMATOR,
    volumes: dict[str, Volume] | None = None,
) -> TrainingSet:
    """Read and split the data, and give it volumes and cameras."""
    source = data if isinstance(data, Source) else Source(data)
    dataset = read_dataset(source)
    for note in dataset.notes:
        progress.console.print(printable(note))
    _check_classes(dataset, volumes)
    facts = {
        "credit": recipe.credit or f"Read from {short_name(source.path)}.",
        "fingerprint": dataset.fingerprint()[:16],
    }
    if recipe.poses == "none":
        dataset = flatten(dataset)
    elif wanted := needing(dataset, recipe.poses):
        estimates = ranks.from_first(lambda: _estimates(dataset, wanted, estimator, work, progress))
        dataset, recipe = (
            with_estimates(dataset, estimates),
            recipe.model_copy(update={"poses": "estimated"}),
        )
    if not dataset.objects_in(VAL):
        dataset = dataset.set_aside(VAL_SHARE, VAL, recipe.seed)
    dataset = dataset.set_aside(recipe.held_out, HELD_OUT, recipe.seed)
    volumes = volumes or dict(zip(dataset.classes, make_volumes(dataset, recipe), strict=True))
    dataset = place_cameras(dataset, volumes)
    progress.console.print(_census(dataset))
    return TrainingSet(dataset, list(volumes.values()), recipe, facts)


def _estimates(
    dataset: Dataset, wanted: list[Object], estimator: str, work: Path | None, progress: Progress
) -> Estimates:
    """Kept beside the checkpoint, so that a resumed run has the very same ones."""
    if not estimator.lower().endswith(".csv"):
        path = work_file(work, repr([estimator, [(o.key, o.scene.path) for o in wanted]]), ".csv")
        if not path.exists():
            found = estimate(wanted, estimator, progress)
            write_estimates(path, replace(dataset, objects=tuple(wanted)), found)
        progress.console.print(printable(f"The estimated viewpoints are in {path}"))
        estimator = str(path)
    return estimate(wanted, estimator, progress)


def _check_classes(dataset: Dataset, volumes: dict[str, Volume] | None) -> None:
    if volumes and list(volumes) != dataset.classes:
        if not (odd := min(set(volumes) ^ set(dataset.classes), default="")):
            raise RecipeError("this model has a class from `edit --add`: use the one before that")
        raise RecipeError(
            f"the model and the data must have the same classes, but only the "
            f"{'model' if odd in volumes else 'data'} has {odd}: give the data that the model "
            "learnt from, or train one on this data with `cave-train run`"
        )
    if untrained := [name for name in dataset.classes if not dataset.objects_in(TRAIN, name)]:
        raise DataError(f"the class {untrained[0]} has no object in the train split")


def _census(dataset: Dataset) -> str:
    train, held_out, val = (len(dataset.objects_in(split)) for split in (TRAIN, HELD_OUT, VAL))
    posed = sum(item.pose is not None for item in dataset.objects_in(TRAIN))
    return (
        f"{len(dataset.classes)} classes: {train} objects to fit ({posed} with a viewpoint), "
        f"{held_out} to calibrate and {val} to measure; "
        f"{len(dataset.backgrounds)} background photos"
    )
