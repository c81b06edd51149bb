"""What an auditor reads row by row: every prediction, and the most confident errors."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from cave.model import DEFAULT_CONCEPTS
from cave.photos.decoding import Photo
from cave.pictures.overlay import add_legend, draw_overlay
from cave_training.data.dataset import Object
from cave_training.evaluation.subject import BASELINE, CAVE, Scores, Trial

GALLERY = 12


@dataclass(frozen=True)
class Mistake:
    caption: str
    picture: Image.Image


def predictions(trial: Trial, scores: Scores, root: Path) -> list[dict[str, Any]]:
    """`predicted` has the highest logit; `label` is what the service says, and may be empty."""
    subject, logits, right = trial.subject, scores.logits[CAVE], scores.right()
    probabilities = subject.calibration.probabilities(logits)
    recognised = subject.calibration.recognises(scores.recognition)
    rows = []
    for i, item in enumerate(trial.objects):
        predicted = subject.classes[logits[i].argmax()] if logits[i].any() else ""
        row = {"image": _path(item, root), "class": item.label, **item.box._asdict()} | {
            "predicted": predicted,
            "correct": int(right[i]),
            "label": predicted if recognised[i] else "",
            "confidence": round(float(probabilities[i].max()), 4),
            "recognition": round(float(scores.recognition[i]), 4),
        }
        if BASELINE in scores.logits:
            row["baseline"] = subject.classes[scores.logits[BASELINE][i].argmax()]
        names = (f"logit_{name}" for name in subject.classes)
        rows.append(row | dict(zip(names, logits[i].round(4).tolist(), strict=True)))
    return rows


def confident_errors(
    trial: Trial, scores: Scores, root: Path, names: Mapping[str, Sequence[str]]
) -> list[Mistake]:
    """Each is explained for the class that wrongly won."""
    subject, right = trial.subject, scores.right()
    confidence = subject.calibration.probabilities(scores.logits[CAVE]).max(axis=1)
    mistakes = []
    for i in [i for i in np.argsort(-confidence) if not right[i]][:GALLERY]:
        item = trial.objects[i]
        reading = subject.engine.read(Photo(item.scene.path), item.box)
        frame, label = reading.frame, int(reading.match.logits.argmax())
        said, parts = subject.classes[label], reading.match.contributions[label]
        top = [int(k) for k in np.argsort(-parts)[:DEFAULT_CONCEPTS] if parts[k]]
        maps = [frame.to_view(values)[0] for values in subject.engine.maps(reading, label, top)]
        overlay = draw_overlay(reading.view, dict(zip(top, maps, strict=True)))
        corners = (
            (np.reshape(item.box, (2, 2)) - frame.region[:2]) * overlay.width / frame.region.width
        )
        ImageDraw.Draw(overlay).rectangle(corners.ravel().tolist(), outline="white")
        rows = [
            (k, names[said][k] if names else f"concept {k}", parts[k] / parts.sum()) for k in top
        ]
        title = f"{said} ({confidence[i]:.0%} sure)" if top else "Nothing matched"
        picture = add_legend(overlay, title, f"Labelled as {item.label}.", rows)
        mistakes.append(
            Mistake(f"{_path(item, root)}, box {','.join(map(str, item.box))}", picture)
        )
    return mistakes


def _path(item: Object, root: Path) -> str:
    return Path(os.path.relpath(item.scene.path, root.resolve())).as_posix()
