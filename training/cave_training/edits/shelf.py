"""The photos that are at hand. They are found by their hashes, wherever they have been moved."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cave.arrays import Floats
from cave.errors import CaveError, quoted
from cave.photos.box import Box
from cave.photos.decoding import Limits, Photo
from cave.photos.tiling import TiledFraming
from cave.progress import track
from cave_training.data.dataset import TRAIN, Dataset, Object, PhotoFile, key_of
from cave_training.data.formats.tree import Tree
from cave_training.edits.copies import Copies
from cave_training.edits.log import Place, Shot
from cave_training.errors import DataError
from cave_training.learners.entries import Entry


class Intake(NamedTuple):
    """What was found in a folder of new photos."""

    keys: list[str]
    unreadable: list[str]  # each file, with the cause


class Shelf:
    def __init__(self, copies: Copies) -> None:
        self.copies, self._shots = copies, dict[str, Shot]()
        self._objects, self._folders = dict[str, list[Object]](), dict[str, Intake]()

    def add(self, dataset: Dataset) -> None:
        outliers = (Object(photo, "", photo.whole) for photo in dataset.backgrounds)
        for item in (*dataset.objects, *outliers):
            self._put(item, dataset.name_of(item.photo))

    def take_in(self, folder: str) -> Intake:
        """Add a folder's photos, whatever it is divided into."""
        if folder not in self._folders:
            if not Path(folder).is_dir():
                raise DataError(f"{folder} is not a folder")
            keys, unreadable = [], []
            for path in track(Tree(Path(folder)).photos, "Opening the new photos"):
                name = path.relative_to(folder).as_posix()
                try:
                    photo = Photo(path)
                    if isinstance(framing := self.copies.framing, TiledFraming):
                        Limits().check_tiles(framing.count(photo.size))
                    photo.crop(whole := Box(0, 0, *photo.size), (32, 32))
                except CaveError as error:
                    unreadable.append(f"{name}: {error}")
                    continue
                file = PhotoFile(path, photo.size, photo.sha256, TRAIN)
                keys.append(self._put(Object(file, "", whole), name))
            if not keys:
                raise DataError(
                    "; ".join([f"{folder} has no photo that can be read", *unreadable[:3]])
                )
            self._folders[folder] = Intake(list(dict.fromkeys(keys)), unreadable)
        return self._folders[folder]

    def know(self, shot: Shot) -> str:
        """Remember a photo that an edit or the model names, and return its key."""
        key = key_of(shot.sha256, shot.box)
        if key not in self._shots or not self._shots[key].path:
            self._shots[key] = shot
        # The first release kept no copies, and gave a new photo's whole path.
        if Path(shot.path).is_absolute() and key not in self._objects:
            with contextlib.suppress(CaveError):
                if (photo := Photo(shot.path)).sha256 == shot.sha256:
                    file = PhotoFile(Path(shot.path), photo.size, photo.sha256, TRAIN)
                    self._put(Object(file, "", Box(*shot.box)), shot.name)
        return key

    def know_entry(self, entry: Entry) -> None:
        self.know(Shot(path="", sha256=entry.sha256, box=entry.box))

    def shot(self, key: str) -> Shot:
        if key not in self._shots:
            raise DataError("there is no such photo")
        return self._shots[key]

    def find(self, key: str) -> Object | None:
        """Return the object in its own photo, or else in the copy that was kept."""
        if item := next((o for o in self._objects.get(key, ()) if o.photo.path.is_file()), None):
            return item
        if not (path := self.copies.find(shot := self.shot(key))):
            return None
        file = PhotoFile(path, Photo(path).size, shot.sha256, TRAIN)
        return Object(file, "", file.whole)

    def need(self, key: str) -> Object:
        if not (item := self.find(key)):
            raise DataError(f"{quoted(self.shot(key).name, 300)} is not there, or has changed")
        return item

    def keep(self, key: str) -> None:
        """Make sure that there is a copy of the photo."""
        if not self.copies.find(shot := self.shot(key)):
            if (photo := Photo(self.need(key).photo.path)).sha256 != shot.sha256:
                raise DataError(f"{quoted(shot.name, 300)} has changed since it was read")
            self.copies.keep(shot, photo)

    def located(self, place: Place) -> tuple[Object, Floats]:
        """Return a place's object, and the place in that object's photo, which may be a copy."""
        item, box = self.need(self.know(place.photo)), Box(*place.photo.box)
        share = (np.array([place.x, place.y]) - box[:2]) / box.size
        return item, item.box[:2] + share * item.box.size

    def place(self, key: str, share: Floats) -> Place:
        """Return the place that lies at this `share` of an object's width and height."""
        box = Box(*(shot := self.shot(key)).box)
        x, y = (box[:2] + share.astype(float).clip(0, 1) * box.size).round().astype(int).tolist()
        return Place(photo=shot, x=x, y=y)

    def _put(self, item: Object, name: str) -> str:
        key = key_of(item.photo.sha256, item.box)
        if key not in self._objects:
            self._shots[key] = Shot(path=name, sha256=item.photo.sha256, box=item.box)
        self._objects.setdefault(key, []).append(item)
        return key
