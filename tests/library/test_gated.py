"""The gated head, against a loop over cells and a case that is worked by hand."""

import math

import numpy as np
import pytest

from cave.arrays import unit
from cave.head.gated import GatedHead
from cave.head.pooled import shares_of


def random_head(seed, channels=6):
    random = np.random.default_rng(seed)

    def some(*shape):
        return random.normal(size=(*shape, channels)).astype(np.float32)

    weights = {"gate": 2 * some(), "pull": np.float32([-1.5]), "usual": unit(some(4))}
    weights |= {"parts": some(2), "known": unit(some(5)), "readout": some(3), "means": some(3)}
    weights["bias"] = np.float32([0.1, -0.2, 0])
    parts = unit(some(3))[[0, 1, 2, 0, 1, 2]]
    head = GatedHead(["a", "b", "c"], parts, np.array([0, 0, 0, 1, 1, 2]), weights=weights)
    return head, some(4, 5).transpose(2, 0, 1), random.random((4, 5)) < 0.8


def oracle(head, features, counted):
    w, odds = head.weights, {}
    for y, x in np.argwhere(counted).tolist():
        cell = tuple(features[:, y, x] / math.hypot(*features[:, y, x]))
        usual, typical = (max(row @ cell for row in w[name]) for name in ("usual", "parts"))
        odds[cell] = math.exp(w["gate"] @ cell + w["pull"][0] * usual + typical)
    floor = 0.1 * sum(v * v for v in odds.values()) / sum(odds.values())
    odds = {cell: max(v - floor, 0) for cell, v in odds.items()}
    found = [[0.0] * len(rows) for rows in head.rows]
    for cell, v in odds.items():
        for label, own in enumerate(found):
            score = min(max(w["readout"][label] @ cell + w["bias"][label], 0), 1)
            own[np.argmax(head.concepts(label) @ cell)] += score * v / sum(odds.values())
    return found


@pytest.mark.parametrize("seed", range(5))
def test_contributions_are_the_oracles_and_the_cells_payments_add_up_to_them(seed):
    head, features, counted = random_head(seed)
    match = head.match(features, counted)
    for label, wanted in enumerate(oracle(head, features, counted)):
        assert match.contributions[label] == pytest.approx(wanted, abs=1e-5)
        paid = [match.paid_to(label)[match.cells(label, n)].sum() for n in range(len(wanted))]
        assert paid == pytest.approx(wanted, abs=1e-5)
    assert match.gate.sum() == pytest.approx(1) and not match.gate[~counted].any()


def test_a_faint_cell_counts_for_nothing():
    # The shares are 6 : 3 : 0.2, whose usual one is 45.04 / 9.2, so each loses 0.4896.
    shares = shares_of(np.log([6, 3, 0.2, 50]), np.array([True, True, True, False]))
    assert shares == pytest.approx([5.5104 / 8.0208, 2.5104 / 8.0208, 0, 0], abs=1e-4)


def test_the_cells_of_a_part_that_is_switched_off_pay_it_nothing():
    head, features, counted = random_head(1)
    before = head.match(features, counted)
    index = int(before.contributions[0].argmax())
    after = head.switched_off(0, index).match(features, counted)
    assert after.contributions[0][index] == 0
    assert not after.paid_to(0)[before.cells(0, index)].any()


def test_a_dropped_class_s_photo_is_a_stranger_and_the_other_logits_stay():
    head, features, counted = random_head(0)
    before = head.match(features, counted)
    top = int(before.logits.argmax())
    after = head.without(top).match(features, counted)
    assert after.logits == pytest.approx(np.delete(before.logits, top))
    assert before.recognition > 0 == after.recognition
