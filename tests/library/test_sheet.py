"""The picture with its legend."""

from dataclasses import replace

import numpy as np

from cave.answers import FoundObject
from cave.photos.box import Box
from cave.pictures.palette import rgb
from tests.support.photos import blobs, motorbike


def shows(picture, concept):
    return (np.asarray(picture) == rgb(concept.index)).all(axis=2).sum() > 50


def test_concepts_of_one_name_share_the_strongest_ones_colour(tiny):
    answer = tiny.explain(blobs(0, (200, 150)), concepts=2, threshold=0)
    first, second = answer.concepts
    assert shows(answer.picture(), first) and shows(answer.picture(), second)
    twins = replace(answer, concepts=(first, replace(second, name=first.name)))
    assert shows(twins.picture(), first) and not shows(twins.picture(), second)
    verified = replace(twins, concepts=tuple(replace(c, effect=0.0) for c in twins.concepts))
    assert shows(verified.picture(), second)


def test_a_box_that_is_too_small_to_judge_is_drawn_without_reasons(model):
    answer = model.explain(motorbike(), box=(400, 250, 430, 280))
    assert answer.concepts and not any(shows(answer.picture(), c) for c in answer.concepts)


def test_found_objects_are_boxed_and_listed(tiny):
    answer = tiny.explain(blobs(0, (200, 150)), threshold=0)
    found = FoundObject(Box(50, 40, 150, 120), "cup", 0.9, (), None)
    plain, boxed = answer.picture(), replace(answer, objects=(found,)).picture()
    assert boxed.height > plain.height
    left = [
        np.asarray(each)[120:280, 120].min() for each in (plain, boxed)
    ]  # at 2.4 times its size
    assert left[0] < 255 == left[1]


def test_a_part_keeps_its_badge_and_colour_when_its_strongest_concept_is_hidden(model):
    before = model.classify(motorbike())
    part = next(each for each in before.parts if len(each.concepts) > 1)
    after = model.classify(motorbike(), hide=part.concepts[0])
    marks = [{p.name: (p.badge, p.colour) for p in answer.parts} for answer in (before, after)]
    assert part.name in marks[1] and all(marks[0].get(k, v) == v for k, v in marks[1].items())
