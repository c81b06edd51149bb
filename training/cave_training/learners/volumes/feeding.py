"""Feed the model: an epoch's batches of views, with a frozen backbone's activations."""

import math
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from cave.arrays import Floats, Ints
from cave.progress import track
from cave_training.errors import RecipeError
from cave_training.features import ranks
from cave_training.features.backbones.base import Taps
from cave_training.features.reader import CHECKSUM, FeatureCache, FeatureReader, encode
from cave_training.learners.volumes.model import VolumeModel
from cave_training.learners.volumes.views import View, ViewSampler

ECHO_BATCHES = 12  # held at once
MOST_POOLED = 12_000
SAMPLED = 120  # views for each class, in which its parts are found

Batch = tuple[View, Taps | None]


class Feed:
    """A source of training batches in which every view is new."""

    def __init__(self, views: ViewSampler, model: VolumeModel) -> None:
        self.views, self.model, self.recipe = views, model, model.recipe
        self.steps = math.ceil(len(views) / self.recipe.batch_size)  # in an epoch
        self.count = self.steps * self.recipe.batch_size  # of the views that `first` may draw on
        trained = self.recipe.train_backbone
        self.frozen = None if trained else FeatureReader(model.network, None, fast=True)

    def epoch(self, epoch: int) -> Iterator[Batch]:
        """Yield each batch `echoes` times. A frozen backbone, most of a step, runs only once."""
        size, echoes = self.recipe.batch_size, self.recipe.echoes
        starts = range(epoch * self.steps * size, (epoch + 1) * self.steps * size, size)
        own = [list(range(start + ranks.rank(), start + size, ranks.count())) for start in starts]
        batches = iter(self._batches(own))
        while held := list(islice(batches, ECHO_BATCHES if echoes > 1 else 1)):
            yield from held * echoes
            del held

    def sample(self, with_taps: bool) -> Iterator[tuple[View, Tensor]]:
        """Yield the first views, with the backbone's first activations if they are wanted."""
        count = min(SAMPLED * len(self.views.dataset.classes), self.steps * self.recipe.batch_size)
        for numbers in np.array_split(np.arange(count), math.ceil(count / self.recipe.batch_size)):
            batch = default_collate(self.views.__getitems__(numbers.tolist()))
            yield self._moved(batch), self.taps(batch.image)[0] if with_taps else torch.empty(0)

    def taps(self, images: Tensor) -> Taps:
        return self.frozen(images) if self.frozen else self.model.taps(images.to(self.model.device))

    def pooled(self) -> tuple[Floats, Ints]:
        """Return a frozen backbone's summaries, and the labels, of the first views of objects."""
        found, labels = [], []
        for batch, taps in self.first("Fitting the linear classifier"):
            shown = batch.votes.any(dim=(1, 2))
            found.append(taps[-1].mean(dim=(2, 3), dtype=torch.float32)[shown])
            labels.append(batch.label[shown])
        return torch.cat(found).cpu().numpy(), torch.cat(labels).cpu().numpy()

    def first(self, task: str) -> Iterator[tuple[View, Taps]]:
        """Yield an epoch's views, or all that are cached, up to `MOST_POOLED`, with their taps."""
        count = min(self.count, MOST_POOLED)
        parts = np.array_split(np.arange(count), math.ceil(count / self.recipe.batch_size))
        for batch, taps in track(self._batches([p.tolist() for p in parts]), task, len(parts)):
            yield batch, taps or self.taps(batch.image)

    def _batches(self, numbers: list[list[int]]) -> Iterable[Batch]:
        loader: DataLoader[View] = DataLoader(
            self.views,  # type: ignore[arg-type]
            batch_sampler=numbers,
            num_workers=workers(self.model.device),
        )
        for batch in map(self._moved, loader):
            yield batch, None if self.recipe.train_backbone else self.taps(batch.image)

    def _moved(self, batch: View) -> View:
        return View(*(part.to(self.model.device) for part in batch))


class CachedFeed(Feed):
    """A fixed set of views, gone through again and again, each time in another order."""

    def __init__(
        self, views: ViewSampler, model: VolumeModel, work: Path | None, spare: int
    ) -> None:
        """Size the set of views, leaving room in the cache for `spare` canvases for `taps`."""
        super().__init__(views, model)
        recipe, self.cache = self.recipe, FeatureCache(work, self.recipe.cache_gb)
        assert self.frozen
        self._reader, self.frozen.cache = self.frozen, self.cache
        blank = self.frozen.run(torch.zeros(1, 3, recipe.framing.height, recipe.framing.width))
        each = len(encode(tuple(tap[0] for tap in blank))[1]) + CHECKSUM
        wanted = min(recipe.cached_views, recipe.epochs) * self.count
        self.count = min(wanted, int(recipe.cache_gb * 1e9 // each) - spare)
        if self.count < recipe.batch_size:
            least = (spare + recipe.batch_size) * each / 1e9
            raise RecipeError(f"cache_gb must be more than {least:.3g}, to hold one batch")
        self.gigabytes = (self.count + spare) * each / 1e9
        self._known: dict[int, tuple[View, Path]] = {}  # a view's labels, and its file

    def _batches(self, numbers: list[list[int]]) -> Iterable[Batch]:
        width = len(self.views.dataset.classes) + 1
        for turns in numbers:
            batch = [self._view_at(turn) for turn in turns]
            taps = self._reader.stacked(self._fetch(batch))
            views = [self._known[number][0] for number in batch]
            views = [v._replace(allowed=np.unpackbits(v.allowed, -1, width) > 0) for v in views]
            yield self._moved(default_collate(views)), taps

    def _view_at(self, turn: int) -> int:
        lap, place = divmod(turn, self.count)
        return int(_order(self.recipe.seed, lap, self.count)[place])

    def _fetch(self, numbers: list[int]) -> list[Taps]:
        """Return the views' taps. Each is drawn once a run, for labels, or if its file is lost."""
        stored = {n: self.cache.get(self._known[n][1]) for n in numbers if n in self._known}
        found = {number: taps for number, taps in stored.items() if taps}
        wanted = [number for number in dict.fromkeys(numbers) if number not in found]
        views = self.views.__getitems__(wanted)
        cached = self._reader.entries(torch.from_numpy(view.image) for view in views)
        for number, view, (path, taps) in zip(wanted, views, cached, strict=True):
            labels = view._replace(image=np.empty(0), allowed=np.packbits(view.allowed, -1))
            self._known[number], found[number] = (labels, path), taps
        return [found[number] for number in numbers]


def workers(device: torch.device) -> int:
    """Return how many processes draw views. On a CPU they would only take the backbone's cores."""
    return min(8, max(1, (os.cpu_count() or 1) // ranks.count())) if device.type == "cuda" else 0


@lru_cache(maxsize=2)
def _order(seed: int, lap: int, count: int) -> Ints:
    return np.random.default_rng([seed, lap, count]).permutation(count)
