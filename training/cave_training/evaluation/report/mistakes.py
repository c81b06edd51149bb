"""What an auditor reads row by row: every prediction, and the most confident errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from cave.answers import Decision
from cave.bundle.reading import Atlas
from cave.close_ups.engine import CloseUpReading
from cave.engine import Engine
from cave.findings import findings_of
from cave.options import DEFAULT_CONCEPTS
from cave.photos.decoding import Photo
from cave.pictures.encoding import data_uri
from cave.pictures.overlay import draw_findings, draw_overlay
from cave.pictures.palette import colour
from cave.pictures.sheet import enlarged
from cave.scorecard import Scorecard
from cave.verdict import concepts_of, parts_of
from cave_training.data.dataset import Dataset, Object, evenly
from cave_training.data.defects import kind_of
from cave_training.data.masks import read_masks
from cave_training.evaluation.trial import OWN, Scores, Trial
from cave_training.features.views import read_object
from cave_training.methods.protocol import BASELINE
from cave_training.pages import Shown

GALLERY = 12


def predictions(
    objects: Sequence[Object],
    classes: Sequence[str],
    scores: Scores,
    decisions: Sequence[Decision],
    dataset: Dataset,
) -> list[dict[str, Any]]:
    """Return a row per object. `predicted` is the top class, `label` the served one or empty."""
    logits, right = scores.logits[OWN], scores.right()
    rows = []
    for i, item in enumerate(objects):
        predicted = classes[logits[i].argmax()] if logits[i].any() else ""
        row = {
            "image": dataset.name_of(item.photo),
            "class": kind_of(item),
            **item.box._asdict(),
        } | {
            "predicted": predicted,
            "correct": int(right[i]),
            "label": predicted if scores.recognised[i] else "",
            "confidence": round(float(scores.confidence[i]), 4),
            "recognition": round(float(scores.recognition[i]), 4),
        }
        if decisions:
            row["decision"] = decisions[i].outcome
        if BASELINE in scores.logits:
            row["baseline"] = classes[scores.logits[BASELINE][i].argmax()]
        names = (f"logit_{name}" for name in classes)
        rows.append(row | dict(zip(names, logits[i].round(4).tolist(), strict=True)))
    return rows


def confident_errors(
    trial: Trial, engine: Engine, atlas: Atlas, scores: Scores, dataset: Dataset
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
        if isinstance(reading, CloseUpReading):
            card, page = Scorecard(reading, atlas, label), atlas[label]
            own = card.described(parts_of(concepts_of(reading, page, label), page))
            shown = shown._replace(card=card.illustrated(own))
        mistakes.append((f"Labelled as {item.label}: {place}", shown))
    return mistakes


def wrong_decisions(
    objects: Sequence[Object], decisions: Sequence[Decision], engine: Engine, dataset: Dataset
) -> list[tuple[str, Shown]]:
    """Draw the defects that passed, and then the normal photos that were rejected."""
    normal, mistakes = engine.head.classes[engine.head.normal or 0], []
    pairs = [(item, each.outcome) for item, each in zip(objects, decisions, strict=True)]
    passed = [item for item, outcome in pairs if outcome == "pass" and item.label != normal]
    rejected = [item for item, outcome in pairs if outcome == "reject" and item.label == normal]
    for title, items in ("Passed", passed), ("Rejected", rejected):
        for item in evenly(items, 2 * GALLERY):
            reading = read_object(engine, item)
            picture, _ = enlarged(reading.view, {})
            if item.outlined:
                mask = Image.fromarray(read_masks(item).whole).convert("L").resize(picture.size)
                near = mask.point(lambda level: 255 * bool(level)).filter(ImageFilter.MaxFilter(9))
                picture.paste("yellow", mask=near.filter(ImageFilter.FIND_EDGES))
            findings = findings_of(engine.head, reading, Photo(item.photo.path))
            draw_findings(picture, findings or (), reading.frame.region)
            caption = f"Labelled as {kind_of(item)}: {dataset.name_of(item.photo)}"
            mistakes.append((caption, Shown(data_uri(picture, "JPEG"), title, [])))
    return mistakes
