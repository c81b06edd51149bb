"""The objects that the gate learns from, with their cells in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from cave.arrays import Bools, Floats, Ints
from cave.extractor.transformer import RAISED
from cave.photos.grid import Grid
from cave.progress import track
from cave_training.data.dataset import Object
from cave_training.data.groups import group_numbers
from cave_training.learners.evidence.features import Decoder, Tokens
from cave_training.learners.evidence.folds import folds_of

MOST, LEAST_EACH = 800, 8  # objects in all; and the fewest with which a class can teach the gate
MOST_VALUES = 600e6  # in its cells, so that a larger canvas or backbone takes fewer objects


@dataclass(frozen=True)
class Sample:
    """The sampled views, with a row for each in every array. An object's plain view comes first."""

    owners: Ints  # the number of its object
    plain: Bools
    cells: Floats  # n, patches, C; in half precision
    counted: Bools
    covered: Floats
    outside: Floats  # NaN where no label tells
    summaries: Floats  # of its object's plain view
    labels: Ints
    groups: Ints
    folds: Ints

    def cells_of(self, view: int) -> Floats:
        return torch.from_numpy(self.cells[view]).float().numpy()  # NumPy converts far more slowly


def choose(objects: Sequence[Object], labels: Ints, values: int, seed: int) -> Ints:
    """Pick objects of `values` numbers each, evenly by class, first those that steer the gate."""
    size, random = int(min(MOST, MOST_VALUES // values)), np.random.default_rng(seed)
    bare = np.array([not (item.outlined or item.keypoints) for item in objects])
    order = np.lexsort((random.random(len(bare)), bare))
    classes = random.permutation(labels.max() + 1)[: max(2, size // LEAST_EACH)]
    own = [order[labels[order] == label] for label in classes]
    ranks = np.concatenate([np.arange(len(rows)) for rows in own])
    return np.sort(np.concatenate(own)[np.argsort(ranks, kind="stable")[:size]])


def read(
    tokens: Iterator[Tokens],
    decoder: Decoder,
    objects: Sequence[Object],
    labels: Ints,
    owners: Ints,
    patches: int,
    seed: int,
) -> Sample:
    """Build the sample from the `tokens` of `owners`, which index the `objects` and `labels`."""
    shape, plain = (len(owners), patches), np.diff(owners, prepend=-1) > 0
    cells = np.empty((*shape, decoder.channels.context.stop), np.float16)
    counted, (covered, outside) = np.empty(shape, bool), np.empty((2, *shape), np.float32)
    summaries = []
    for n, each in enumerate(track(tokens, "Reading the photos", len(owners))):
        torch.from_numpy(cells[n]).copy_(torch.from_numpy(decoder.cells(each)))
        counted[n], covered[n] = each.view.counted, each.view.covered
        outside[n] = np.nan if each.view.outside is None else each.view.outside
        summaries += [each.summary.numpy()] if plain[n] else []
    groups = group_numbers([objects[n] for n in owners[plain]])
    own = np.array(summaries), labels[owners[plain]], groups
    by_view = (values[plain.cumsum() - 1] for values in (*own, folds_of(*own[1:], seed)))
    return Sample(owners, plain, cells, counted, covered, outside, *by_view)


def places_of(tokens: Tokens) -> Floats:
    """Return where the cells that `Decoder.cells` takes lie in the photo, as (patches, 2)."""
    grid = tokens.view.grid
    return Grid(grid.frame, grid.stride // RAISED).centres[::RAISED, ::RAISED].reshape(-1, 2)
