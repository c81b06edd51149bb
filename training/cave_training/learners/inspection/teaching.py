"""Teach single photos. A normal one adds to what is normal, and a defect adds a unit that finds it.

Such a unit can only raise a cell's log-odds, so teaching a defect never makes another photo pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cave.arrays import Floats, Weights, unit
from cave.head.inspection import EVEN_NOVELTY, MIXED, InspectionHead, log_odds_of, signs_of
from cave.photos.grid import Grid
from cave_training.learners.entries import Entry
from cave_training.learners.inspection.memory import Memory

FEWEST, MOST = 128, 1024  # of a normal photo's most anomalous cells are learnt,
SUSPECT = -3.0  # and between those, all whose log-odds are over this.
ALIKE = 0.5  # To be excused, a cell must be this much of the way from unusual to the same.
NEAR = 2  # A mark means the most anomalous cell within this many cells of it.
CLEAR, CLOSEST = 0.15, 0.97  # A unit begins this share of the way from the nearest normal cell.
SURE, RISE = 6.0, 0.25  # It gives these log-odds over this share of the rest of the way.
SILENT = -50.0  # the margin of a class that has only lessons, where none of them applies


def lesson_of(weights: Weights, cells: Floats, grid: Grid, entry: Entry, normal: bool) -> Floats:
    """Choose the `cells` to learn: the suspect ones, or one for each of a defect's marks."""
    odds = log_odds_of(weights, signs_of(weights, cells))
    if normal:
        return cells[np.argsort(-odds)[: np.clip((odds > SUSPECT).sum(), FEWEST, MOST)]].astype(
            np.float16
        )
    frame, centres, rows = grid.frame, grid.centres[grid.counted], []
    for mark in entry.marks:
        gaps = np.abs(
            (centres - frame.box[:2] - np.multiply(mark, frame.box.size)) * frame.scale
        ).max(axis=1)
        near = gaps <= max(NEAR * grid.stride, gaps.min())
        rows.append(np.where(near, odds, -np.inf).argmax())
    return cells[rows or [odds.argmax()]].astype(np.float16)


def taught(head: InspectionHead, memory: Memory) -> InspectionHead:
    """Give the head the memory's lessons, in place of any that it has."""
    normal = head.classes[head.normal or 0]
    labels = {e.key: e.label for e in memory.entries if e.taught and not e.left_out}
    lessons = {key: unit(memory.lessons[key].astype(np.float32)) for key in sorted(labels)}
    weights = memory.untaught(head.weights) | {"novelty": memory.novelty(head)}
    fine = [cells for key, cells in lessons.items() if labels[key] == normal]
    known = [weights["usual"], *fine]
    weights["usual"] = np.vstack([weights["usual"], *(_narrowed(weights, own) for own in fine)])
    kinds = [name for name in head.classes if name != normal]
    if defects := {key: kinds.index(label) for key, label in labels.items() if label != normal}:
        good = np.array([entry.label == normal for entry in memory.entries])
        usual = np.vstack([*known, *memory.kept.cells[good]], dtype="f")
        weights = _with_units(
            weights, usual, [lessons[key] for key in defects], defects, len(kinds)
        )
    return replace(head, weights=weights)


def _narrowed(weights: Weights, cells: Floats) -> Floats:
    """Shorten a normal lesson's vectors, so that they excuse only what is very like them."""
    (usual, spread), (slope, offset) = weights["novelty"], weights["odds"]
    limit = usual - EVEN_NOVELTY * spread
    # Where the perceptron objects to a cell, it takes more nearness to outweigh that.
    novelty = ((SUSPECT - offset) / slope - signs_of(weights, cells).margin) / MIXED
    needed = usual - spread * novelty.clip(max=0)
    lengths = needed.clip(limit / (limit + ALIKE * (1 - limit)), 1)
    return cells * lengths[:, None].astype(np.float32)


def _with_units(
    weights: Weights,
    normal: Floats,
    lessons: Sequence[Floats],
    kinds: Mapping[str, int],
    count: int,
) -> Weights:
    if not weights["bias"].size:
        weights = weights | {
            "readout": np.zeros((count, 0), "f"),
            "bias": np.full(count, SILENT, "f"),
        }
    cells, own = np.vstack(lessons), np.repeat([*kinds.values()], list(map(len, lessons)))
    signs, (slope, offset) = signs_of(weights, cells), weights["odds"]
    start = (cells @ normal.T).max(axis=1)
    start = np.minimum(start + CLEAR * (1 - start), CLOSEST)
    lacking = (SURE - offset) / slope - MIXED * signs.novelty - signs.margins[range(len(own)), own]
    lacking = np.maximum(lacking, signs.margin - signs.margins[range(len(own)), own] + SURE)
    gains = np.eye(count)[:, own] * lacking / (RISE * (1 - start))
    return weights | {
        "hidden": np.vstack([weights["hidden"], cells]),
        "lift": np.append(weights["lift"], -start).astype("f"),
        "readout": np.hstack([weights["readout"], gains], dtype="f"),
    }
