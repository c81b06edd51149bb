"""The data as it is trained on."""

from dataclasses import dataclass, field, replace
from typing import Any

from cave.geometry.camera import Pose
from cave.geometry.volume import Volume
from cave.progress import say
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset, key_of
from cave_training.data.reader import read_dataset, short_name
from cave_training.data.source import Source
from cave_training.errors import DataError, RecipeError
from cave_training.geometry.meshes import FLAT, Meshes, flat_mesh


@dataclass(frozen=True)
class TrainingSet:
    dataset: Dataset  # split, and with cameras
    facts: dict[str, Any]  # about the data, for the manifest
    meshes: Meshes
    shapes: dict[str, Volume] = field(default_factory=dict)  # of the classes that have a volume
    directions: dict[str, Pose] = field(default_factory=dict)  # for close-ups, by objects' keys
    own_meshes: Meshes = field(default_factory=dict)  # likewise, the owner's

    def census(self) -> str:
        dataset = self.dataset
        train, held_out, val = (len(dataset.objects_in(split)) for split in (TRAIN, HELD_OUT, VAL))
        posed = sum(item.pose is not None for item in dataset.objects_in(TRAIN))
        posed += sum(
            key_of(o.photo.sha256, o.box) in self.directions for o in dataset.objects_in(TRAIN)
        )
        return (
            f"{len(dataset.classes)} classes: {train} objects to fit ({posed} with a viewpoint), "
            f"{held_out} to calibrate and {val} to measure; "
            f"{len(dataset.backgrounds)} background photos"
        )


def read_for_training(
    source: Source, credit: str, classes: list[str] | None = None
) -> tuple[Dataset, dict[str, Any]]:
    """Return the dataset and the facts about it. It must have a model's `classes`, if given."""
    dataset = read_dataset(source)
    for note in dataset.notes:
        say(note)
    if classes and (odd := min(set(classes) ^ set(dataset.classes), default="")):
        raise RecipeError(
            f"the model and the data must have the same classes, but only the "
            f"{'model' if odd in classes else 'data'} has {odd}: give the data that the model "
            "learnt from, or train one on this data with `cave-train run`"
        )
    if untrained := [name for name in dataset.classes if not dataset.objects_in(TRAIN, name)]:
        raise DataError(f"the class {untrained[0]} has no object in the train split")
    return replace(dataset, order=tuple(classes or ())), facts_about(dataset, source, credit)


def facts_about(dataset: Dataset, source: Source, credit: str) -> dict[str, Any]:
    credit = credit or f"Read from {short_name(source.path)}."
    return {"credit": credit, "fingerprint": dataset.fingerprint()[:16]}


def flat_set(dataset: Dataset, facts: dict[str, Any]) -> TrainingSet:
    """Give every class the flat mesh."""
    return TrainingSet(dataset, facts, dict.fromkeys(dataset.classes, (flat_mesh(), FLAT)))
