"""A head with parts: a cell pays as far as it shows one part and no other."""

from dataclasses import replace

import numpy as np
import pytest

from cave.head.matching import MatchingHead
from tests.support.exported import assert_agrees
from tests.support.photos import blobs

AXES = np.eye(5, dtype=np.float32)
UNGATED = replace(MatchingHead.of(["boat", "bus"], [AXES[:3], AXES[3:4]], AXES[4:]), payment="lead")
HEAD = UNGATED.with_parts({"boat": ["hull", "hull", "cabin"]})
# Between the two hulls; between a hull and the cabin; and between the bus and the background.
CELLS = np.float32([[0.8, 0.6, 0, 0, 0], [0, 0.8, 0.6, 0, 0], [0, 0, 0, 0.8, 0.6]]).T[:, None]
ALL = np.ones((1, 3), bool)
UNSURE = 0.2 / 0.25


def paid(head):
    return (3 * head.match(CELLS, ALL).payments[0]).tolist()


def test_a_cell_between_two_parts_pays_less_than_one_between_two_concepts_of_a_part():
    assert paid(UNGATED) == pytest.approx([0.4, 0.4, 0.1])
    assert paid(HEAD) == pytest.approx([0.4, 0.4 * UNSURE, 0.1 * UNSURE])
    assert paid(UNGATED.with_parts({}))[0] == pytest.approx(0.4 * UNSURE)
    assert HEAD.match(CELLS, ALL).recognition == UNGATED.match(CELLS, ALL).recognition


def test_parts_follow_their_concepts_through_edits():
    turned = HEAD.reordered(0, np.array([2, 0, 1]))
    assert paid(turned) == pytest.approx(paid(HEAD))
    assert turned.match(CELLS, ALL).concepts.tolist() == [[1, 2, 0]]
    assert paid(HEAD.switched_off(1, 0).without(1)) == pytest.approx([0.4, 0.4 * UNSURE, 0])
    added = HEAD.without(1).with_class(
        "tram", np.float32([[0, 0, 0, 0.8, 0.6], [0, 0, 0, 0.6, 0.8]])
    )
    assert paid(added)[2] == pytest.approx(0.1 * 0.04 / 0.25, rel=1e-4)
    assert paid(HEAD.with_concepts([AXES[:3], AXES[3:4]])) == pytest.approx(paid(UNGATED))


def test_the_audits_forecast_is_what_switching_off_does():
    done = [HEAD.switched_off(0, n).match(CELLS, ALL).logits[0] for n in range(3)]
    assert HEAD.logits_without(CELLS, HEAD.match(CELLS, ALL), 0) == pytest.approx(done)


def test_an_exported_model_has_the_gate_and_the_score(tiny, tmp_path, monkeypatch):
    head = tiny.engine.head
    head = replace(head, calibration=head.calibration.model_copy(update={"score": "background"}))
    pairs = {
        name: [str(n // 2) for n in range(len(rows))]
        for name, rows in zip(head.classes, head.rows, strict=True)
    }
    monkeypatch.setattr(tiny, "engine", replace(tiny.engine, head=head.with_parts(pairs)))
    monkeypatch.setattr(tiny.bundle, "head", tiny.engine.head)
    assert_agrees(tiny, tmp_path / "tiny.onnx", [blobs(0, (200, 150))])
