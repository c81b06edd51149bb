"""Measure the heatmaps' 3D consistency, localisation, coverage and conservation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

import numpy as np

from cave.arrays import Floats, Ints
from cave.photos.framing import Frame
from cave_training.data.dataset import Object
from cave_training.data.masks import Masks, part_mask, read_masks
from cave_training.evaluation.conditions import CLEAN
from cave_training.evaluation.consistency import AnyRasteriser, Footprints, faces_on_canvas
from cave_training.evaluation.figures import Figure, Results, average, resampled
from cave_training.evaluation.localisation import coverage, localisation, on_canvas
from cave_training.evaluation.parts import STRONGEST, sightings, true_parts
from cave_training.evaluation.trial import Trial

LISTED = "listed_parts"  # These parts come from a file such as parts.csv, and are mostly boxes.


def measure_maps(
    trial: Trial,
    objects: Sequence[Object],
    results: Results,
    condition: str,
    meshes: Mapping[str, AnyRasteriser] | None,
    localise: bool,
    parts_of: Mapping[str, Sequence[str | None]] | None = None,
) -> None:
    """Measure 3D-C on `meshes` and localisation from one set of maps. `parts_of` is by class."""
    rasterisers = meshes or {}
    posed = {item for item in objects if item.camera and item.label in rasterisers}
    if meshes is not None and not posed:
        results.skipped["consistency"] = "it needs viewpoints: the azimuth and elevation columns"
    objects = [o for o in objects if o in posed or (localise and (o.outlined or o.keypoints))]
    if localise and not any(item.outlined for item in objects):
        results.skipped["localisation"] = "it needs part masks, object masks or boxes"

    footprints: dict[str, dict[int, Footprints]] = defaultdict(lambda: defaultdict(Footprints))
    placement, seen = _Placement(), []
    for item, case, look in trial.looks(objects, condition, "Tracing"):
        found, masks = look.concepts(item.label), read_masks(item)
        maps = {index: each.map for index, each in found.items()}
        if localise and len(item.keypoints) + len(item.parts) >= STRONGEST:
            seen.append(sightings(item, found, look.frame, (parts_of or {}).get(item.label, ())))
        if item.camera and item in posed:
            faces = faces_on_canvas(rasterisers[item.label], item.camera, look.frame)
            for hidden in (case.hidden, masks.occluder):
                if hidden is not None:
                    faces[on_canvas(hidden, look.frame)] = -1
            for index, values in maps.items():
                footprints[item.label][index].add(values, faces)
        if localise and item.outlined:
            placement.add(item.label, maps, masks, look.frame)
        if localise and item.parts and masks.source != "parts":
            parts = [part_mask(item, part) for part in item.parts]
            listed = Masks(np.any(parts, axis=0), parts, LISTED, None)
            placement.add(item.label, maps, listed, look.frame)
    if posed:
        counts = Counter(item.label for item in objects if item in posed)
        _record_consistency(results, condition, footprints, counts)
    placement.record(results)
    if len(seen) > 1:
        results.figures["true_parts"] = average(true_parts(seen), percent=True)


def measure_conservation(
    trials: Mapping[str, Trial], results: Results, objects: Sequence[Object]
) -> None:
    """Record the conservation error |ΣR / contribution - 1| of each map, in each of `trials`."""
    errors = defaultdict(list)
    for name, trial in trials.items():
        for item, _, look in trial.looks(objects, CLEAN, "Conservation"):
            for found in look.concepts(item.label).values():
                errors[name].append(abs(float(found.map.sum(dtype=float)) / found.importance - 1))
    for name, found_errors in errors.items():
        for figure, value in (("median", np.median(found_errors)), ("worst", max(found_errors))):
            results.figures[f"conservation_{figure}.{name}"] = Figure(
                value=value, n=len(found_errors)
            )
    results.details["conservation"] = dict(errors)


def _record_consistency(
    results: Results,
    condition: str,
    footprints: Mapping[str, Mapping[int, Footprints]],
    counts: Counter[str],
) -> None:
    """Record 3D consistency, averaged over a class's concepts and then classes, as in the paper."""
    classes = {}
    for name, concepts in sorted(footprints.items()):
        found = {i: concepts[i].consistency(counts[name]) for i in sorted(concepts)}
        scored = [asdict(entry) for entry in found.values() if entry.score is not None]
        means = {
            key: float(np.mean([entry[key] for entry in scored])) if scored else None
            for key in ("score", "strict", "on_mesh")
        }
        listed = [{"index": index, **asdict(entry)} for index, entry in found.items()]
        classes[name] = {"photos": counts[name], **means, "concepts": listed}
    results.details.setdefault("consistency", {})[condition] = classes
    usable = [entry for entry in classes.values() if entry["score"] is not None]
    if not usable:
        results.skipped[f"consistency.{condition}"] = (
            "no concept is in two photos and half of its class's"
        )
        return
    for figure, key in (
        ("consistency", "score"),
        ("strict_consistency", "strict"),
        ("on_mesh", "on_mesh"),
    ):
        # A score compares pairs of photos, so it is the classes that are resampled.
        mean = average(np.array([entry[key] for entry in usable]))
        results.figures[f"{figure}.{condition}"] = mean.model_copy(update={"n": counts.total()})


class _Placement:
    """Localisation and coverage scores by label type, since a box is easier to hit than a part."""

    def __init__(self) -> None:
        # For each figure, this lists each object's class and its scores by concept.
        self._scores: dict[str, list[tuple[str, dict[int, float]]]] = defaultdict(list)

    def add(self, name: str, maps: Mapping[int, Floats], masks: Masks, frame: Frame) -> None:
        parts = [on_canvas(part, frame) for part in masks.parts]
        local = {index: localisation(values, parts) for index, values in maps.items()}
        self._scores[f"localisation.{masks.source}"].append((name, local))
        whole = on_canvas(masks.whole, frame)
        share = coverage(np.array(list(maps.values())), whole) if maps else 0.0
        source = "mask" if masks.source == "parts" else masks.source
        self._scores[f"coverage.{source}"].append((name, {0: share}))

    def record(self, results: Results) -> None:
        for figure, objects in self._scores.items():
            if any(scores for _, scores in objects):
                results.figures[figure] = resampled(_nested_mean(objects), len(objects))


def _nested_mean(objects: Sequence[tuple[str, Mapping[int, float]]]) -> Callable[[Ints], float]:
    """Return a function that averages chosen rows by concept, then by class, then overall."""
    labels = np.unique([name for name, _ in objects], return_inverse=True)[1]
    rows, concepts, values = np.array(
        [(row, *entry) for row, (_, scores) in enumerate(objects) for entry in scores.items()]
    ).T
    rows = rows.astype(int)
    pairs, groups = np.unique(np.stack([labels[rows], concepts]), axis=1, return_inverse=True)

    def mean(chosen: Ints) -> float:
        weights = np.bincount(chosen, minlength=len(objects))[rows]
        counts = np.bincount(groups, weights)
        means = np.bincount(groups, weights * values)[counts > 0] / counts[counts > 0]
        owners = np.unique(pairs[0, counts > 0], return_inverse=True)[1]
        return float(np.mean(np.bincount(owners, means) / np.bincount(owners))) if len(means) else 0

    return mean
