"""How far shared routes move the maps: `python -m benchmarks.exactness PHOTO...`."""

import sys

import numpy as np

import cave

if __name__ == "__main__":
    model, errors = cave.load(), []
    for photo in sys.argv[1:]:
        shared, own = (model.explain(photo, concepts=20, exact=e).concepts for e in (False, True))
        errors += [
            np.abs(a.heatmap - b.heatmap).sum() / b.relevance
            for a, b in zip(shared, own, strict=True)
        ]
    print(
        f"{len(errors)} maps: L1 error {np.mean(errors):.2%} on average, {max(errors):.2%} at most."
    )
