"""Measure how often the viewpoint that `pose` estimates is near the labelled one."""

from dataclasses import replace

import numpy as np

from cave.bundle.reading import Bundle
from cave.close_ups.engine import CloseUpReading
from cave.close_ups.viewpoints import azimuth_of, layout_of
from cave.engine import Engine
from cave.geometry.camera import Pose
from cave.geometry.pose import estimate_pose
from cave_training.evaluation.conditions import CLEAN
from cave_training.evaluation.figures import Results, proportion
from cave_training.evaluation.trial import Trial

NEAR = 30  # degrees


def measure_pose(trial: Trial, engine: Engine, results: Results, bundle: Bundle) -> None:
    whole = [item for item in trial.objects if item.pose and not (item.truncated or item.rough)]
    compasses = {page.name: page.compass for page in bundle.atlas if page.compass is not None}
    whole = [item for item in whole if item.label in {*bundle.volumes, *compasses}]
    if not whole or bundle.manifest.poses == "none":
        results.skipped["pose"] = "it needs viewpoints, both in the data and in training"
        return
    hits = []
    for item, reading in trial.readings(engine, whole, CLEAN, "Estimating viewpoints"):
        assert item.pose
        if isinstance(reading, CloseUpReading):  # It estimates only the azimuth.
            azimuth = azimuth_of(compasses[item.label] @ layout_of(reading.found).ravel())
            hits.append(
                pose_error(item.label, item.pose, replace(item.pose, azimuth=azimuth)) < NEAR
            )
            continue
        volume = bundle.volumes[item.label][:2]
        found, _ = estimate_pose(reading.features, reading.frame, item.box, *volume)
        hits.append(pose_error(item.label, item.pose, found) < NEAR)
    results.figures["pose"] = proportion(hits)


def pose_error(label: str, truth: Pose, found: Pose) -> float:
    """Return the angle between two poses. A bottle has no azimuth, and a table has two."""
    alike = {"bottle": [found.azimuth], "diningtable": [truth.azimuth, truth.azimuth + 180]}
    options = [replace(truth, azimuth=azimuth) for azimuth in alike.get(label, [truth.azimuth])]
    trace = max((option.rotation() * found.rotation()).sum() for option in options)
    return float(np.degrees(np.arccos(np.clip((trace - 1) / 2, -1, 1))))
