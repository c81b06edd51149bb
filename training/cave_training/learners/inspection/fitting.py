"""A fit at one resolution. Only a few cells of each photo are kept, however large it is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from cave.arrays import Floats, Ints, Weights, unit
from cave.head.calibration import BY_MATCH
from cave.head.inspection import InspectionHead, deciding, signs_of
from cave.progress import track
from cave_training.data.dataset import Object
from cave_training.data.groups import group_numbers
from cave_training.learners.base import Validation
from cave_training.learners.centroids import centroids_of
from cave_training.learners.decoders import Layers, main_directions, side_by_side
from cave_training.learners.folds import all_but, folds_of
from cave_training.learners.inspection import perceptron
from cave_training.learners.inspection.cells import CellReader
from cave_training.learners.inspection.perceptron import Bag
from cave_training.learners.linear import linear_by_fold

CHANNELS, WHITENING = 128, 0.25  # for each block that is read
SURVEYED, NORMAL_CELLS, USUAL = 24_000, 20_000, 512  # patches; normal cells; centroids
LEAST_SPREAD = 0.015  # A floor, or very alike normal photos would make all others anomalous.
KEPT = 128  # of a photo's most anomalous cells, and as many of its most novel, to calibrate on
SHARPNESSES = 0.25, 0.35, 0.5, 0.7, 1.0


class Fit(NamedTuple):
    decoder: Layers
    head: InspectionHead
    validation: Validation
    summaries: Floats
    separation: float | None  # the folds' AUROC, if there were defects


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
        self.bad = self.kinds > 0

    def run(self, views: int, seed: int) -> Fit:
        decoder, normal_cells, summaries = self._survey(seed)
        groups = group_numbers(self.objects)
        folds = np.unique(folds_of(self.labels, groups, seed), return_inverse=True)[1]
        good, random = np.flatnonzero(~self.bad), np.random.default_rng(seed)

        def usual(fold: int) -> Floats:
            cells = np.concatenate([normal_cells[n] for n in good[all_but(folds[good], fold)]])
            return centroids_of(
                random.permutation(cells), min(USUAL, max(len(cells) // 8, 1)), seed
            )

        *banks, bank = map(usual, track(range(folds.max() + 2), "Learning what is normal"))
        bags = self._bags([banks[fold] for fold in folds], views)
        tops = [-deciding(-bag.nearness) for bag in bags[::views] if not bag.kind]
        novelty = np.array([np.median(tops), max(np.std(tops), LEAST_SPREAD)])
        members = [perceptron.untaught(bank.shape[1])] * len(banks)
        for fold in track(range(len(banks)), "Learning the defects") if self.bad.any() else ():
            fitted = np.zeros(len(folds), bool)
            for side in self.bad, ~self.bad:
                fitted[side] = all_but(folds[side], fold)
            own = [bag for bag in bags if fitted[bag.owner]]
            members[fold] = perceptron.fit_perceptron(own, len(self.classes) - 1, novelty, seed)
        by_fold = [
            m | {"usual": b, "novelty": novelty} for m, b in zip(members, banks, strict=True)
        ]
        tested, familiarity = self._tested([by_fold[fold] for fold in folds])
        shared = self._calibration(tested, [by_fold[fold] for fold in folds])

        heads = [self._head(weights | shared, bags) for weights in by_fold]
        logits = np.array(
            [
                heads[fold]
                .match(cells.T[:, None].astype("f"), np.ones((1, len(cells)), bool))
                .logits
                for cells, fold in zip(tested, folds, strict=True)
            ]
        )
        found = Validation(
            self.labels,
            logits,
            familiarity,
            np.empty(0),
            linear_by_fold(summaries, self.labels, folds, len(self.classes)),
            [len(np.unique(groups[self.labels == label])) for label in range(len(self.classes))],
            {"folds": len(banks), "resolution": self.reader.framing.side, "views": views},
            groups,
        )
        served = perceptron.averaged(members) | {"usual": bank, "novelty": novelty} | shared
        area = roc_auc_score(self.bad, -logits[:, self.normal]) if self.bad.any() else None
        return Fit(decoder, self._head(served, bags), found, summaries, area)

    def _survey(self, seed: int) -> tuple[Layers, list[Floats], Floats]:
        """Set the decoder, and return it with some cells and the summary of each photo."""
        random, tokens, summaries = np.random.default_rng(seed), [], []
        each = -(-SURVEYED // len(self.objects))
        more = max(each, -(-NORMAL_CELLS // int((~self.bad).sum())))
        for item, bad in zip(track(self.objects, "Reading the photos"), self.bad, strict=True):
            patches, summary = self.reader.tokens(item)
            tokens.append(patches[random.permutation(len(patches))[: each if bad else more]])
            summaries.append(summary)
        network = self.reader.network
        sample = np.concatenate([own[:each] for own in tokens]).astype(np.float32)
        decoder = side_by_side(
            *(
                main_directions(tap, min(CHANNELS, tap.shape[1] - 2), WHITENING)
                for tap in np.hsplit(sample, len(network.backbone.taps))
            )
        )
        network.set_decoder(decoder)
        network.decoder.float().eval()
        cells = [unit(network.decode_patches(own.astype(np.float32))) for own in tokens]
        return decoder, cells, np.array(summaries)

    def _bags(self, banks: Sequence[Floats], views: int) -> list[Bag]:
        bags = []
        for n, item in enumerate(track(self.objects, "Finding what is novel")):
            marks = self.reader.marks(item) if self.bad[n] else None
            for view in range(views):
                cells = self.reader.cells(item, mirrored=view > 0)
                nearness = (cells @ banks[n].T).max(axis=1)
                bags.append(Bag.of(n, self.kinds[n], cells, nearness, marks))
        return bags

    def _tested(self, weights: Sequence[Weights]) -> tuple[list[Floats], Floats]:
        """Return each photo's deciding cells and recognition score, by its fold's weights."""
        kept, familiarity = [], []
        for item, own in zip(track(self.objects, "Calibrating"), weights, strict=True):
            signs = signs_of(own, cells := self.reader.cells(item))
            rows = [np.argsort(-values)[:KEPT] for values in (signs.mixed, signs.novelty)]
            kept.append(cells[np.union1d(*rows)].astype(np.float16))
            familiarity.append(np.median(signs.nearness))
        return kept, np.array(familiarity)

    def _calibration(self, tested: Sequence[Floats], weights: Sequence[Weights]) -> Weights:
        """Fit the slope and offset of the log-odds, and the sharpness among the defect classes.

        Every class counts as equally common. Otherwise normal would outvote each defect class.
        """
        if not self.bad.any():
            return {"odds": np.array([1.0, 0]), "sharpness": np.ones(1)}
        signs = [signs_of(own, c.astype("f")) for own, c in zip(weights, tested, strict=True)]
        scores = np.array([deciding(each.mixed) for each in signs])
        line = LogisticRegression(class_weight="balanced").fit(scores[:, None], self.bad)
        slope = max(line.coef_.item(), 0.05)
        offset = line.intercept_.item() + (line.coef_.item() - slope) * scores.mean()
        offset += np.log(len(self.classes) - 1)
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

    def _head(self, weights: Weights, bags: Sequence[Bag]) -> InspectionHead:
        """Build the head from the weights. A concept's vector only picks its example patches."""
        novel = [bag.cells[bag.nearness.argmin()].astype(np.float32) for bag in bags]
        labels: Ints = self.labels[[bag.owner for bag in bags]]
        vectors, names = [], []
        for label, name in enumerate(self.classes):
            own = np.array(novel)[labels == label] if label in labels else np.array(novel)
            taught = [name, "unusual place"] if self.bad.any() else ["unusual place"]
            names.append(["nearest to unusual"] if label == self.normal else taught)
            vectors += [unit(own.mean(axis=0))] * len(names[-1])
        owners = np.repeat(np.arange(len(names)), list(map(len, names)))
        weights = {name: values.astype(np.float32) for name, values in weights.items()}
        return InspectionHead(
            self.classes,
            np.array(vectors),
            owners,
            BY_MATCH,
            names,
            normal=self.normal,
            weights=weights,
        )
