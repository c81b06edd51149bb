"""The picture with its legend."""

from dataclasses import replace

import numpy as np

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
