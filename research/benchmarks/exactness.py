"""How far shared routes move the maps: `python -m benchmarks.exactness PHOTO...`."""

from pathlib import Path

import numpy as np

import cave
from benchmarks.command import run


def main(photos: list[Path]) -> None:
    """Compare the usual heatmaps with exact ones."""
    model, errors = cave.load(), []
    for photo in photos:
        shared, own = (model.explain(photo, concepts=20, exact=e).concepts for e in (False, True))
        errors += [
            np.abs(a.heatmap - b.heatmap).sum() / b.relevance
            for a, b in zip(shared, own, strict=True)
        ]
    print(
        f"{len(errors)} maps: L1 error {np.mean(errors):.2%} on average, {max(errors):.2%} at most."
    )


if __name__ == "__main__":
    run(main)
