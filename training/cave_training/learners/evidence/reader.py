"""Read objects as the service would, on every core, with the backbone's answers cached on disk."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, TypeVar

import numpy as np
import torch

from cave.arrays import Bools, Floats, Ints
from cave.bundle.manifest import WEIGHTS
from cave.bundle.network import StoredNetwork
from cave.close_ups.engine import allowed_in, pooled_of
from cave.close_ups.extractor import ShotExtractor
from cave.close_ups.finder import Finder, Found
from cave.close_ups.shots import Shot
from cave.graph.threads import one_blas_thread
from cave.photos.framing import Frame, Framing
from cave.progress import track
from cave_training.data.dataset import Object, evenly
from cave_training.features.reader import FeatureCache
from cave_training.features.views import plain_view
from cave_training.learners.evidence.views import Change, altered, changes_of, with_hole

SEARCHED = 300  # objects, for the holes that marks leave
AHEAD = 16  # jobs for each thread that are under way at once, which bounds the memory

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Table:
    """The features of some objects' views, in half precision. An object's plain view is first."""

    features: Floats  # rows, slots, 3, C
    owners: Ints
    changes: Ints
    summaries: Floats  # for each object: what a linear classifier reads
    middles: Floats  # objects, slots, 2: of each window, as a share of the object's box

    @property
    def plain(self) -> Ints:
        return np.flatnonzero(self.changes == Change.PLAIN)

    def only(self, objects: Ints) -> "Table":
        """Return the table of some objects, in the given order."""
        starts, counts = self.plain[objects], np.bincount(self.owners)[objects]
        owners = np.arange(len(objects)).repeat(counts)
        rows = (starts - counts.cumsum() + counts)[owners] + np.arange(len(owners))
        by_object = self.summaries[objects], self.middles[objects]
        return Table(self.features[rows], owners, self.changes[rows], *by_object)

    def widened(self, slots: int) -> "Table":
        """Add slots in which nothing was found, up to that many."""
        more = (0, 0), (0, slots - self.features.shape[1]), (0, 0)
        features, middles = np.pad(self.features, (*more, (0, 0))), np.pad(self.middles, more)
        return replace(self, features=features, middles=middles)

    def __add__(self, more: "Table") -> "Table":
        fields = vars(more) | {"owners": more.owners + len(self.summaries)}
        both: list[Any] = [np.concatenate([own, fields[name]]) for name, own in vars(self).items()]
        return Table(*both)


class Reader:
    def __init__(
        self, network: StoredNetwork, framing: Framing, cache: FeatureCache, seed: int
    ) -> None:
        self.framing, self.seed, self._cache = framing, seed, cache
        # This is the precision that serves by default, so the calibration holds for it.
        self._extractor = ShotExtractor(network.read, threads=1, batch=0, precision="fp32")
        self.sizes, self._lock = self._extractor.ends.sizes, threading.Lock()
        weights = network.hub.sha256 if network.hub else sha256(network.files[WEIGHTS]).digest()
        self._source = repr((network.architecture, self._extractor.precision, weights))
        self._threads = max(torch.get_num_threads(), 2 * self._extractor.batch - 1)

    def __call__(self, shots: Sequence[Shot]) -> list[Floats]:
        """Return the shots' summaries, as the extractor does."""
        paths = [self._cache.path(self._source, _flat(shot)) for shot in shots]
        with self._lock:
            stored = list(map(self._cache.get, paths))
        if new := [number for number, taps in enumerate(stored) if not taps]:
            found = self._extractor.read([shots[number] for number in new])
            with self._lock:
                for number, summary in zip(new, found, strict=True):
                    stored[number] = self._cache.put(paths[number], (torch.from_numpy(summary),))
        return [taps[0].float().numpy() for taps in stored if taps]

    def attended(self, shot: Shot) -> list[Floats]:
        """Return a look's summary and its attention, as the extractor does."""
        path = self._cache.path(f"{self._source} attended", _flat(shot))
        with self._lock:
            stored = self._cache.get(path)
        if not stored:
            found = tuple(map(torch.from_numpy, self._extractor.attended(shot)))
            with self._lock:
                stored = self._cache.put(path, found)
        return [tap.float().numpy() for tap in stored]

    def each(
        self, job: Callable[[Item], Result], items: Sequence[Item], stage: str
    ) -> Iterator[Result]:
        """Yield the job's result for each item, in order."""
        step = AHEAD * self._threads
        with one_blas_thread, ThreadPoolExecutor(self._threads) as pool:
            runs = (pool.map(job, items[n : n + step]) for n in range(0, len(items), step))
            yield from track((result for run in runs for result in run), stage, len(items))

    def random(self, item: Object, *more: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, _key(item), *more])

    def find(self, finder: Finder, item: Object) -> tuple[Frame, Floats, Found]:
        frame, image = plain_view(item, self.framing)
        return frame, image, finder.find(self, image, allowed_in(frame), self.sizes)

    def table(
        self,
        finder: Finder,
        objects: Sequence[Object],
        views: float = 1,
        flip: bool = True,
        stage: str = "Reading the close-ups",
    ) -> Table:
        changes = [changes_of(_key(item), views, flip) for item in objects]

        holes = self._markings(finder, objects) if views > 1 else []

        def read(number: int) -> tuple[Floats, Floats, Floats]:
            frame, image, found = self.find(finder, item := objects[number])
            features = []
            for view, change in enumerate(changes[number]):
                random = self.random(item, view)
                own = with_hole(found, holes, random) if view and holes else found
                shots = altered(finder, image, own, self.sizes, change, random)
                shown = np.array([shot.kept.any() for shot in shots])
                features.append(np.array(self(shots)) * shown[:, None, None])
            middles = frame.to_photo(found.windows.reshape(-1, 2, 2).mean(axis=1))
            middles = (middles - item.box[:2]) / item.box.size
            return np.array(features), pooled_of(found.looks[0]), middles

        found = (
            [own.astype(np.float16) for own in each]
            for each in self.each(read, range(len(objects)), stage)
        )
        features, summaries, middles = zip(*found, strict=True)
        owners = np.arange(len(objects)).repeat(list(map(len, changes)))
        rest = np.concatenate(changes), np.array(summaries), np.array(middles)
        return Table(np.concatenate(features), owners, *rest)

    def _markings(self, finder: Finder, objects: Sequence[Object]) -> list[Bools]:
        def marking(item: Object) -> Bools:
            return np.asarray(self.find(finder, item)[2].marking) > 0

        if finder.marking is None:
            return []
        found = self.each(marking, evenly(list(objects), SEARCHED), "Finding the marks")
        return [mask for mask in found if mask.any()]


def _flat(shot: Shot) -> torch.Tensor:
    given = [values.ravel() for values in shot if values is not None]
    return torch.from_numpy(np.concatenate(given, dtype=np.float32))


def _key(item: Object) -> int:
    return int(item.photo.sha256[:8], 16)
