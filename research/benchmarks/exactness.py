"""Whether the usual heatmaps or the exact ones better predict what hiding does."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from typer import Argument

import cave
from benchmarks.command import Data, Subset, run
from benchmarks.surroundings import by_cell, read_greyed
from cave.engine import Engine
from cave.photos.decoding import Photo
from cave_training.data.dataset import VAL, Object, evenly
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source

CONCEPTS = 3  # the strongest, for each object


def measure(engine: Engine, item: Object) -> Iterator[list[float]]:
    """Yield the gap between a concept's two maps, and what is left of it without each one's top.

    As many of the hottest cells are greyed as half of those that the concept won.
    """
    photo, label = Photo(item.photo.path), engine.head.classes.index(item.label)
    reading = engine.read(photo, item.box)
    for concept in reading.match.strongest(label, CONCEPTS):
        paid, won = reading.match.contributions[label][concept], reading.match.cells(label, concept)
        maps = [engine.maps(reading, label, [concept], exact)[0] for exact in (False, True)]
        row = [np.abs(maps[0] - maps[1]).sum() / paid]
        for heat in (by_cell(values, reading.grid) for values in maps):
            hottest = heat >= np.quantile(heat, 1 - won.mean() / 2)
            after = read_greyed(engine, photo, item.box, reading.grid.runs(hottest))
            row.append(after.contributions[label][concept] / paid)
        yield row


def main(
    data: Data,
    model: Annotated[str | None, Argument(help="The built-in one by default.")] = None,
    subset: Subset = None,
    objects: int = 60,
) -> None:
    """Grey the hottest cells of each kind of map, and compare how far their concept falls."""
    engine, dataset = cave.load(model).engine, read_dataset(Source(data, subset), unposed=False)
    chosen = evenly(dataset.objects_in(VAL), objects)
    gaps, usual, exact = np.array([row for item in chosen for row in measure(engine, item)]).T
    error = np.std(usual - exact) / np.sqrt(len(gaps))
    print(f"{len(gaps)} maps differ by {gaps.mean():.1%} on average, and {gaps.max():.1%} at most.")
    print(
        f"Left of a concept: {usual.mean():.1%} by the usual map, {exact.mean():.1%} by the exact."
    )
    print(f"The difference has a standard error of {100 * error:.1f} points.")


if __name__ == "__main__":
    run(main)
