"""Decisions at a stated miss rate."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import cave
from cave.head.conformal import Conformal
from cave.head.inspection import InspectionHead
from cave.head.matching import MatchingHead
from cave.verdict import decide
from tests.support.photos import TINY
from tests.support.servers import serving

NAMES = ["crack", "good", "stain"]


def head_with(probabilities, labels, groups, normal=None):
    conformal = Conformal.of(np.array(probabilities), np.array(labels), np.array(groups), normal)
    kind = MatchingHead if normal is None else InspectionHead
    return kind(NAMES, np.eye(3), np.arange(3), conformal=conformal, normal=normal)


def photos(random, things):
    """Each thing is shot one to six times, with nearly the same result. Stains are hard."""
    labels = np.arange(things) % 3
    logits = random.normal(size=(things, 3)) + np.diag([2.5, 1.5, 0.3])[labels]
    groups = np.repeat(np.arange(things), random.integers(1, 7, things))
    noise = 0.1 * random.normal(size=(len(groups), 3))
    return softmax(logits[groups] + noise, axis=1), labels[groups], groups


@pytest.mark.parametrize("normal", [None, 1])
def test_the_stated_rate_holds_over_many_random_splits(normal):
    random, misses = np.random.default_rng(0), []
    for _ in range(300):
        head, (chances, labels, groups) = head_with(*photos(random, 45), normal), photos(random, 9)
        for row in np.unique(groups, return_index=True)[1]:
            found = decide(head, chances[row], True, 0.2)
            passed = found.outcome == "pass" and labels[row] != normal
            misses.append((labels[row], NAMES[labels[row]] not in found.plausible, passed))
    labels, missed, passed = np.transpose(misses)
    if normal is None:
        rates = [missed[labels == label].mean() for label in range(3)]
        assert max(rates) <= 0.2 and rates[2] > 0.1  # and not by keeping every class
    else:
        worst = max(passed[labels == label].mean() for label in (0, 2))
        assert 0.08 < worst <= 0.2 >= missed[labels == normal].mean()


def test_outcomes_by_hand():
    # At a rate of 1/4, three subjects of each side rule out only what scores under all of them.
    good = [[0.2, 0.8, 0], [0.5, 0.5, 0], [0.7, 0.3, 0]]
    bad = [[0.9, 0.1, 0], [0.6, 0.4, 0], [0.4, 0.6, 0]]
    head = head_with(good + bad, [1, 1, 1, 0, 0, 0], range(6), normal=1)
    for chance, outcome in (0.65, "pass"), (0.55, "review"), (0.35, "review"), (0.25, "reject"):
        assert decide(head, np.array([1 - chance, chance, 0]), True, 0.25).outcome == outcome
    assert decide(head, np.array([0.1, 0.9, 0]), False, 0.25).outcome == "review"
    head.conformal.check(0.25, NAMES, 1)
    with pytest.raises(cave.OptionError, match=r"at least 0\.25 .* only 3 subjects"):
        head.conformal.check(0.2, NAMES, 1)


def test_the_service_decides_counts_and_refuses(png):
    model = cave.load(TINY)
    with serving(model) as client:
        reply = client.post("/classify?miss_rate=0.1", content=png)
        assert reply.status_code == 422 and "train it again" in reply.text
        labels = np.arange(19 * len(model.classes)) % len(model.classes)
        sure = Conformal(labels, np.arange(len(labels)), np.ones(len(labels)), 0.0 * labels)
        model.engine = replace(model.engine, head=replace(model.engine.head, conformal=sure))
        answer = client.post("/explain?miss_rate=0.05&threshold=0", content=png).json()
        wanted = {"plausible": [answer["label"]], "outcome": "accept", "miss_rate": 0.05}
        assert answer["decision"] == wanted and "decision is to accept" in answer["summary"]
        remote = cave.connect(str(client.base_url)).classify(png, miss_rate=0.05, threshold=9)
        assert remote.decision.outcome == "review"
        assert client.post("/classify", content=png).json()["decision"] is None
        assert 'cave_decisions_total{model="tiny",outcome="accept"' in client.get("/metrics").text
        for rate, cause in ("0.04", "at least 0.05"), ("5", "between 0 and 1"), ("nan", "between"):
            reply = client.post(f"/classify?miss_rate={rate}", content=png)
            assert reply.status_code == 422 and cause in reply.text


def test_a_rare_and_faint_kind_of_defect_keeps_the_rate():
    random, labels, passed = np.random.default_rng(0), np.repeat([0, 1, 2], [150, 40, 19]), []

    def scored(labels):
        normal = 1 / (1 + np.exp(random.normal(np.array([5, -3, 0.0])[labels])))
        return np.transpose([(1 - normal) * (labels == 0), normal, (1 - normal) * (labels != 0)])

    for _ in range(400):
        head = head_with(scored(labels), labels, np.arange(len(labels)), normal=1)
        passed.append(decide(head, scored(np.array([2]))[0], True, 0.1).outcome == "pass")
    assert 0.05 < np.mean(passed) < 0.13  # One test over all defects would pass half of them.
