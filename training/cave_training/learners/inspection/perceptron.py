"""Learn the defect classes from cells that are labelled by masks, or else by their novelty."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from cave.arrays import Floats, Ints, Weights
from cave.head.inspection import MIXED, Signs
from cave_training.learners.inspection.cells import Marks

NOVEL, ANY, MARKED = 96, 64, 48  # cells that a view offers: its most novel, any, and on its mask
FEWEST, MOST = 8, 48  # of a photo's cells that are taken as its defect, without a mask
HARD = 32  # This many of a normal photo's most anomalous cells are its hard negatives.
HIDDEN, STEPS, BATCH, RATE, NOISE = 96, 250, 256, 3e-3, 0.5


class Bag(NamedTuple):
    """The few cells of one view that are learnt from."""

    owner: int
    kind: int  # 0 for normal
    cells: Floats  # in half precision
    nearness: Floats  # the cosine to the nearest normal centroid, fitted without its fold
    marks: Marks | None

    @classmethod
    def of(
        cls, owner: int, kind: int, cells: Floats, nearness: Floats, marks: Marks | None
    ) -> "Bag":
        random = np.random.default_rng(owner)
        some = [np.argsort(nearness)[:NOVEL], random.permutation(len(cells))[:ANY]]
        some += [random.permutation(np.flatnonzero(marks.on))[:MARKED]] if marks else []
        rows = np.unique(np.concatenate(some))
        marks = marks and Marks(marks.on[rows], marks.off[rows])
        return cls(owner, kind, cells[rows].astype(np.float16), nearness[rows], marks)


def untaught(channels: int) -> Weights:
    empty = np.zeros((0, channels), np.float32)
    return {"hidden": empty, "lift": empty[:, 0], "readout": empty[:, :0], "bias": empty[:, 0]}


def fit_perceptron(bags: Sequence[Bag], kinds: int, novelty: Floats, seed: int) -> Weights:
    """Fit the perceptron in two rounds. The second labels cells by what the first has learnt."""
    usual, spread = novelty
    novel_below = np.quantile(np.concatenate([b.nearness for b in bags if not b.kind]), 0.03)
    weights: Weights = {}
    for _ in range(2):
        taken = []
        for bag in bags:
            scores = MIXED * (usual - bag.nearness) / spread
            if weights:
                margins = _margins(weights, bag.cells.astype(np.float32))
                scores += (
                    margins[:, bag.kind - 1] if bag.kind else Signs(scores, scores, margins).margin
                )
            order, count = np.argsort(-scores), (bag.nearness < novel_below).sum()
            if not bag.kind:
                taken += [(bag.cells[order[:HARD]], 0, 0.6), (bag.cells, 0, 0.4)]
            elif bag.marks:
                rest = order[bag.marks.off[order]][:FEWEST]
                taken += [(bag.cells[bag.marks.on], bag.kind, 1), (bag.cells[rest], 0, 0.1)]
            else:
                taken.append((bag.cells[order[: np.clip(count // 2, FEWEST, MOST)]], bag.kind, 1))
        cells, labels, shares = zip(*(each for each in taken if len(each[0])), strict=True)
        sizes = np.array(list(map(len, cells)))
        rest_ = np.repeat(labels, sizes), np.repeat(shares / sizes, sizes)
        weights = _fitted(np.concatenate(cells), *rest_, kinds, seed)
    return weights


def averaged(members: Sequence[Weights]) -> Weights:
    """Return one perceptron whose margins are the mean of the members' margins."""
    return {
        "hidden": np.vstack([each["hidden"] for each in members]),
        "lift": np.concatenate([each["lift"] for each in members]),
        "readout": np.hstack([each["readout"] for each in members]) / len(members),
        "bias": np.mean([each["bias"] for each in members], axis=0),
    }


def _margins(weights: Weights, cells: Floats) -> Floats:
    hidden = (cells @ weights["hidden"].T + weights["lift"]).clip(min=0)
    return hidden @ weights["readout"].T + weights["bias"]


def _fitted(cells: Floats, labels: Ints, shares: Floats, kinds: int, seed: int) -> Weights:
    """Train a perceptron. Normal cells have half the weight, and defect classes share the rest."""
    torch.manual_seed(seed)
    chances = shares / np.bincount(labels, shares)[labels]
    chances[labels == 0] *= max(len(np.unique(labels)) - 1, 1)
    drawn = np.random.default_rng(seed).choice(
        len(cells), (STEPS, BATCH), p=chances / chances.sum()
    )
    gain = cells.shape[1] ** 0.5  # brings a unit feature's values near 1
    first, last = nn.Linear(cells.shape[1], HIDDEN), nn.Linear(HIDDEN, kinds + 1)
    optimiser = torch.optim.AdamW([*first.parameters(), *last.parameters()], RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)
    for rows in drawn:
        values = torch.from_numpy(cells[rows]).float() * gain
        logits = last(first(values + NOISE * torch.randn_like(values)).relu())
        optimiser.zero_grad()
        functional.cross_entropy(logits, torch.from_numpy(labels[rows])).backward()
        optimiser.step()
        schedule.step()
    hidden, lift, readout, bias = (
        values.detach().numpy() for values in (*first.parameters(), *last.parameters())
    )
    margins = {"readout": readout[1:] - readout[0], "bias": bias[1:] - bias[0]}
    return {"hidden": hidden * gain, "lift": lift, **margins}
