"""The flags of `cave-train edit`, and what each refers to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cave.bundle.manifest import Manifest
from cave.bundle.names import Renames
from cave.errors import OptionError, quoted
from cave.progress import say
from cave_training.data import sampling
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset, evenly
from cave_training.data.reader import read_class, read_dataset, short_name
from cave_training.data.source import Source
from cave_training.errors import DataError
from cave_training.geometry.volumes import flatten
from cave_training.packaging.draft import Draft
from cave_training.packaging.renaming import referred_to, split, with_name

LEAST_PHOTOS, MOST_PHOTOS = 10, 100  # of a new class


@dataclass(frozen=True)
class Changes:
    """They are made in this order."""

    name: Mapping[str, str] | Sequence[str] = ()
    off: Sequence[str] = ()
    drop: Sequence[str] = ()
    add: Sequence[Path] = ()
    teach: Path | None = None
    data: Source | None = None

    def names(self, draft: Draft) -> Iterator[tuple[Renames, str, Renames]]:
        """Yield what each name is for, its text, and all the model's names after it."""
        renames, pages = draft.renames, draft.pages
        for entry in self.name:
            given = (entry, self.name[entry]) if isinstance(self.name, Mapping) else None
            key, text = given or split(renames, pages, entry)
            found, renames = referred_to(renames, pages, key), with_name(renames, pages, key, text)
            yield found, text, renames

    def concepts(self, draft: Draft) -> list[tuple[int, int]]:
        return [_concept_of(draft, concept) for concept in self.off]

    def dropped(self, draft: Draft) -> list[str]:
        if len(names := sorted({_class_of(draft, each) for each in self.drop})) == len(
            draft.entries
        ):
            raise OptionError("--drop would leave none of the model's classes: train a new model")
        return names


def data_line(dataset: Dataset, classes: list[str], data: Source) -> str | None:
    """Say for the card what the data is used for, if the model has not seen all of it."""
    splits = {item.photo.split for item in dataset.objects if item.label in classes}
    if not splits & {HELD_OUT, VAL}:
        return None
    done = "calibrated and measured" if HELD_OUT in splits else "measured"
    return f"It was {done} again on the data “{short_name(data.path)}”."


def read_new_class(folder: Path) -> Dataset:
    dataset = flatten(read_class(folder))
    if (count := len(dataset.objects)) < LEAST_PHOTOS:
        raise DataError(f"--add needs {LEAST_PHOTOS} different photos, and {folder} has {count}")
    return replace(dataset, objects=tuple(evenly(list(dataset.objects), MOST_PHOTOS)))


def read_lessons(path: Path, model: Manifest) -> Dataset:
    dataset, classes = sampling.as_read_by(read_dataset(path), model), model.classes
    if not (objects := dataset.objects_in(TRAIN)):
        raise DataError(f"{dataset.root} has only val or test photos, which are never learnt from")
    if left := len(dataset.objects) - len(objects):
        say(f"{left} of the objects are in val or test, so they are not learnt from.")
    for name in sorted({item.label for item in objects} - set(classes)):
        raise DataError(
            f"the model has no class {quoted(name)}: --teach takes a folder with a folder for each "
            "corrected class, and --add learns a new one"
        )
    return replace(dataset, objects=tuple(objects), backgrounds=())


def _class_of(draft: Draft, name: str) -> str:
    classes = draft.head.classes
    if not (found := [each for each in classes if each.casefold() == name.casefold()]):
        raise OptionError(f"the model has no class {quoted(name)}, only {', '.join(classes)}")
    return found[0]


def _concept_of(draft: Draft, concept: str) -> tuple[int, int]:
    name, _, number = concept.rpartition("/")
    if not (name and number.isdecimal()):
        example = quoted(f"{draft.head.classes[0]}/0")
        raise OptionError(f"--off takes a concept's id, such as {example}, not {quoted(concept)}")
    label = draft.head.classes.index(_class_of(draft, name))
    if int(number) >= (count := len(draft.pages[label].concepts)):
        raise OptionError(f"there is no {quoted(concept)}: that class has 0 to {count - 1}")
    return label, int(number)
