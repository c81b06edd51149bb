"""What an auditor reads row by row: every prediction, and the most confident errors."""

from typing import Any

import numpy as np
from PIL import ImageDraw

from cave.engine import Engine
from cave.options import DEFAULT_CONCEPTS
from cave.pictures.encoding import data_uri
from cave.pictures.overlay import draw_overlay
from cave.pictures.palette import colour
from cave.pictures.sheet import enlarged
from cave_training.data.dataset import Dataset
from cave_training.evaluation.trial import OWN, Scores, Trial
from cave_training.features.views import read_object
from cave_training.methods.protocol import BASELINE
from cave_training.pages import Shown

GALLERY = 12


def predictions(trial: Trial, scores: Scores, dataset: Dataset) -> list[dict[str, Any]]:
    """Return a row per object. `predicted` is the top class, `label` the served one or empty."""
    classes, logits, right = trial.method.classes, scores.logits[OWN], scores.right()
    rows = []
    for i, item in enumerate(trial.objects):
        predicted = classes[logits[i].argmax()] if logits[i].any() else ""
        row = {"image": dataset.name_of(item.photo), "class": item.label, **item.box._asdict()} | {
            "predicted": predicted,
            "correct": int(right[i]),
            "label": predicted if scores.recognised[i] else "",
            "confidence": round(float(scores.confidence[i]), 4),
            "recognition": round(float(scores.recognition[i]), 4),
        }
        if BASELINE in scores.logits:
            row["baseline"] = classes[scores.logits[BASELINE][i].argmax()]
        names = (f"logit_{name}" for name in classes)
        rows.append(row | dict(zip(names, logits[i].round(4).tolist(), strict=True)))
    return rows


def confident_errors(
    trial: Trial, engine: Engine, scores: Scores, dataset: Dataset
) -> list[tuple[str, Shown]]:
    """Draw the most confident errors, each explained for the class that wrongly won."""
    classes, right, confidence = trial.method.classes, scores.right(), scores.confidence
    mistakes = []
    for i in [i for i in np.argsort(-confidence) if not right[i]][:GALLERY]:
        item = trial.objects[i]
        reading = read_object(engine, item, traceable=True)
        frame, label = reading.frame, int(reading.match.logits.argmax())
        said, parts = classes[label], reading.match.contributions[label]
        top = reading.match.strongest(label, DEFAULT_CONCEPTS)
        maps = [frame.to_view(values)[0] for values in engine.maps(reading, label, top)]
        overlay = draw_overlay(*enlarged(reading.view, dict(zip(top, maps, strict=True))))
        corners = (
            (np.reshape(item.box, (2, 2)) - frame.region[:2]) * overlay.width / frame.region.width
        )
        ImageDraw.Draw(overlay).rectangle(corners.ravel().tolist(), outline="white")
        name = engine.head.name
        rows = [(k, colour(k), name(label, k), float(parts[k] / parts.sum())) for k in top]
        title = f"{said} ({confidence[i]:.0%} sure)" if top else "Nothing matched"
        place = f"{dataset.name_of(item.photo)}, box {','.join(map(str, item.box))}"
        shown = Shown(data_uri(overlay, "JPEG"), title, rows)
        mistakes.append((f"Labelled as {item.label}: {place}", shown))
    return mistakes
