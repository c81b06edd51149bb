"""Whether a score rests on the object's surroundings, and what gating the routes costs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from typer import Argument

import cave
from benchmarks.command import Data, Subset, run
from cave.engine import CellEngine, Engine
from cave.head.matching import MatchingHead
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.hiding import Greyed
from cave_training.data.dataset import VAL, Object
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source

HOTTEST = 0.3  # of the cells in the object's box


def measure(engine: Engine, item: Object) -> dict[str, float]:
    assert isinstance(engine, CellEngine)
    photo, whole = Photo(item.photo.path), item.photo.whole
    reading, label = engine.read(photo, whole), engine.head.classes.index(item.label)
    paid, grid = reading.match.paid_to(label), reading.grid
    if not paid.any():
        return {}

    def left(boxes: Sequence[Box]) -> float:
        # As a new photo, so that the model is not told which cells are grey.
        greyed = Photo(Greyed(photo, boxes).crop(whole, whole.size))
        return float(engine.read(greyed, whole, traceable=False).match.logits[label] / paid.sum())

    inside = grid.cells_in(item.box)
    found = {"score left with the surroundings grey": left(grid.runs(~inside))}
    assert isinstance(engine.head, MatchingHead)
    ungated = replace(engine, head=replace(engine.head, parts=None))
    for name, tracing in ("gated", engine), ("ungated", ungated):
        heat = tracing.trace(reading, paid).reshape(len(paid), grid.stride, -1, grid.stride)
        heat = heat.sum(axis=(1, 3))
        hottest = heat > np.quantile(heat, 1 - HOTTEST * inside.mean())
        found[f"{name} routes: relevance outside the box"] = heat[~inside].sum() / heat.sum()
        found[f"{name} routes: score left with the hottest cells grey"] = left(grid.runs(hottest))
    return found


def main(
    data: Data,
    model: Annotated[str | None, Argument(help="The built-in one by default.")] = None,
    subset: Subset = None,
) -> None:
    """Grey parts of whole val photos whose one object fills under half, and compare the scores."""
    engine, found = cave.load(model).engine, defaultdict(list)
    for item in read_dataset(Source(data, subset), unposed=False).dominant_in(VAL):
        if item.box.area < item.photo.whole.area / 2:
            for name, value in measure(engine, item).items():
                found[name].append(value)
    for name, values in found.items():
        print(
            f"{name}: mean {np.mean(values):.1%}, median {np.median(values):.1%} of {len(values)}"
        )


if __name__ == "__main__":
    run(main)
