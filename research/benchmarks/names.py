"""Check concepts' names against labelled wheels: `python -m benchmarks.names CSV [MODEL]`.

`keypoints.csv` lies beside the CSV. The concept at a point is the one whose heatmap is highest
there, given the object's box and class.
"""

import csv
import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument

import cave
from benchmarks.command import run
from cave_training.evaluation.figures import proportion

CLASSES = ("bicycle", "bus", "car", "motorbike")
WHEEL_OR_LOW = re.compile(r"\b(wheels?|low|lower|bottom)\b")


def wheel_names(
    model: cave.Model, objects: Path, every: int = 1, split: str = "val"
) -> dict[str, list[bool]]:
    """For each class and wheel keypoint, whether the concept there is named as a wheel or low."""
    points = defaultdict(list)
    for point in _rows(objects.with_name("keypoints.csv")):
        if "wheel" in point["keypoint"]:
            points[int(point["object"])].append((float(point["x"]), float(point["y"])))
    rows = [
        (row, points[index])
        for index, row in enumerate(_rows(objects))
        if row["split"] == split and row["class"] in CLASSES and points[index]
    ]
    hits: dict[str, list[bool]] = {name: [] for name in CLASSES}
    for row, wheels in rows[::every]:
        box = [int(row[key]) for key in ("x0", "y0", "x1", "y1")]
        photo, count = objects.parent / row["image"], model.concepts_per_class
        answer = model.explain(photo, box=box, target=row["class"], concepts=count)
        size = np.array(answer.view.size)
        for wheel in wheels:
            place = np.subtract(wheel, answer.region[:2]) / answer.region.size * size
            x, y = place.clip(0, size - 1).astype(int)
            best = max(answer.concepts, key=lambda concept: concept.heatmap[y, x], default=None)
            hits[row["class"]].append(bool(best and WHEEL_OR_LOW.search(best.name)))
    return hits


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def main(
    objects: Path,
    model: Annotated[str | None, Argument(help="The built-in one by default.")] = None,
) -> None:
    """Count how often the concept on a wheel is named as a wheel, or as low."""
    found = wheel_names(cave.load(model), objects)
    found["all"] = [hit for hits in found.values() for hit in hits]
    for name, own in found.items():
        figure = proportion(own)
        print(f"{name}: {figure.text()} ({figure.interval()}) of {figure.n}")


if __name__ == "__main__":
    run(main)
