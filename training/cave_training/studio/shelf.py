"""The studio's photos, read once and kept as segments."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from cave.arrays import Floats
from cave.bundle.manifest import WEIGHTS
from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.errors import CaveError, OptionError, quoted
from cave.head.gated import GatedHead
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.progress import say, track
from cave_training.data import sampling
from cave_training.data.dataset import TRAIN, Dataset, Object, PhotoFile
from cave_training.data.formats.tree import Tree
from cave_training.data.groups import group_numbers
from cave_training.data.training_photos import TrainingPhotos
from cave_training.edits.log import Shot
from cave_training.errors import DataError
from cave_training.evaluation.figures import FOLDS
from cave_training.features.backbones.base import PatchNetwork
from cave_training.features.backbones.registry import rebuilt_network
from cave_training.features.reader import FeatureCache, FeatureReader
from cave_training.folders import work_folder
from cave_training.learners.evidence.features import Decoder, TokenReader
from cave_training.learners.evidence.folds import folds_of
from cave_training.learners.evidence.learner import Evidence
from cave_training.learners.evidence.sample import places_of
from cave_training.learners.evidence.views import Viewer
from cave_training.learners.stored import learner_of
from cave_training.studio.segments import Segments

MOST_VALUES = 600e6  # The segments in memory hold about this many feature values at most.
MOST_SEGMENTS, LEAST_SEGMENTS = 96, 16  # in one view
MOST_ALTERED = 4000  # With more objects than this, each has only its plain view, as in training.


class Shelf:
    """The studio's `objects` and their views: training ones, then other splits', then new ones."""

    def __init__(self, bundle: Bundle, dataset: Dataset, work: Path | None) -> None:
        head, learner = bundle.head, learner_of(bundle.manifest)
        if not (isinstance(learner, Evidence) and isinstance(head, GatedHead)):
            raise OptionError(
                f"the studio needs a model of the evidence learner (--poses none), and this one's "
                f"is {learner.recipe.fit}: use cave-train audit and edit"
            )
        self.dataset, recipe = _as_trained_on(bundle, dataset), learner.recipe
        self._weights, self.seed = head.weights, recipe.seed
        stored = StoredNetwork.of(bundle)
        network = rebuilt_network(stored)
        assert isinstance(network, PatchNetwork)
        self.decoder = Decoder.of(network.decoder_layers())
        features = FeatureReader(network, FeatureCache(work, recipe.cache_gb), served=True)
        framing, patch = bundle.manifest.framing, network.backbone.patch
        viewer = Viewer(framing, patch, self.seed, recipe.views.flip, self.dataset.crowded)
        self._reader = TokenReader(features, viewer)
        self._cache = FeatureCache(work_folder(work) / "studio")
        gate = b"".join(head.weights[name].tobytes() for name in ("gate", "pull", "parts"))
        self._source = hashlib.sha256(stored.files[WEIGHTS] + gate).hexdigest()

        own = self.dataset.objects_in(TRAIN)
        own += [Object(photo, "", photo.whole) for photo in self.dataset.backgrounds_in(TRAIN)]
        others = [item for item in self.dataset.objects if item.photo.split != TRAIN]
        self.trained, self.given = len(own), len(own) + len(others)
        self._each = bundle.manifest.data[FOLDS]["views"] if len(own) <= MOST_ALTERED else 1
        values = self._each * self.given * head.vectors.shape[1]
        self._count = int(np.clip(MOST_VALUES // values, LEAST_SEGMENTS, MOST_SEGMENTS))
        self.objects = [*own, *others]
        wanted = [(n, view) for n in range(self.trained) for view in range(self._each)]
        wanted += [(n, 0) for n in range(self.trained, self.given)]
        self.views, self.summaries = self._read(wanted)
        self.owners = np.array([n for n, _ in wanted])
        self._numbers = {(o.photo.sha256, o.box): n for n, o in enumerate(self.objects)}
        labels = np.unique([item.label for item in own], return_inverse=True)[1]
        self.folds = folds_of(labels, group_numbers(own), self.seed)
        self._folders: dict[str, list[int]] = {}

    @property
    def plain(self) -> np.ndarray:
        """The row of each object's first view, which is the unaltered one."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def recall(self, image: Floats) -> Floats:
        return self.decoder.recall(self._reader.features, image)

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
            self._add([item for key, item in found.items() if key not in self._numbers])
            self._folders[folder] = [self._numbers[key] for key in found]
        return self._folders[folder]

    def _add(self, objects: list[Object]) -> None:
        numbers = range(len(self.objects), len(self.objects) + len(objects))
        if not numbers:
            return
        self.objects += objects
        try:
            views, summaries = self._read([(n, 0) for n in numbers])
        except CaveError:
            del self.objects[numbers.start :]
            raise
        self.views = Segments(*map(torch.cat, zip(self.views, views, strict=True)))
        self.summaries = np.vstack([self.summaries, summaries])
        self.owners = np.append(self.owners, numbers)
        self._numbers |= {(o.photo.sha256, o.box): n for n, o in zip(numbers, objects, strict=True)}

    def _read(self, wanted: Sequence[tuple[int, int]]) -> tuple[Segments, Floats]:
        """Return the segments of each (object, view) pair, and the summaries of the plain views."""
        shape, summaries = (len(wanted), self._count), []
        cells = torch.empty(*shape, self.decoder.channels.context.stop, dtype=torch.float16)
        views = Segments(cells, torch.empty(shape), torch.empty(shape), torch.empty(*shape, 2))
        for row, (number, view) in enumerate(track(wanted, "Reading the photos")):
            *found, summary = self._view(self.objects[number], view)
            for held, values in zip(views, found, strict=True):
                held[row] = values
            summaries += [] if view else [summary.float().numpy()]
        views.masses.exp_(), views.peaks.exp_()
        return views, np.array(summaries)

    def _view(self, item: Object, view: int) -> tuple[torch.Tensor, ...]:
        """Return a view as cached, with logs of its shares, as half precision loses small ones."""
        key = f"{self._source} {self._count} {item.photo.sha256} {view}"
        path = self._cache.path(key, torch.tensor(item.box))
        if not (found := self._cache.get(path)):
            tokens = next(self._reader.read([(item, view)]))
            counted = tokens.view.counted
            cells, places = self.decoder.cells(tokens)[counted], places_of(tokens)[counted]
            means, masses, peaks, spots = Segments.of(self._weights, cells, places, self._count)
            found = self._cache.put(path, (means, masses.log(), peaks.log(), spots, tokens.summary))
        return found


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
