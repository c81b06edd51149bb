from dataclasses import replace

import numpy as np
import pytest

from cave.arrays import unit
from cave.head.calibration import Calibration
from cave.head.match import BACKGROUND
from cave.head.matching import MatchingHead

CONCEPTS = np.array([[[1, 0, 0], [0, 1, 0]], [[-1, 0, 0], [0, -1, 0]]], np.float32)
# Four cells, not of unit length. Their best cosines are 1, 0.8, 0.8 and (for the last) 0.6.
CELLS = np.array([[5, 0, 0], [3, 4, 0], [-8, 0, 6], [0, -3, 4]], np.float32).T.reshape(3, 1, 4)
ALL = np.ones((1, 4), bool)
PLAIN = MatchingHead.of(["a", "b"], list(CONCEPTS), np.zeros((0, 3), np.float32))


def test_each_cell_pays_only_its_one_best_concept():
    match = PLAIN.match(CELLS, ALL)
    assert (match.labels.tolist(), match.concepts.tolist()) == ([[0, 0, 1, 1]], [[0, 1, 0, 1]])
    assert np.array(match.contributions) == pytest.approx(np.array([[1, 0.9], [0.9, 0.8]]) / 4)
    assert match.logits == pytest.approx([1.9 / 4, 1.7 / 4])


def test_background_wins_cells_and_pays_nobody():
    match = MatchingHead.of(["a", "b"], list(CONCEPTS), np.float32([[0, 0, 1]])).match(CELLS, ALL)
    assert match.labels.tolist() == [[0, 0, 1, BACKGROUND]]
    assert match.logits == pytest.approx([1.9 / 4, 0.9 / 4])


def test_only_counted_cells_pay_and_divide():
    counted = np.array([[False, True, True, False]])
    match = PLAIN.match(CELLS, counted)
    assert np.array(match.contributions) == pytest.approx(np.array([[0, 0.9], [0.9, 0]]) / 2)


def test_a_cell_of_zeros_stays_finite():
    match = PLAIN.match(0 * CELLS, ALL)
    assert match.logits.sum() == pytest.approx(0.5)


def test_probabilities_by_hand():
    calibration = Calibration(power=2, floor=0.1, threshold=0.2)
    assert calibration.probabilities(np.array([0.2, 0, 0])) == pytest.approx(
        [9 / 11, 1 / 11, 1 / 11]
    )
    assert calibration.recognises(np.array([0, 0.19, 0.2])).tolist() == [False, False, True]


def test_recognition_is_the_lead_in_the_clearest_cells_whatever_the_objects_size():
    head = MatchingHead.of(["a", "b"], list(np.eye(3)[:2, None]), np.eye(3)[2:])
    scores = []
    for cells in (3, 6, 50):
        features = np.tile([0.0, 0, 1], (100, 1))
        features[:cells] = 0.8, 0.6, 0
        scores.append(head.match(features.T[:, None], np.ones((1, 100), bool)).recognition)
    assert scores == pytest.approx([0.1, 0.2, 0.2])


def test_doubt_between_two_classes_need_not_count_against_recognition():
    head = MatchingHead.of(["a", "b"], list(np.eye(3)[:2, None]), np.eye(3)[2:])
    cell, counted = np.reshape([7.0, 6, -6], (3, 1, 1)), ALL[:, :1]
    assert head.match(cell, counted).recognition == pytest.approx(1 / 11)
    head = replace(head, calibration=head.calibration.model_copy(update={"score": "background"}))
    assert head.match(cell, counted).recognition == pytest.approx(13 / 11)


def test_owners_may_come_in_any_order_and_classes_in_any_size():
    head = MatchingHead(["a", "b"], CONCEPTS.reshape(4, 3), np.array([1, BACKGROUND, 0, 1]))
    match = head.match(CELLS, ALL)
    assert [parts.tolist() for parts in match.contributions] == [
        pytest.approx([0.9 / 4]),
        pytest.approx([1 / 4, 0.8 / 4]),
    ]
    assert match.cells(1, 1).tolist() == [[False, False, False, True]]
    assert match.strongest(1) == [0, 1] and match.lead(1, 0) == pytest.approx(1)


def test_payment_by_lead_by_hand():
    """The best rivals' cosines are 0, 0 and 0.6, and background wins the last cell."""
    head = MatchingHead.of(["a", "b"], list(CONCEPTS), np.float32([[0, 0, 1]]))
    head = replace(head, payment="lead")
    match = head.match(CELLS, ALL)
    assert np.array(match.contributions) == pytest.approx(np.array([[0.5, 0.4], [0.1, 0]]) / 4)
    assert head.directions(match.nearest)[0, 2].tolist() == [-1, 0, -1]


def test_the_largest_lead_pays_1_even_with_no_rival():
    for concepts in ([[[1, 0, 0]], [[-1, 0, 0]]], [[[1, 0, 0]]]):
        head = MatchingHead.of(
            ["a", "b"][: len(concepts)], list(np.float32(concepts)), np.zeros((0, 3))
        )
        match = replace(head, payment="lead").match(CELLS[..., :1], ALL[:, :1])
        assert match.logits[0] == pytest.approx(1)


def test_with_a_part_gate_the_directions_are_the_gradient_of_what_a_cell_pays():
    random = np.random.default_rng(0)
    vectors, cells = unit(random.normal(size=(7, 6))), unit(random.normal(size=(6, 1, 40)), axis=0)
    head = MatchingHead.of(["a", "b"], [vectors[:3], vectors[3:6]], vectors[6:])
    head = replace(head, payment="lead").with_parts({"a": ["x", "x", "y"]})
    turn = random.normal(size=cells.shape)
    turn = 1e-3 * (turn - cells * (turn * cells).sum(axis=0))  # It keeps each cell's length.
    before, match, after = (
        head.match(cells + n * turn, np.ones((1, 40), bool)) for n in (-1, 0, 1)
    )
    slopes = (head.directions(match.nearest, cells) * turn.transpose(1, 2, 0)).sum(axis=2)
    paying = match.payments > 0
    assert 5 < (match.nearest.purity[paying] < 1).sum() < paying.sum()
    assert 40 * (after.payments - before.payments)[paying] == pytest.approx(
        slopes[paying], abs=1e-5
    )
