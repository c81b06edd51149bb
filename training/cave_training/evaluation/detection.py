"""Precision and recall of `objects=true`, at an intersection over union of one half."""

from collections.abc import Sequence

from cave.engine import Engine
from cave.objects import find_objects
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.progress import track
from cave_training.data.dataset import Dataset
from cave_training.evaluation.figures import Results, proportion
from cave_training.evaluation.trial import Trial

LEAST_OVERLAP = 0.5
Labelled = tuple[str, Box]


def measure_objects(trial: Trial, engine: Engine, results: Results, dataset: Dataset) -> None:
    """Measure the precision and recall of detection on whole photos, outliers included."""
    if not any(item.outlined for item in trial.objects):
        results.skipped["objects"] = "it needs boxes"
        return
    wanted = {item.label for item in trial.objects}
    photos = [*dict.fromkeys(item.photo for item in trial.objects), *trial.outliers]
    right: list[bool] = []
    for file in track(photos, "Finding objects"):
        photo = Photo(file.path)
        whole = engine.read(photo, file.whole, traceable=False)
        found = [
            (name, reading.frame.box)
            for reading in find_objects(engine, photo, whole)
            if (name := engine.head.classes[reading.match.logits.argmax()]) in wanted
        ]
        truth = [(item.label, item.box) for item in dataset.by_photo.get(file.path, [])]
        right += judge(found, truth, dataset.ignored.get(file.path, []))
    if right:
        results.figures["objects_precision"] = proportion(right)
    results.figures["objects_recall"] = proportion(
        [rank < sum(right) for rank in range(len(trial.objects))]
    )


def judge(found: Sequence[Labelled], truth: Sequence[Labelled], ignored: list[Box]) -> list[bool]:
    """Mark each detection right or wrong. An object matches once, and ignored ones don't count."""
    left, right = list(truth), []
    for name, box in found:
        overlaps = {item: box.overlap(item[1]) for item in left if item[0] == name}
        if max(overlaps.values(), default=0) >= LEAST_OVERLAP:
            left.remove(max(overlaps, key=lambda item: overlaps[item]))
            right.append(True)
        elif all(box.overlap(other) < LEAST_OVERLAP for other in ignored):
            right.append(False)
    return right
