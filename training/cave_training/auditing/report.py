"""Find the concepts that look like shortcuts, and the mislabelled or duplicated photos."""

import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field
from scipy.stats import median_abs_deviation

from cave.bundle.reading import Bundle
from cave.close_ups.head import CloseUpHead
from cave.photos.decoding import Photo
from cave.pictures.encoding import data_uri
from cave.progress import track
from cave.terminal import printable
from cave_training.auditing.photo_faults import likely_wrong_labels, near_duplicates
from cave_training.auditing.surroundings import worth_of_corners
from cave_training.auditing.suspects import (
    LEAST_PHOTOS,
    Observations,
    Usage,
    likeness,
    observe,
    suspicion,
)
from cave_training.data import sampling
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset, Object
from cave_training.data.groups import group_numbers
from cave_training.data.reader import read_dataset, short_name
from cave_training.data.source import Source
from cave_training.data.training_photos import TrainingPhotos
from cave_training.errors import DataError
from cave_training.folders import page_folder
from cave_training.pages import Result, render

SHOWN = 5  # The printed summary lists this many suspects.
MARKED_IN, MARKED = 0.5, 3.0  # A marking in this share of a class's photos is this suspicious.
MOST_SUSPECTS = 40  # The report lists at most this many suspects.
MOST_SHOWN = 30  # The page shows at most this many wrong labels, and as many near-duplicates.
PATCHES = 6, 3  # for a suspect, and for any other concept
THUMBNAIL = 140


class Suspect(BaseModel):
    id: str
    class_: str = Field(alias="class")
    name: str
    reason: str
    suspicion: float
    share: float  # of its class's score
    if_off: dict[str, int | float]
    files: list[str]  # the photos that show it best


class Audit(Result):
    folder = partial(page_folder, name="audit")

    version: Literal[1] = 1
    model: dict[str, str]
    data: str
    objects: int
    suspects: list[Suspect]  # the most suspect first
    wrong_labels: list[dict[str, Any]]
    duplicates: list[dict[str, Any]]
    notes: list[str]

    def __str__(self) -> str:
        lines = [printable(f"{each.id}: {each.reason}") for each in self.suspects[:SHOWN]]
        counts = len(self.suspects), len(self.wrong_labels), len(self.duplicates)
        lines.append("Suspects: {}. Likely wrong labels: {}. Near-duplicates: {}.".format(*counts))
        return "\n".join([*map(printable, self.notes), *lines])


def audit(bundle: Bundle, data: Source, out: Path | None, command: list[str]) -> Audit:
    """Audit a model and its data. `command` is the edit that the page offers, less its concepts."""
    dataset = read_dataset(replace(data, with_copies=True))  # The audit lists those.
    if out:
        page_folder(out, "audit").check(True, dataset.files)
    seen_by_model, classes = TrainingPhotos.by(bundle, dataset), bundle.manifest.classes
    dataset = sampling.as_read_by(dataset, bundle.manifest)
    if not (known := [item for item in dataset.objects if item.label in classes]):
        raise DataError(f"{data.path} has no object of the classes {', '.join(classes)}")
    # What is switched off must not be chosen on the photos that will measure it.
    studied = {item for item in known if item.photo.split == TRAIN} or set(known)
    if seen_by_model and any(item.photo in seen_by_model for item in studied):
        if not dataset.objects_in(VAL):
            dataset = seen_by_model.resplit(dataset)
        known = [item for item in dataset.objects if item.label in classes]
        studied = {item for item in known if item.photo.split in (TRAIN, HELD_OUT)}
    seen = observe(bundle.start(), list(dataset.objects), studied)

    concepts = rated_concepts(bundle, seen, dataset)
    suspects = sorted((c for c in concepts if c["reason"]), key=lambda c: -c["suspicion"])
    suspects = suspects[:MOST_SUSPECTS]
    wrong, twins = likely_wrong_labels(seen), near_duplicates(dataset)
    labels = [item.label for item in seen.objects]
    groups = group_numbers(seen.objects)
    found = {
        "model": {"name": bundle.manifest.name, "version": bundle.manifest.version},
        "data": short_name(data.path),
        "objects": len(studied),
        "suspects": suspects,
        "wrong_labels": [_photo(d.item, dataset) | {"likelier": d.likelier} for d in wrong],
        "duplicates": [
            {"photos": [_photo(item, dataset) for item in pair], "likeness": round(alike, 3)}
            for *pair, alike in twins
        ],
        "notes": [*dataset.notes, *worth_of_corners(seen.corners, labels, groups)],
    }
    for each in track(concepts, "Cutting patches"):
        each |= _pictures(each["usage"], PATCHES[not any(each is s for s in suspects)], dataset)
    page = render(
        "audit.html",
        found=found,
        suspects=suspects,
        others=[each for each in concepts if not any(each is s for s in suspects)],
        thumbnails=[_thumbnail(each.item) for each in wrong[:MOST_SHOWN]],
        twins=[(_thumbnail(one), _thumbnail(other)) for one, other, _ in twins[:MOST_SHOWN]],
        command=shlex.join(command),
        quote=shlex.quote,
    )
    return Audit.model_validate(found).with_files(lambda: {"audit.html": page}, dataset.files)


