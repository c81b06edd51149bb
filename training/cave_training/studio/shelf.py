"""The studio's photos, and their features under the finders that were last asked for."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.close_ups.finder import Finder
from cave.errors import CaveError, OptionError, quoted
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.progress import say
from cave_training.data import sampling
from cave_training.data.dataset import TRAIN, Dataset, Object, PhotoFile
from cave_training.data.formats.tree import Tree
from cave_training.data.groups import group_numbers
from cave_training.data.training_photos import TrainingPhotos
from cave_training.edits.log import Shot
from cave_training.errors import DataError
from cave_training.evaluation.figures import FOLDS
from cave_training.learners.evidence.learner import Evidence
from cave_training.learners.evidence.reader import Table
from cave_training.learners.folds import folds_of
from cave_training.learners.stored import learner_of

TABLES = 2  # are kept, so that the last change of the finder is undone at once


class Shelf:
    """The studio's `objects`: training ones, then other splits', then new ones."""

    def __init__(self, bundle: Bundle, dataset: Dataset, work: Path | None) -> None:
        if bundle.manifest.payment == "gate" and bundle.manifest.normal is None:
            raise OptionError(
                "the studio needs a model of close-ups, and this one has a gate: train it again "
                "with `cave-train run DATA --poses none`, and add `--decisions FILE` to keep yours"
            )
        if not isinstance(learner := learner_of(bundle.manifest, work=work), Evidence):
            raise OptionError(
                f"the studio needs a model of the evidence learner (--poses none), and this one's "
                f"is {learner.recipe.fit}: use cave-train audit and edit"
            )
        self.dataset, self.recipe = _as_trained_on(bundle, dataset), learner.recipe
        self.reader = learner.reader(StoredNetwork.of(bundle))
        own = self.dataset.objects_in(TRAIN)
        own += [Object(photo, "", photo.whole) for photo in self.dataset.backgrounds_in(TRAIN)]
        others = [item for item in self.dataset.objects if item.photo.split != TRAIN]
        self.trained, self.given, self.objects = len(own), len(own) + len(others), [*own, *others]
        self._views = bundle.manifest.data[FOLDS]["views"]
        self._numbers = {(o.photo.sha256, o.box): n for n, o in enumerate(self.objects)}
        numbers = {name: n for n, name in enumerate([*self.dataset.classes, ""])}
        labels = np.array([numbers[item.label] for item in own])
        self.folds = folds_of(labels, group_numbers(own), self.recipe.seed)
        self._folders: dict[str, list[int]] = {}
        self._tables: dict[bytes, Table] = {}

    def table(self, finder: Finder) -> Table:
        """Return every object's features. Only the close-ups that a change has moved are read."""
        key = b"".join(values.tobytes() for values in finder.weights.values())
        table = self._tables.pop(key, None) or self.reader.table(
            finder, self.objects[: self.trained], self._views, self.recipe.views.flip
        )
        if rest := self.objects[len(table.summaries) :]:
            table += self.reader.table(finder, rest, stage="Reading the other photos")
        self._tables = dict([*self._tables.items(), (key, table)][-TABLES:])
        return table

    def shot(self, number: int) -> Shot:
        photo, box = self.objects[number].photo, self.objects[number].box
        path = self.dataset.name_of(photo) if number < self.given else str(photo.path)
        return Shot(path=path, sha256=photo.sha256, box=box)

    def number_of(self, shot: Shot) -> int:
        if (key := (shot.sha256, Box(*shot.box))) not in self._numbers:
            raise DataError(f"the photo {quoted(shot.path, 300)} is not there, or has changed")
        return self._numbers[key]

    def take_in(self, folder: str) -> list[int]:
        """Add the folder's photos that the data lacks, unlabelled, and return their numbers."""
        if folder not in self._folders:
            if not Path(folder).is_dir():
                raise DataError(f"{folder} is not a folder")
            found = {(o.photo.sha256, o.box): o for o in _unlabelled(Path(folder))}
            known = {item.photo.sha256 for item in self.objects[: self.given]}
            if not (found := {key: o for key, o in found.items() if key[0] not in known}):
                raise DataError(f"{folder} has no photo that is not in the data already")
            for key in [key for key in found if key not in self._numbers]:
                self._numbers[key] = len(self.objects)
                self.objects.append(found[key])
            self._folders[folder] = [self._numbers[key] for key in found]
        return self._folders[folder]


def _as_trained_on(bundle: Bundle, dataset: Dataset) -> Dataset:
    classes, seen = bundle.manifest.classes, TrainingPhotos.by(bundle)
    dataset = sampling.respelt(dataset, classes)
    objects = tuple(item for item in dataset.objects if item.label in classes)
    if others := sorted({item.label for item in dataset.objects} - set(classes)):
        say(f"The model lacks {', '.join(others)}, so those photos are left out.")
    dataset = replace(dataset, objects=objects, order=tuple(classes))
    advice = "the studio fits the model again, so give it all the data that it was trained on"
    if lacking := [name for name in classes if not dataset.objects_in(TRAIN, name)]:
        raise DataError(f"{dataset.root} has no training photo of {quoted(lacking[0])}: {advice}")
    if seen:
        found, total = sum(photo in seen for photo in dataset.photos), len(seen.splits)
        fewer = f"{dataset.root} has {found} of the model's {total} training photos"
        if 2 * found < total:
            raise DataError(f"{fewer}: {advice}")
    return dataset


def _unlabelled(folder: Path) -> list[Object]:
    found = []
    for path in Tree(folder).photos:
        try:
            photo = Photo(path)
            photo.crop(whole := Box(0, 0, *photo.size), (32, 32))
        except CaveError as error:
            say(f"{path} is left out: {error}")
        else:
            found.append(Object(PhotoFile(path, photo.size, photo.sha256, TRAIN), "", whole))
    return found
