"""Read objects as the service would, on every core, with the backbone's answers cached on disk."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from skimage import data

from cave.arrays import Bools, Floats, Ints, unit
from cave.bundle.manifest import WEIGHTS
from cave.bundle.network import StoredNetwork
from cave.close_ups.engine import allowed_in, pooled_of
from cave.close_ups.extractor import ShotExtractor
from cave.close_ups.finder import Finder, Found
from cave.close_ups.shots import Shot
from cave.extractor.network import network_input
from cave.graph.sessions import choose_device
from cave.photos.framing import Frame, Framing
from cave.progress import say, track
from cave_training.data.dataset import Object, evenly
from cave_training.features.devices import has_fast_int8
from cave_training.features.reader import FeatureCache
from cave_training.features.views import plain_view
from cave_training.learners.evidence.views import Change, altered, changes_of, with_hole

LEAST_COSINE = 0.97  # to float32's patches; some backbones have outliers that int8 cannot hold
SEARCHED = 300  # objects, for the holes that marks leave
AHEAD = 16  # jobs for each thread that are under way at once, which bounds the memory

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Table:
    """The features of some objects' views, a row for each. An object's plain view comes first."""

    features: Floats  # rows, slots, 3, C; in half precision
    owners: Ints
    changes: Ints
    summaries: Floats  # for each object: what a linear classifier reads
    middles: Floats  # objects, slots, 2: of each window, in the photo

    @property
    def plain(self) -> Ints:
        return np.flatnonzero(self.changes == Change.PLAIN)

    def __add__(self, more: "Table") -> "Table":
        fields = vars(more) | {"owners": more.owners + len(self.summaries)}
        both: list[Any] = [np.concatenate([own, fields[name]]) for name, own in vars(self).items()]
        return Table(*both)


class Reader:
    def __init__(
        self, network: StoredNetwork, framing: Framing, cache: FeatureCache, seed: int
    ) -> None:
        self.framing, self.seed, self._cache = framing, seed, cache
        self._extractor = fastest(network)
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

    def attention(self, shot: Shot) -> Floats:
        return self._extractor.attention(shot)

    def each(
        self, job: Callable[[Item], Result], items: Sequence[Item], stage: str
    ) -> Iterator[Result]:
        """Yield the job's result for each item, in order."""
        step = AHEAD * self._threads
        with ThreadPoolExecutor(self._threads) as pool:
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
        views: int = 1,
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
            return np.array(features, np.float16), pooled_of(found.looks[0]), middles

        features, summaries, middles = zip(
            *self.each(read, range(len(objects)), stage), strict=True
        )
        owners = np.arange(len(objects)).repeat(views)
        rest = np.ravel(changes), np.array(summaries), np.array(middles)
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


def fastest(network: StoredNetwork) -> ShotExtractor:
    """Start the backbone, in int8 if this CPU is faster so and the backbone can bear it."""
    exact = ShotExtractor(network.read, threads=1, batch=0)
    if choose_device("auto") == "cuda" or not has_fast_int8():
        return exact
    quick = ShotExtractor(network.read, threads=1, precision="int8")
    with Image.open(Path(data.__file__).with_name("chelsea.png")) as photo:
        image = network_input(photo.resize((exact.canvas[1], exact.canvas[0])))
    cosine = (unit(quick(image), axis=0) * unit(exact(image), axis=0)).sum(axis=0).mean()
    if cosine >= LEAST_COSINE:
        return quick
    say(f"This backbone is read in fp32, since int8 has a cosine of {cosine:.2f}.")
    return exact