def rated_concepts(bundle: Bundle, seen: Observations, dataset: Dataset) -> list[dict[str, Any]]:
    alike = [likeness(h) for own in seen.usages for h in own if len(h.places) >= LEAST_PHOTOS]
    usual, spread = np.median(alike or 0), median_abs_deviation(alike or [0], scale="normal")
    rows, marking = [], bundle.head.finder.marking if isinstance(bundle.head, CloseUpHead) else None
    for page, usages in zip(bundle.atlas, seen.usages, strict=True):
        for index, (facts, usage) in enumerate(zip(page.concepts, usages, strict=True)):
            if facts.off or not usage.shares:
                continue
            score, reason = suspicion(usage, float(usual), max(float(spread), 0.02)) or (0.0, "")
            if index == marking and np.mean(np.array(usage.shares) > 0) >= MARKED_IN:
                found = f"{np.count_nonzero(usage.shares)} of {len(usage.shares)} photos"
                score, reason = MARKED, f"It is a small mark that is nearly identical in {found}."
            rows.append(
                {
                    "id": f"{page.name}/{index}",
                    "class": page.name,
                    "name": facts.name,
                    "reason": reason,
                    "suspicion": round(score, 3),
                    "share": round(float(np.mean(usage.shares)), 4),
                    "if_off": {
                        "score_lost": round(float(np.mean(usage.drops)), 4),
                        "broken": int(usage.broken),
                        "fixed": int(usage.fixed),
                    },
                    "files": [dataset.name_of(s) for s in usage.examples.best(PATCHES[0])],
                    "usage": usage,
                }
            )
    return rows


def _pictures(usage: Usage, most: int, dataset: Dataset) -> dict[str, Any]:
    patches = [
        (dataset.name_of(photo), data_uri(usage.examples.ringed(photo), "JPEG", 70))
        for photo in usage.examples.best(most)
    ]
    where = np.sum(usage.places, axis=0) if usage.places else np.zeros((1, 1))
    shades = 255 - where[..., None] / max(where.max(), 1e-12) * np.array([42, 161, 255])
    return {"patches": patches, "where": data_uri(Image.fromarray(shades.astype(np.uint8)), "PNG")}


def _photo(item: Object, dataset: Dataset) -> dict[str, Any]:
    facts = {"image": dataset.name_of(item.photo), "class": item.label}
    return facts | {"box": list(item.box), "split": item.photo.split}


def _thumbnail(item: Object) -> str:
    width, height = (max(1, side * THUMBNAIL // max(item.box.size)) for side in item.box.size)
    return data_uri(Photo(item.photo.path).crop(item.box, (width, height)), "JPEG", 75)
