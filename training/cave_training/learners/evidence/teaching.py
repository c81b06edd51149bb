"""Teach a readout some photos, or a new class, without the photos that it was fitted on.

The head remembers some of those as vectors, and the readout moves as little as it can on them.
"""

from dataclasses import replace

import numpy as np

from cave.arrays import Floats, Ints, Weights, unit
from cave.close_ups.head import CloseUpHead
from cave_training.learners.evidence.readout import SCALE, vectors_of, with_readout
from cave_training.learners.evidence.ridge import Ridge
from cave_training.learners.evidence.stages import PLAIN_RIDGE

MOST_REMEMBERED, LEVELS = 1000, 400  # photos; and steps of int8 to a unit, as values are small
ROUNDS, GROWTH = 12, 2.0  # In each round, a photo that is still wrong gains weight by this factor.
LEAD = 1.1  # over the next class and the threshold, so that a photo stays right when saved anew
WHOLE_SHARE = 0.5  # of a part's freedom to move, so that the parts still explain the most


def memory_of(weights: Weights, features: Floats, rows: Ints) -> Weights:
    vectors = vectors_of(weights, features, rows[:: 1 + (len(rows) - 1) // MOST_REMEMBERED])
    return {"memory": (vectors * LEVELS).round().clip(-127, 127).astype(np.int8)}


def taught(head: CloseUpHead, features: Floats, labels: Ints) -> CloseUpHead:
    """Correct the head by some photos' `features`. Each gains only the weight that it needs."""
    shares, found = np.ones(len(labels)), head
    pulls = np.zeros(len(labels))  # of each photo on its class's mean, which recognition uses
    for _ in range(ROUNDS):
        found = replace(head, weights=_moved(head, features, labels, shares, pulls))
        wrong, faint = np.array(
            [_faults(found, *each) for each in zip(features, labels, strict=True)]
        ).T
        if not (wrong | faint).any():
            break
        shares[wrong | faint] *= GROWTH
        pulls[faint & ~wrong] += 0.1
    return _remembering(found, features)


def with_class(head: CloseUpHead, name: str, looks: Floats, features: Floats) -> CloseUpHead:
    """Add a class, whose concepts have these `looks`, from its photos' `features`."""
    label, weights = len(head.classes), dict(head.weights)
    for key in "readout", "bias", "means":
        weights[key] = np.insert(weights[key], label, 0, axis=0)
    weights["means"][label] = vectors_of(weights, features, np.arange(len(features))).mean(axis=0)
    head = replace(head.with_class(name, looks), weights=weights)
    # However few its photos are, they weigh as much as a usual class's.
    shares = np.full(len(features), max(len(weights["memory"]) / label / len(features), 1))
    moved = _moved(head, features, np.full(len(features), label), shares, 0 * shares)
    return _remembering(replace(head, weights=moved), features)


def _moved(
    head: CloseUpHead, features: Floats, labels: Ints, shares: Floats, pulls: Floats
) -> Weights:
    weights, (count, slots, _) = head.weights, head.weights["readout"].shape
    new = vectors_of(weights, features, np.arange(len(features)))
    x = np.concatenate([weights["memory"] / np.float32(LEVELS), new])
    x = (x - weights["usual"]) * x.any(axis=2, keepdims=True)
    targets, own = np.zeros((len(x), count)), np.s_[len(x) - len(new) :]
    scores = np.tensordot(x[own], weights["readout"], ((1, 2), (1, 2)))
    targets[own] = SCALE * (np.eye(count)[labels] - 1 / count) - scores
    freedom = np.where(head.finder.residual, WHOLE_SHARE, 1)
    freedom = freedom.astype(np.float32)[:, None]
    masses = np.append(np.ones(len(x) - len(new)), shares)
    ridge = Ridge((x * freedom).reshape(len(x), -1), masses, centred=False)
    change = ridge.fit(np.ones(len(x), bool), targets, PLAIN_RIDGE)[0]
    change = change.T.reshape(count, slots, -1) * freedom
    means = unit(weights["means"].reshape(count, -1))
    np.add.at(means, labels, pulls[:, None] * unit(new.reshape(len(new), -1)))
    moved = with_readout(weights, weights["readout"] + change)
    return moved | {"means": means.reshape(change.shape)}


def _faults(head: CloseUpHead, features: Floats, label: int) -> tuple[bool, bool]:
    """Tell whether a photo goes to another class, and whether it gets no label."""
    logits = head.contributions(features.astype(np.float32)).sum(axis=1)
    wrong = logits[label] <= LEAD * np.delete(logits, label).max(initial=0)
    return wrong, bool(head.judged(features.astype("f"))[2] < LEAD * head.calibration.threshold)


def _remembering(head: CloseUpHead, features: Floats) -> CloseUpHead:
    more = memory_of(head.weights, features, np.arange(len(features)))["memory"]
    memory = np.concatenate([head.weights["memory"], more])
    return replace(head, weights=head.weights | {"memory": memory})
