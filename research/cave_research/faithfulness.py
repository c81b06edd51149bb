"""C-Deletion and C-Insertion, which test whether the important concepts drive the prediction."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from cave.arrays import Bools, Floats, Ints
from cave_training.data.dataset import Object
from cave_training.evaluation.conditions import CLEAN
from cave_training.evaluation.figures import Results, average
from cave_training.evaluation.trial import Trial
from cave_training.methods.protocol import Found, Look, Masking

SHARES = np.linspace(0, 1, 51)  # the shares of the photo's pixels at which curves are sampled
FAINTEST = 0.25  # of a map's peak; a pixel under that in every map belongs to no concept
MOST_STEPS = 8  # With more concepts than this, a step takes several.


def measure_faithfulness(
    trial: Trial,
    results: Results,
    objects: Sequence[Object],
    maskings: Sequence[Masking],
    leads: bool,
) -> None:
    """Record the deletion and insertion curves, and their areas, for each way of masking.

    Concepts are taken by importance and at random. With `leads`, they are also taken by lead.
    """
    curves = defaultdict(list)
    for item, _, look in trial.looks(objects, CLEAN, "Deleting and inserting"):
        found = look.concepts(item.label)
        x0, y0, x1, y1 = look.frame.placed
        photo = np.zeros((look.frame.framing.height, look.frame.framing.width), bool)
        photo[y0:y1, x0:x1] = True
        owners = assign_pixels(found, photo)
        ranked = [i for i in sorted(found, key=lambda i: -found[i].importance) if i in owners]
        random = np.random.default_rng([trial.conditions.seed, zlib.crc32(repr(item.key).encode())])
        orders = {"": ranked, "_random": random.permutation(ranked).tolist()}
        if leads:
            orders["_by_lead"] = sorted(ranked, key=lambda i: -(found[i].lead or 0))
        for masking in maskings:
            right = partial(_right, look, trial.method.classes.index(item.label), masking, {})
            for suffix, order in orders.items():
                deletion, insertion = trace_curves(owners, photo, order, right)
                curves[f"deletion{suffix}.{masking}"].append(deletion)
                curves[f"insertion{suffix}.{masking}"].append(insertion)

    areas = {name: np.trapezoid(values, SHARES) for name, values in curves.items()}
    for masking in maskings:
        for kind, sign in (("deletion", -1), ("insertion", 1)):
            for name in (kind, f"{kind}_by_lead"):
                if (area := areas.get(f"{name}.{masking}")) is not None:
                    control = areas[f"{kind}_random.{masking}"]
                    areas[f"{name}_gain.{masking}"] = sign * (area - control)
    results.figures |= {name: average(values) for name, values in areas.items()}
    results.details["faithfulness"] = {
        "shares": SHARES.tolist(),
        "curves": {name: np.mean(values, axis=0).tolist() for name, values in curves.items()},
    }


def assign_pixels(found: Mapping[int, Found], photo: Bools) -> Ints:
    """Return each pixel's strongest concept (H, W), or -1. Every map is scaled to its own peak."""
    levels = [each.map / max(float(each.map.max()), 1e-30) for each in found.values()]
    best = np.argmax([np.full(photo.shape, FAINTEST), *levels], axis=0)
    return np.where(photo, np.array([-1, *found])[best], -1)


def trace_curves(
    owners: Ints, photo: Bools, order: Sequence[int], right: Callable[[Bools], Bools]
) -> tuple[Floats, Floats]:
    """Return whether the answer is right at each of `SHARES`, as concepts are deleted and inserted.

    The pixels of no concept are the last step. Between steps, the curves are straight lines.
    """
    counts = np.unique(np.ceil(np.linspace(0, len(order), MOST_STEPS + 1)).astype(int))[1:]
    steps = [np.isin(owners, order[:count]) for count in counts]
    steps = [step for step in steps if step.sum() < photo.sum()]
    hits = right(np.array([photo, *(photo & ~step for step in steps), *steps]))
    shares = [0, *(step.sum() / photo.sum() for step in steps), 1]
    deletion, insertion = [*hits[: len(steps) + 1], 0], [0, *hits[len(steps) + 1 :], hits[0]]
    return np.interp(SHARES, shares, deletion), np.interp(SHARES, shares, insertion)


def _right(
    look: Look, label: int, masking: Masking, known: dict[bytes, bool], kept: Bools
) -> Bools:
    """Return whether the prediction is `label` under each of the masks in `kept`.

    The orders share their first and last masks, so `known` caches the answers.
    """
    keys = [np.packbits(mask).tobytes() for mask in kept]
    if new := {key: mask for key, mask in zip(keys, kept, strict=True) if key not in known}:
        logits = look.masked(np.array([*new.values()]), masking)
        known |= zip(new, (logits.argmax(axis=1) == label) & logits.any(axis=1), strict=True)
    return np.array([known[key] for key in keys])
