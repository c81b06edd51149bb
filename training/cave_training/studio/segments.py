"""A view as a few segments of similar cells, so that thousands of them fit in memory.

Each segment keeps enough of its cells' gate that the head can be worked out from it, whichever
parts are switched off.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cave.arrays import Floats, Weights
from cave.head.gated import GatedHead
from cave.head.match import BACKGROUND
from cave.head.pooled import FAINT

ROUNDS = 2
FLATTENED = 0.15  # Seeds follow this power of the gate, since cells that it skips may count later.
AT_ONCE = 256  # views


class Segments(NamedTuple):
    """The segments of one view. Each field may also have a first axis, of views."""

    cells: Tensor  # K, C: the gated mean of its unit cells, in half precision
    masses: Tensor  # K: its share of the gate's softmax
    peaks: Tensor  # K: the share of a typical one of its cells
    places: Tensor  # K, 2: of its most typical cell, in the photo

    @classmethod
    def of(cls, weights: Weights, cells: Floats, places: Floats, count: int) -> "Segments":
        values = torch.from_numpy(cells)
        usual, typical = ((values @ torch.tensor(weights[k]).T).amax(1) for k in ("usual", "parts"))
        logits = values @ torch.tensor(weights["gate"]) + weights["pull"].item() * usual + typical
        shares = logits.softmax(0).clamp(min=1e-12)
        cosines, nearest, seeds = values @ values.T, torch.full_like(shares, -1), []
        worth = shares**FLATTENED
        for _ in range(count):  # Each seed is the cell that the earlier ones represent worst.
            seeds.append(int(((1 - nearest) * worth).argmax()))
            nearest = torch.maximum(nearest, cosines[seeds[-1]])
        likeness = cosines[:, seeds]
        for _ in range(ROUNDS):
            members = functional.one_hot(likeness.argmax(1), count).T * shares
            masses = members.sum(1)
            means = members @ values / masses[:, None].clamp(min=1e-20)
            likeness = values @ functional.normalize(means).T
        peaks = members @ shares / masses.clamp(min=1e-20)
        spots = torch.from_numpy(places).float()[(likeness.T * members**FLATTENED).argmax(1)]
        return cls(means.half(), masses, peaks, spots)

    def at(self, views: np.ndarray | slice) -> "Segments":
        return Segments(*(values[views] for values in self))


class Gated(NamedTuple):
    """The segments of many views, gated under one head's concepts."""

    gates: Tensor  # views, K
    pooled: Floats  # views, C
    nearest: Tensor  # views, K: the row of the nearest concept, the first of any that are equal
    closed: Tensor  # views, K, classes: where the background is nearer than any of the class's


def gated(head: GatedHead, views: Segments) -> Gated:
    distinct, columns = head.distinct
    vectors, found = torch.tensor(distinct), []
    rows = np.array([np.resize(own, head.most_concepts) for own in head.rows])
    live = torch.from_numpy(np.unique(columns[rows]))
    firsts = torch.from_numpy(np.unique(columns, return_index=True)[1])
    for start in range(0, len(views.cells), AT_ONCE):
        cells, masses, peaks, _ = views.at(slice(start, start + AT_ONCE))
        cosines = (cells := cells.float()) @ vectors.T - 2.0 * ~vectors.any(1)
        barred = functional.pad(
            cosines[..., columns[head.owners == BACKGROUND]], (0, 1), value=-1.5
        )
        closed = cosines[..., columns[rows]].amax(3) < barred.amax(2, keepdim=True)
        masses = masses * ~closed.all(2)
        usual = (masses * peaks).sum(1, keepdim=True) / masses.sum(1, keepdim=True).clamp(min=1e-20)
        gates = masses * (1 - FAINT * usual / peaks.clamp(min=1e-20)).clamp(min=0)
        gates /= gates.sum(1, keepdim=True).clamp(min=1e-20)
        nearest = firsts[live[cosines[..., live].argmax(2)]]
        found.append((gates, (gates[:, None] @ cells)[:, 0], nearest, closed))
    gates, pooled, nearest, closed = map(torch.cat, zip(*found, strict=True))
    return Gated(gates, pooled.numpy(), nearest, closed)


def logits_of(weights: Weights, views: Segments, seen: Gated, rows: np.ndarray) -> Floats:
    classes, found = seen.closed.shape[2], []
    readout, bias = (torch.tensor(weights[name][:classes]).float() for name in ("readout", "bias"))
    for some in np.array_split(rows, 1 + len(rows) // AT_ONCE):
        scores = (views.cells[some].float() @ readout.T + bias).clamp(0, 1) * ~seen.closed[some]
        found.append((seen.gates[some, None] @ scores)[:, 0])
    return torch.cat(found).numpy()
