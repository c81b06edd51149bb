"""Turn one reading into what an answer lists: the verdict, and a class's concepts and parts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cave.answers import Concept, Decision, Part, Recognition
from cave.arrays import Floats
from cave.bundle.atlas import ClassAtlas
from cave.contrast import around_best
from cave.engine import Reading
from cave.head.base import Head
from cave.photos.box import Box
from cave.pictures.palette import colour
from cave.what_if import part_id


class Verdict(NamedTuple):
    label: str | None
    nearest: int  # the class with the highest logit, or the most similar if none has any
    confidence: float
    recognition: Recognition
    logits: dict[str, float]
    probabilities: dict[str, float]
    similarities: dict[str, float]


def judge(head: Head, reading: Reading) -> Verdict:
    match, calibration = reading.match, head.calibration
    logits, similarities = match.logits, head.similarities(reading.features, match)
    probabilities = calibration.probabilities(logits)
    nearest = int((logits if logits.any() else similarities).argmax())
    if match.won_by(nearest).any():
        paid = match.paid_to(nearest)
        where = reading.grid.bounds(paid >= paid.max() / 2)
    else:
        cosines = head.cosines(reading.features)[:, head.rows[nearest]].max(axis=1)
        where = around_best(reading, cosines.reshape(match.counted.shape), match.counted)
    name, score = head.classes[nearest], match.recognition
    return Verdict(
        name if calibration.recognises(np.array(score)) else None,
        nearest,
        float(probabilities.max()),
        Recognition(score, calibration.threshold, name, where, match.too_small),
        *(
            dict(zip(head.classes, values.tolist(), strict=True))
            for values in (logits, probabilities, similarities)
        ),
    )


def decide(
    head: Head,
    probabilities: Floats,
    labelled: bool,
    rate: float | None,
    alarms: float | None = None,
) -> Decision | None:
    if not (ruling := head.ruling(probabilities, labelled, rate, alarms)):
        return None
    order = np.argsort(-probabilities, kind="stable")
    return Decision(tuple(head.classes[n] for n in order[ruling.plausible[order]]), *ruling[1:])


def concepts_of(
    reading: Reading, page: ClassAtlas, label: int, count: int | None = None
) -> tuple[Concept, ...]:
    """List a class's concepts, the strongest first, without those that won nothing."""
    match, contributions = reading.match, reading.match.contributions[label]
    return tuple(
        Concept(
            id=f"{page.name}/{index}",
            index=index,
            name=page.concepts[index].name,
            part=page.concepts[index].part,
            colour=colour(index),
            contribution=float(contributions[index]),
            share=float(contributions[index] / contributions.sum()),
            box=reading.box(label, index),
            lead=match.lead(label, index),
            peak=around_best(reading, match.strengths(label, index), match.cells(label, index)),
            badge=page.badge(index),
            example=nearest_example(reading, page, label, index),
        )
        for index in match.strongest(label, count)
    )


def parts_of(concepts: Sequence[Concept], page: ClassAtlas) -> tuple[Part, ...]:
    groups = defaultdict(list)
    for concept in concepts:
        groups[concept.part or concept.index].append(concept)
    parts = [
        Part(
            name=own[0].part or own[0].name,
            contribution=sum(concept.contribution for concept in own),
            share=sum(concept.share for concept in own),
            concepts=tuple(concept.id for concept in own),
            box=Box.around([concept.box for concept in own]),
            id=part_id(page, own[0].index),
            badge=page.badge(page.first_of(own[0].index)),
            colour=colour(page.first_of(own[0].index)),
        )
        for own in groups.values()
    ]
    return tuple(sorted(parts, key=lambda part: -part.contribution))


def nearest_example(reading: Reading, page: ClassAtlas, label: int, index: int) -> int | None:
    """Find the example most like what the concept matched, or the first if none has features."""
    if not (count := page.concepts[index].examples):
        return None
    if page.patches is None:
        return 0
    return int((page.patches[index, :count] @ reading.feature(label, index)).argmax())
