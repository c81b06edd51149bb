"""Where heatmaps lie: localisation (Eq. G.1), coverage (G.2 and G.3), and the share on context."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter

from cave.arrays import Bools, Floats
from cave.geometry.raster import pixel_centres
from cave.options import DEFAULT_CONCEPTS
from cave.photos.framing import Frame
from cave_training.evaluation.conditions import WHOLE
from cave_training.evaluation.figures import Results, average
from cave_training.evaluation.trial import Trial

CUT = 90


def localisation(attribution: Floats, parts: Sequence[Bools]) -> float:
    """Return the best part's localisation score, (|S∩P| + |S| ΣA[P] / ΣA) / (|S| + |P|).

    A is the map cut at its 90th percentile, S its support, and P the part grown by one pixel.
    That is what the authors' code computes; as printed, G.1 adds a share to a count.
    """
    positive = attribution.clip(min=0)
    support = (positive >= np.percentile(positive, CUT)) & (positive > 0)
    if not support.any():
        return 0.0
    scores = []
    for part in parts:
        grown = maximum_filter(part, 3, mode="constant")
        shared = support & grown
        weighted = support.sum() * positive[shared].sum() / positive[support].sum()
        scores.append((shared.sum() + weighted) / (support.sum() + grown.sum()))
    return float(max(scores))


def coverage(attributions: Floats, mask: Bools) -> float:
    """Return the share of all concepts' positive attribution (n, H, W) that lies in `mask`."""
    total = attributions.clip(min=0).sum(axis=0)
    return float(total[mask].sum() / total.sum()) if total.any() else 0.0


def on_canvas(mask: Bools, frame: Frame) -> Bools:
    """Resample a mask of the photo onto the canvas."""
    shown = np.zeros((frame.framing.height, frame.framing.width), bool)
    x0, y0, x1, y1 = frame.placed
    x, y = np.moveaxis(
        frame.to_photo(pixel_centres(*frame.placed.size) + np.array([x0, y0])), -1, 0
    )
    shown[y0:y1, x0:x1] = mask[y.astype(int), x.astype(int)]
    return shown


def measure_inside(trial: Trial, results: Results) -> None:
    """Measure the relevance inside the box, on whole photos that the object fills by 15 to 50%."""
    objects = [item for item in trial.dominant if item.box.area < item.photo.whole.area / 2]
    if not objects:
        results.skipped["inside"] = "it needs boxes that fill from 15% to half of their photo"
        return
    inside, outside = [], defaultdict(list)
    for item, _, look in trial.looks(objects, WHOLE, "Tracing"):
        found = look.concepts(item.label)
        top = sorted(found, key=lambda index: -found[index].importance)[:DEFAULT_CONCEPTS]
        if not top:  # An answer with no explanation gets no credit.
            inside.append(0)
            continue
        maps = np.array([found[index].map for index in top])
        corners = look.frame.to_canvas(np.reshape(item.box, (2, 2))).round().astype(int)
        within, on_photo = (
            maps[:, y0:y1, x0:x1].sum(axis=(1, 2))
            for x0, y0, x1, y1 in (corners.ravel(), look.frame.placed)
        )
        inside.append(within.sum() / on_photo.sum())
        for index, share in zip(top, within / on_photo, strict=True):
            outside[item.label, index].append(1 - float(share))
    results.figures["inside"] = average(inside, percent=True)
    results.details["outside"] = [
        {"class": name, "index": index, "share": float(np.mean(shares)), "n": len(shares)}
        for (name, index), shares in sorted(outside.items())
    ]
