"""A fit at one resolution. Only a few cells of each photo are kept, however large it is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from cave.arrays import Floats, Ints, Weights, unit
from cave.head.calibration import Calibration
from cave.head.inspection import MISS_RATE, InspectionHead, Signs, deciding
from cave.progress import track
from cave_training.data.dataset import Object
from cave_training.data.groups import group_numbers
from cave_training.learners.decoders import Layers, main_directions, side_by_side
from cave_training.learners.entries import Entry
from cave_training.learners.folds import FOLDS, all_but, folds_of
from cave_training.learners.inspection import perceptron
from cave_training.learners.inspection.cells import CellReader
from cave_training.learners.inspection.memory import Inspected, Kept, Memory
from cave_training.learners.inspection.normal import bank_of, novelty_of
from cave_training.learners.inspection.perceptron import Bag
from cave_training.learners.linear import linear_by_fold

CHANNELS, WHITENING = 128, 0.25  # for each block that is read
NORMAL_CELLS = 20_000  # are learnt from
FEW = 5  # With fewer normal photos than this, their turned copies count as normal too.
SHARPNESSES = 0.25, 0.35, 0.5, 0.7, 1.0
CAUTION = 3.0  # With few defects, the perceptron must outdo normal photos by this many deviations.
NORMAL_CONCEPT, NOVEL_CONCEPT = "most unusual place", "unusual place"


class Fit(NamedTuple):
    decoder: Layers
    answers: Inspected
    summaries: Floats


class Fitting:
    def __init__(
        self, reader: CellReader, objects: Sequence[Object], classes: list[str], normal: str
    ) -> None:
        self.reader, self.objects, self.classes = reader, objects, classes
        self.normal = classes.index(normal)
        self.labels = np.array([classes.index(item.label) for item in objects])
        self.kinds = np.where(
            self.labels == self.normal, 0, self.labels + (self.labels < self.normal)
        )
        self.bad, self.groups = self.kinds > 0, group_numbers(objects)

    def run(self, views: int, seed: int, calibration: Calibration) -> Fit:
        """Fit a head, with the rates that `calibration` asks for."""
        good = np.flatnonzero(~self.bad)
        turns = self.reader.turns if len(good) < FEW else 1
        references = np.array([(number, turn) for number in good for turn in range(turns)])
        decoder, normal_cells, summaries = self._survey(references, seed)
        folds = np.unique(folds_of(self.labels, self.groups, seed), return_inverse=True)[1]
        own = folds[references[:, 0]]
        if alone := (own == own[0]).all():  # One subject has only its turns and other photos.
            own = (own + np.arange(len(own))) % FOLDS

        def usual(fold: int) -> Floats:
            rows = np.flatnonzero(all_but(own, fold if fold <= folds.max() else -1))
            return bank_of(np.concatenate([normal_cells[n] for n in rows]), seed)

        *banks, bank = map(usual, track(range(folds.max() + 2), "Learning what is normal"))
        members = [perceptron.untaught(bank.shape[1])] * len(banks)
        novelty = np.array([1.0, 1.0])
        if self.bad.any():
            bags = self._bags([banks[fold] for fold in folds], views)
            nearness = [np.sort(bag.nearness) for bag in bags[::views] if not bag.kind]
            subjects, rate = len(set(self.groups[good])), calibration.false_alarm_rate or 0
            novelty = novelty_of(nearness, subjects, rate)
            members = [
                self._perceptron(bags, folds, fold, novelty, seed)
                for fold in track(range(len(banks)), "Learning the defects")
            ]
        by_fold = [
            m | {"usual": b, "novelty": novelty} for m, b in zip(members, banks, strict=True)
        ]
        rows = []
        for item, fold, bad in zip(
            track(self.objects, "Calibrating"), folds, self.bad, strict=True
        ):
            cells = self.reader.cells(item)
            if alone and not bad:  # A turned copy has the paint elsewhere, and a new photo has not.
                cells = cells[self.reader.inland(item)]
            rows.append(Kept.of(by_fold[fold], cells))
        kept = Kept.joined(rows)

        weights = perceptron.averaged(members) | {"usual": bank} | self._calibration(kept, novelty)
        memory = Memory(
            list(map(Entry.of, self.objects, folds.tolist())),
            kept,
            [item.label for item in self.objects],
            linear_by_fold(summaries, self.labels, folds, len(self.classes)).tolist(),
            (len(bank), len(weights["hidden"])),
            {"folds": len(banks), "resolution": self.reader.framing.side, "views": views},
            {},
        )
        head = self._head(weights, kept, calibration)
        head = replace(head, weights=head.weights | {"novelty": memory.novelty(head)})
        return Fit(decoder, Inspected.of(head, memory), summaries)

    def _survey(self, references: Ints, seed: int) -> tuple[Layers, list[Floats], Floats]:
        """Fit the decoder to the normal photos. Return it, their cells, and all summaries."""
        random, tokens, summaries = np.random.default_rng(seed), [], dict[int, Floats]()
        each, defects = -(-NORMAL_CELLS // len(references)), np.flatnonzero(self.bad).tolist()
        for number, turn in track(
            [*references.tolist(), *((n, 0) for n in defects)], "Reading the photos"
        ):
            patches, summary = self.reader.tokens(self.objects[number], turn)
            summaries.setdefault(number, summary)
            if not self.bad[number]:
                tokens.append(patches[random.permutation(len(patches))[:each]])
        network, sample = self.reader.network, np.concatenate(tokens).astype(np.float32)
        decoder = side_by_side(
            *(
                main_directions(tap, min(CHANNELS, tap.shape[1] - 2), WHITENING)
                for tap in np.hsplit(sample, len(network.backbone.taps))
            )
        )
        network.set_decoder(decoder)
        network.decoder.float().eval()
        cells = [unit(network.decode_patches(own.astype(np.float32))) for own in tokens]
        return decoder, cells, np.array([summaries[n] for n in range(len(self.objects))])

    def _bags(self, banks: Sequence[Floats], views: int) -> list[Bag]:
        bags = []
        for n, item in enumerate(track(self.objects, "Finding what is novel")):
            marks = self.reader.marks(item) if self.bad[n] else None
            for view in range(views):
                cells = self.reader.cells(item, view)
                nearness = (cells @ banks[n].T).max(axis=1)
                bags.append(Bag.of(n, self.kinds[n], cells, nearness, marks))
        return bags

    def _perceptron(
        self, bags: list[Bag], folds: Ints, fold: int, novelty: Floats, seed: int
    ) -> Weights:
        fitted = np.zeros(len(folds), bool)
        for side in self.bad, ~self.bad:
            fitted[side] = all_but(folds[side], fold)
        own = [bag for bag in bags if fitted[bag.owner]]
        return perceptron.fit_perceptron(own, len(self.classes) - 1, novelty, seed)

    def _calibration(self, kept: Kept, novelty: Floats) -> Weights:
        """Fit the slope and offset of the log-odds, and the sharpness among the defect classes.

        Every class counts as equally common. Otherwise normal would outvote each defect class.
        """
        if not self.bad.any():
            return {"odds": np.array([1.0, 0]), "sharpness": np.ones(1)}
        (usual, spread), pairs = novelty, zip(kept.nearness, kept.margins, strict=True)
        signs = [Signs(near, (usual - near) / spread, margins) for near, margins in pairs]
        scores = np.array([deciding(each.mixed) for each in signs])
        line = LogisticRegression(class_weight="balanced").fit(scores[:, None], self.bad)
        slope = max(line.coef_.item(), 0.05)
        offset = line.intercept_.item() + (line.coef_.item() - slope) * scores.mean()
        offset += np.log(len(self.classes) - 1)
        if len(set(self.groups[self.bad])) + 1 < 1 / MISS_RATE:  # So few cannot place the line.
            normal = scores[~self.bad]
            bound = max(np.median(normal) + CAUTION * normal.std(), normal.max())
            slope, offset = 1.0, -max(bound, -offset / slope)
        rows = np.flatnonzero(self.bad)
        balance = 1 / np.bincount(self.kinds)[self.kinds[rows]]

        def loss(sharpness: float) -> float:
            own = (
                softmax(slope * signs[n].mixed) @ softmax(sharpness * signs[n].margins, axis=1)
                for n in rows
            )
            chances = [kinds[self.kinds[n] - 1] for kinds, n in zip(own, rows, strict=True)]
            return float(-balance @ np.log(np.add(chances, 1e-3)))

        return {
            "odds": np.array([slope, offset]),
            "sharpness": np.array([min(SHARPNESSES, key=loss)]),
        }

    def _head(self, weights: Weights, kept: Kept, calibration: Calibration) -> InspectionHead:
        """Build the head from the weights. A concept's vector only picks its example patches."""
        novel, vectors, names = kept.cells[:, 0].astype(np.float32), [], []
        for label, name in enumerate(self.classes):
            own = novel[self.labels == label] if label in self.labels else novel
            taught = [name, NOVEL_CONCEPT] if self.bad.any() else [NOVEL_CONCEPT]
            names.append([NORMAL_CONCEPT] if label == self.normal else taught)
            vectors += [unit(own.mean(axis=0))] * len(names[-1])
        owners = np.repeat(np.arange(len(names)), list(map(len, names)))
        weights = {name: values.astype(np.float32) for name, values in weights.items()}
        return InspectionHead(
            self.classes,
            np.array(vectors),
            owners,
            calibration,
            names,
            normal=self.normal,
            weights=weights,
        )
