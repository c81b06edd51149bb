"""Whether a score rests on the object's surroundings, and how much of its heatmap lies there."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from typer import Argument

import cave
from benchmarks.command import Data, Subset, run
from cave.arrays import Floats
from cave.engine import CellEngine, Engine
from cave.head.match import Match
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.grid import Grid
from cave.photos.hiding import Greyed
from cave_training.data.dataset import VAL, Object
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source

HOTTEST = 0.3  # of the cells in the object's box


def by_cell(values: Floats, grid: Grid) -> Floats:
    rows = len(values) // grid.stride
    return np.asarray(values.reshape(rows, grid.stride, -1, grid.stride).sum(axis=(1, 3)))


def read_greyed(engine: Engine, photo: Photo, box: Box, grey: Sequence[Box]) -> Match:
    """Read it as a new photo, so that the model is not told which cells are grey."""
    greyed = Photo(Greyed(photo, grey).crop(Box(0, 0, *photo.size), photo.size))
    return engine.read(greyed, box, traceable=False).match


def measure(engine: Engine, item: Object) -> dict[str, float]:
    assert isinstance(engine, CellEngine)
    photo, whole = Photo(item.photo.path), item.photo.whole
    reading, label = engine.read(photo, whole), engine.head.classes.index(item.label)
    paid, grid = reading.match.paid_to(label), reading.grid
    if not paid.any():
        return {}

    def left(boxes: Sequence[Box]) -> float:
        return float(read_greyed(engine, photo, whole, boxes).logits[label] / paid.sum())

    inside, heat = grid.cells_in(item.box), by_cell(engine.trace(reading, paid), grid)
    hottest = heat > np.quantile(heat, 1 - HOTTEST * inside.mean())
    return {
        "score left with the surroundings grey": left(grid.runs(~inside)),
        "score left with the hottest cells grey": left(grid.runs(hottest)),
        "relevance outside the box": heat[~inside].sum() / heat.sum(),
    }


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
