"""Check names that no part box can: `python -m benchmarks.keypoints DATA [MODEL]`.

Pascal3D+'s keypoints say roughly where a boat's or a piece of furniture's parts must be. Beside
each part is how often the class's other parts peak there, which is what a wrong name would score.
"""

from collections import defaultdict
from typing import Annotated

import numpy as np
from typer import Argument

import cave
from benchmarks.command import Data, Subset, run
from cave.arrays import Floats
from cave_training.data.dataset import VAL, Object
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source

LEAST_SHARE, SLACK = 0.05, 0.05  # of the score, and of the object's size
# A part lies among some keypoints, or above or below them. They are given by their names' starts.
PLACES = {
    "boat": dict.fromkeys(["hull", "deck"], "among head tail")
    | dict.fromkeys(["cabin", "mast", "sail"], "above head tail"),
    "chair": {
        "backrest": "among back_upper seat_upper",
        "seat": "among seat_upper seat_lower",
        "leg": "below seat_lower",
    },
    "diningtable": dict.fromkeys(["tabletop", "tableware", "edge"], "among top_upper top_lower")
    | {"leg": "below top_lower"},
    "sofa": {
        "backrest": "above seat_bottom",
        "seat": "among seat_top seat_bottom",
        "base": "below seat_bottom",
    },
}


def is_at(place: str, item: Object, point: Floats) -> bool | None:
    """None if the object lacks some of those keypoints."""
    how, *starts = place.split()
    groups = [[(x, y) for name, x, y in item.keypoints if name.startswith(s)] for s in starts]
    if not all(groups):
        return None
    points, slack = np.concatenate(groups), SLACK * max(item.box.size)
    if how == "among":
        return bool(np.all((points.min(0) - slack <= point) & (point <= points.max(0) + slack)))
    return bool(point[1] < points[:, 1].mean()) == (how == "above")


def peaks(model: cave.Model, item: Object) -> dict[str, Floats]:
    """Of each part's heatmap, in the photo."""
    count = model.concepts_per_class
    answer = model.explain(item.photo.path, box=item.box, target=item.label, concepts=count)
    found = {}
    for part in answer.parts:
        if part.share >= LEAST_SHARE:
            heat = np.sum([c.heatmap for c in answer.concepts if c.id in part.concepts], axis=0)
            at = np.array(divmod(int(heat.argmax()), heat.shape[1])[::-1]) + 0.5
            found[part.name] = at / answer.view.size * answer.region.size + answer.region[:2]
    return found


def main(
    data: Data,
    model: Annotated[str | None, Argument(help="The built-in one by default.")] = None,
    subset: Subset = None,
) -> None:
    """Count how often each part's heatmap peaks where the keypoints put that part."""
    loaded, dataset = cave.load(model), read_dataset(Source(data, subset), unposed=False)
    for label, places in PLACES.items():
        hits = defaultdict(list)
        for item in (each for each in dataset.objects_in(VAL, label) if each.keypoints):
            for name, point in peaks(loaded, item).items():
                for part, place in places.items():
                    if (hit := is_at(place, item, point)) is not None:
                        hits[part, name == part].append(hit)
        for part in places:
            own, others = (f"{sum(hits[part, o])} of {len(hits[part, o])}" for o in (True, False))
            print(f"{label}/{part}: {own}; other parts {others}", flush=True)


if __name__ == "__main__":
    run(main)
