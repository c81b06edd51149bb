"""The steps of a fit, in their order.

The gate learns from a sample that is held in memory, and the readout from every photo. So time
grows as the photos do, and memory hardly at all.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from cave.arrays import Bools, Floats, Ints, Weights, unit
from cave.head.pooled import shares_of
from cave.progress import say, track
from cave_training.data.dataset import TRAIN, Dataset, Object, evenly
from cave_training.data.groups import group_numbers
from cave_training.learners.base import Validation
from cave_training.learners.centroids import centroids_of
from cave_training.learners.evidence import sample as sampling
from cave_training.learners.evidence.features import Decoder, TokenReader, Tokens
from cave_training.learners.evidence.folds import FOLDS, all_but, folds_of
from cave_training.learners.evidence.gate import aims, fit_gates
from cave_training.learners.evidence.parts import (
    Drawn,
    Parts,
    evened,
    find_parts,
    shared_share,
    with_own,
)
from cave_training.learners.evidence.readout import Moments
from cave_training.learners.evidence.sample import Sample
from cave_training.learners.evidence.selection import (
    LEAST_FOR_CONTEXT,
    Settings,
    Trial,
    best_settings,
)
from cave_training.learners.evidence.validation import validate
from cave_training.learners.linear import fit_linear

ENOUGH_VIEWS = 1200  # An object gets four views if the total stays within this, and else two.
SURVEYED, MOST_LABELLED = 160, 200  # objects, for the decoder and for named parts
DRAWN = 24  # cells of each object, for its parts
KNOWN, KNOWN_FROM = 128, 5000  # centroids that recognise a photo, and the cells to find them in
# Favouring cells that are typical of a part moves its map's peak from its edge to its middle.
FOCUS, EASED = 14, 0.6  # that pull, and what is left of the gate beside it
# The focus may cost this much quality if all parts are shared; the second is for labelled parts.
MOST_FOR_FOCUS = 0.02, 0.05


class Found(NamedTuple):
    weights: Weights
    parts: Parts
    drawn: list[Drawn]
    baseline: Weights | None
    validation: Validation


class Fitting:
    """One fit of the evidence head. Photos of no class are learnt as one more, last class.

    Each fold has a gate that has not seen it. After those comes their mean, which is served.
    """

    def __init__(self, reader: TokenReader, dataset: Dataset, views: int, seed: int) -> None:
        self.reader, self.classes, self.seed = reader, dataset.classes, seed
        self.random = np.random.default_rng(seed)
        outliers = [Object(photo, "", photo.whole) for photo in dataset.backgrounds_in(TRAIN)]
        self.objects = [*dataset.objects_in(TRAIN), *outliers]
        numbers = {name: n for n, name in enumerate([*self.classes, ""])}
        self.labels = np.array([numbers[item.label] for item in self.objects])
        self.known = self.labels < len(self.classes)
        self.views = views or (4 if 4 * len(self.objects) <= ENOUGH_VIEWS else 2)
        surveyed = [(item, 0) for item in evenly(self.objects, SURVEYED)]
        tokens = track(reader.read(surveyed), "Surveying", len(surveyed))
        framing, patch = reader.viewer.framing, reader.viewer.patch
        self.decoder = Decoder.computed(tokens, patch, seed)
        self.grid = framing.height // patch, framing.width // patch
        self.cells: dict[int, Floats] = {}  # some of each object's, drawn by the gate

    def run(self) -> Found:
        sample = self._sample()
        aim, gates, trial = self._gates(sample)
        drawn = self._drawn()
        parts = find_parts(drawn, self._labelled(), self.seed)
        focused: Weights = {name: EASED * gates[name] for name in ("gate", "pull")}
        focused = gates | focused | {"parts": FOCUS * evened(parts, drawn)}
        other = self._trial(sample, _pooled_views(focused, sample)[1])
        settings = best_settings(trial)
        cost = trial.quality(settings) - other.quality(settings)
        if focus := cost <= MOST_FOR_FOCUS[parts.common > 0] * shared_share(parts, drawn):
            gates, trial = focused, other
        chosen = {"gate": aim, "focus": focus, "views": self.views, **settings._asdict()}
        say("Cross-validation chose " + ", ".join(f"{k} {v}" for k, v in chosen.items()) + ".")

        owners, pooled, summaries = self._with_the_rest(sample, gates, trial.pooled)
        for label in np.setdiff1d(self.labels[self.known], sample.labels):
            own = np.concatenate([each.cells for each in self._drawn(label)])
            parts = with_own(parts, own, self.seed)
        # The gates saw only the sample, so the others may go to any fold that their groups allow.
        groups = group_numbers(self.objects)
        taken = dict(zip(groups[sample.owners], sample.folds, strict=True))
        free = zip(groups, folds_of(self.labels, groups, self.seed), strict=True)
        folds = np.array([taken.get(group, fold) for group, fold in free])
        *by_fold, served = (
            self._weights(gates, n, pooled[:, n], owners, all_but(folds, n), settings)
            for n in range(FOLDS + 1)
        )
        every = self.labels, groups, folds, summaries
        found = validate(self.classes, by_fold, sample, self.grid, every)
        baseline = fit_linear(summaries[self.known], self.labels[self.known], len(self.classes))
        found = replace(found, settings=found.settings | chosen)
        return Found(served, parts, self._drawn(), baseline, found)

    def _sample(self) -> Sample:
        patches = self.grid[0] * self.grid[1]
        values = self.views * patches * self.decoder.channels.context.stop
        numbers = sampling.choose(self.objects, self.labels, values, self.seed)
        tokens = self.reader.read(
            [(self.objects[n], v) for n in numbers for v in range(self.views)]
        )
        rest = self.objects, self.labels, numbers.repeat(self.views), patches, self.seed
        return sampling.read(tokens, self.decoder, *rest)

    def _gates(self, sample: Sample) -> tuple[str, Weights, Trial]:
        """Return the better aim, its gates and its trial. Also draw the sample's cells."""
        wanted = aims(len(np.unique(sample.groups)))
        trials = [(aim, all_but(sample.folds, n)) for aim in wanted for n in range(FOLDS)]
        gates = fit_gates(sample, self.decoder.channels, self.grid, trials, self.seed)
        for name in "gate", "pull":
            own = gates[name].reshape(len(wanted), FOLDS, *gates[name].shape[1:])
            gates[name] = np.concatenate([own, own.mean(axis=1, keepdims=True)], axis=1)
        gates["parts"] = 0 * gates["usual"][:1]
        shares, pooled = _pooled_views(gates, sample)
        first, second = (self._trial(sample, pooled[:, n]) for n in range(len(wanted)))
        best = int(len(self.classes) < 2 or second.plainly > first.plainly + LEAST_FOR_CONTEXT)
        for view in np.flatnonzero(sample.plain):
            self._draw(sample.owners[view], sample.cells[view], shares[view, best, FOLDS])
        gates |= {name: gates[name][best] for name in ("gate", "pull")}
        return wanted[best].name, gates, (first, second)[best]

    def _trial(self, sample: Sample, pooled: Floats) -> Trial:
        return Trial(pooled, sample.labels, sample.folds, sample.plain, self.decoder.channels)

    def _with_the_rest(
        self, sample: Sample, gates: Weights, pooled: Floats
    ) -> tuple[Ints, Floats, Floats]:
        """Read the other photos. Return each view's object and gated means, and the summaries."""
        summaries = np.zeros((len(self.objects), sample.summaries.shape[1]), np.float32)
        summaries[sample.owners] = sample.summaries
        rest = np.setdiff1d(np.arange(len(self.objects)), sample.owners)
        pooled = np.concatenate([pooled, np.empty((len(rest), *pooled.shape[1:]), np.float32)])
        wanted = sampling.LEAST_EACH * ~np.isin(np.arange(self.labels.max() + 1), sample.labels)
        for row, tokens in enumerate(self._plain(rest, "Reading the other photos")):
            number, cells = rest[row], self.decoder.cells(tokens)
            shares, pooled[row - len(rest)] = _pooled(gates, cells, tokens.view.counted)
            summaries[number] = tokens.summary.numpy()
            if wanted[self.labels[number]]:
                wanted[self.labels[number]] -= 1
                self._draw(number, cells, shares[FOLDS])
        return np.concatenate([sample.owners, rest]), pooled, summaries

    def _weights(
        self,
        gates: Weights,
        number: int,
        pooled: Floats,
        owners: Ints,
        fitted: Bools,
        settings: Settings,
    ) -> Weights:
        """Return a head's weights, from the `fitted` objects and the gate of that `number`."""
        channels, rows = self.decoder.channels, fitted[owners]
        moments = Moments.of(pooled[rows], self.labels[owners[rows]], self.labels.max() + 1)
        own = [cells for n, cells in self.cells.items() if self.known[n] and fitted[n]]
        cells = self.random.permutation(np.concatenate(own or list(self.cells.values())))
        cells = cells[:KNOWN_FROM, : channels.context.start]
        centroids = centroids_of(cells, min(KNOWN, len(cells) // 8), self.seed)
        known = np.pad(centroids, ((0, 0), (0, channels.context.stop - centroids.shape[1])))
        own_gate = {"gate": gates["gate"][number], "pull": gates["pull"][number, None]}
        return moments.solved(settings.penalties(channels)) | gates | own_gate | {"known": known}

    def _plain(self, numbers: Ints, stage: str) -> Iterator[Tokens]:
        return track(self.reader.read([(self.objects[n], 0) for n in numbers]), stage, len(numbers))

    def _draw(self, number: int, cells: Floats, shares: Floats) -> None:
        self.cells[number] = self.random.choice(cells, DRAWN, p=shares).astype(np.float16)

    def _drawn(self, label: int | None = None) -> list[Drawn]:
        own = [n for n in self.cells if self.known[n] and label in (None, self.labels[n])]
        return [Drawn(self.objects[n], self._for_parts(self.cells[n])) for n in own]

    def _labelled(self) -> list[Drawn]:
        rows = np.flatnonzero([bool(item.keypoints or item.parts) for item in self.objects])
        rows, found = np.sort(self.random.permutation(rows)[:MOST_LABELLED]), []
        for n, tokens in zip(rows, self._plain(rows, "Reading the labelled parts"), strict=True):
            cells, some = self._for_parts(self.decoder.cells(tokens)), tokens.view.counted
            found.append(Drawn(self.objects[n], cells[some], sampling.places_of(tokens)[some]))
        return found

    def _for_parts(self, cells: Floats) -> Floats:
        """Keep only the shape channels, since colour and texture would split a part by class."""
        kept, shape = np.zeros(cells.shape, np.float32), self.decoder.channels.shape
        kept[:, shape] = unit(cells[:, shape].astype(np.float32))
        return kept


def _pooled(gates: Weights, cells: Floats, counted: Bools) -> tuple[Floats, Floats]:
    """Return several gates' shares (..., patches), as `gate_of` would, and their means (..., C)."""
    values = torch.from_numpy(cells).float()
    usual, typical = (
        (values @ torch.from_numpy(gates[name]).T).amax(dim=1).numpy()
        for name in ("usual", "parts")
    )
    logits = (torch.from_numpy(gates["gate"]) @ values.T).numpy()
    shares = shares_of(logits + gates["pull"][..., None] * usual + typical, counted)
    return shares, (torch.from_numpy(shares).float() @ values).numpy()


def _pooled_views(gates: Weights, sample: Sample) -> tuple[Floats, Floats]:
    each = (_pooled(gates, *view) for view in zip(sample.cells, sample.counted, strict=True))
    shares, pooled = map(np.array, zip(*each, strict=True))
    return shares, pooled
