import numpy as np
import pytest

from cave.matching import Calibration, Dictionary
from cave.photos.box import Box
from cave.photos.decoding import Photo
from tests.support.photos import blobs

CONCEPTS = np.array([[[1, 0, 0], [0, 1, 0]], [[-1, 0, 0], [0, -1, 0]]], np.float32)
# Four cells, not of unit length. Their best cosines are 1, 0.8, 0.8 and (for the last) 0.6.
CELLS = np.array([[5, 0, 0], [3, 4, 0], [-8, 0, 6], [0, -3, 4]], np.float32).T.reshape(3, 1, 4)
ALL = np.ones((1, 4), bool)


def test_each_cell_pays_only_its_one_best_concept():
    match = Dictionary(CONCEPTS, np.zeros((0, 3), np.float32)).match(CELLS, ALL)
    assert match.winners.tolist() == [[0, 1, 2, 3]]
    assert match.contributions == pytest.approx(np.array([[1, 0.9], [0.9, 0.8]]) / 4)
    assert match.logits == pytest.approx([1.9 / 4, 1.7 / 4])


def test_background_wins_cells_and_pays_nobody():
    match = Dictionary(CONCEPTS, np.float32([[0, 0, 1]])).match(CELLS, ALL)
    assert match.winners.tolist() == [[0, 1, 2, -1]]
    assert match.logits == pytest.approx([1.9 / 4, 0.9 / 4])


def test_only_counted_cells_pay_and_divide():
    counted = np.array([[False, True, True, False]])
    match = Dictionary(CONCEPTS, np.zeros((0, 3), np.float32)).match(CELLS, counted)
    assert match.contributions == pytest.approx(np.array([[0, 0.9], [0.9, 0]]) / 2)


def test_a_cell_of_zeros_stays_finite():
    match = Dictionary(CONCEPTS, np.zeros((0, 3), np.float32)).match(0 * CELLS, ALL)
    assert match.logits.sum() == pytest.approx(0.5)


def test_probabilities_by_hand():
    calibration = Calibration(power=2, floor=0.1, threshold=0.2)
    assert calibration.probabilities(np.array([0.2, 0, 0])) == pytest.approx(
        [9 / 11, 1 / 11, 1 / 11]
    )
    assert calibration.recognises(np.array([0, 0.19, 0.2])).tolist() == [False, False, True]


def test_recognition_is_the_lead_in_the_clearest_cells_whatever_the_objects_size():
    dictionary = Dictionary(np.eye(3)[:2, None], np.eye(3)[2:])
    scores = []
    for cells in (3, 6, 50):
        features = np.tile([0.0, 0, 1], (100, 1))
        features[:cells] = 0.8, 0.6, 0
        scores.append(dictionary.match(features.T[:, None], np.ones((1, 100), bool)).recognition)
    assert scores == pytest.approx([0.1, 0.2, 0.2])


def test_the_graph_matches_as_numpy_does(tiny):
    reading = tiny.engine.read(Photo(blobs(0)), Box(0, 0, 96, 64))
    slow = tiny.engine.dictionary.match(reading.forward.features, reading.frame.counted())
    assert np.array_equal(reading.match.winners, slow.winners)
    assert reading.match.contributions == pytest.approx(slow.contributions, abs=1e-6)
    assert 0 < reading.match.recognition == pytest.approx(slow.recognition, abs=1e-6)
