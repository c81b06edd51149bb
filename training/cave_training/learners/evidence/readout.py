"""Fit the readout. All of it comes from the given objects, so a fold left out shapes nothing."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cave.arrays import Bools, Floats, Ints, Weights
from cave.close_ups.finder import Finder
from cave.close_ups.head import described
from cave_training.learners.evidence.reader import Table
from cave_training.learners.evidence.stages import Rows, Stage, staged_readout
from cave_training.learners.evidence.views import Change

SCALE = 0.25  # A slot may then pay several times its usual share before it is capped.
COVERED_WEIGHT = 0.3  # of another view's
WHITENING = 0.15, 0.15, 0.5  # The early tokens get more, since their main directions are light.
FLOOR, MOST_WHITENED = 0.05, 1000  # of the mean variance; and objects
NOISE = 0.02  # of the mean feature's square: what varies less may be int8's rounding
MOST_TURNED = 1 / 3  # A change that turns more of a class into one other is not for that class.
FIRM = 0.6  # of the usual score: the least with which a view counts as turned
AT_ONCE = 256  # rows


class Readout(NamedTuple):
    weights: Weights
    unfit: set[tuple[int, Change]]  # the classes, each with a change that it does not survive


def fit_readout(table: Table, labels: Ints, folds: Ints, count: int, finder: Finder) -> Readout:
    """Fit `count` rows to the objects' `labels`. An object whose label is negative is left out."""
    rows = np.flatnonzero(labels[table.owners] >= 0)
    owners, changes = table.owners[rows], table.changes[rows]
    labels, folds, plain = labels[owners], folds[owners], changes == Change.PLAIN
    members = labels[:, None] == np.arange(count)
    balance = 1 / members.sum(axis=0)[labels]
    balance = balance * np.where(changes == Change.COVERED, COVERED_WEIGHT, 1)
    balance /= balance.mean()
    alone = len(np.unique(labels)) < 2  # With no classes to tell apart, it scores likeness.
    some = rows[plain][:: 1 + plain.sum() // MOST_WHITENED]
    weights = _whitening(table.features[some].astype(np.float32), centred=not alone)
    x = vectors_of(weights, table.features, rows)
    present = np.asarray(x.any(axis=2))
    means = np.tensordot((members * plain[:, None]).T.astype(np.float32), x, 1)
    weights["means"] = means / np.maximum(plain @ (1.0 * members), 1).astype("f")[:, None, None]
    if alone:
        readout = SCALE * weights["means"] / x.shape[1]
        zeros = {"usual": 0 * x[0], "bias": 0 * readout[..., 0]}
        return Readout(weights | zeros | {"readout": readout}, set())

    counted = (balance[:, None] * present).astype(np.float32)
    usual = np.einsum("ns,nsd->sd", counted, x) / counted.sum(axis=0).clip(min=1e-9)[:, None]
    if finder.marking:  # That there is a mark at all is what tells.
        usual[finder.marking] = 0
    x -= usual
    x *= present[..., None]
    targets, views = members - balance @ members / len(labels), len(rows) / plain.sum()
    every, last = Rows(x, targets, balance, folds, views), finder.residual
    unfit: set[tuple[int, Change]] = set()
    if not plain.all():
        stage = Stage(replace(every, weights=balance * plain), last if last.all() else ~last)
        unfit = _unfit(stage.held_out(), labels, changes, owners)
    kept = np.array([pair not in unfit for pair in zip(labels, changes, strict=True)])
    readout = staged_readout(replace(every, weights=balance * kept), last, finder.outlines)
    return Readout(with_readout(weights | {"usual": usual}, SCALE * readout), unfit)


def with_readout(weights: Weights, readout: Floats) -> Weights:
    """Set the readout, with the bias by which a slot's usual close-up pays nothing."""
    return weights | {"readout": readout, "bias": -(readout * weights["usual"]).sum(axis=2)}


def vectors_of(weights: Weights, features: Floats, rows: Ints) -> Floats:
    """Describe some `rows` of `features` (n, slots, 3, C), as vectors (rows, slots, D)."""
    slots, *shape = features.shape[1:]
    vectors = np.empty((len(rows), slots, shape[0] * shape[1]), np.float32)
    for start in range(0, len(rows), AT_ONCE):
        some = features[rows[start : start + AT_ONCE]].astype(np.float32).reshape(-1, *shape)
        vectors[start : start + AT_ONCE] = described(weights, some).reshape(-1, *vectors.shape[1:])
    return vectors


def _whitening(features: Floats, centred: bool) -> Weights:
    every = features.reshape(-1, *features.shape[2:])
    shown = every[every.any(axis=(1, 2))] if every.any() else every
    centre, matrices = shown.mean(axis=0) * centred, []
    by_feature = (shown - centre).transpose(1, 0, 2)
    for values, usual, power in zip(by_feature, centre, WHITENING, strict=True):
        variances, axes = np.linalg.eigh(values.T @ values / len(values))
        floor = FLOOR * variances.mean() + NOISE * (usual**2).mean() + 1e-9
        scales = (variances.clip(min=0) + floor) ** -power
        matrices.append(axes * scales @ axes.T)  # Turned back, so that a row suits a later fit too.
    return {"centre": centre, "whitening": np.array(matrices, np.float32)}


def _unfit(scores: Floats, labels: Ints, changes: Ints, owners: Ints) -> set[tuple[int, Change]]:
    """Find the changes that turn a class into another, from fits that saw only plain views."""
    plain: Bools = changes == Change.PLAIN
    answers, best = scores.argmax(axis=1), scores.max(axis=1)
    right = np.isin(owners, owners[plain & (answers == labels)])
    # A view that has only lost its evidence goes to some class too, but faintly.
    answers = np.where(best >= FIRM * np.median(best[plain]), answers, labels)
    unfit = set()
    for change in map(Change, np.unique(changes[~plain])):
        for label in np.unique(labels).tolist():
            own = answers[right & (changes == change) & (labels == label)]
            turned = np.bincount(own[own != label], minlength=1)
            if turned.max() > MOST_TURNED * len(own):
                # The other class's views would look like this one's, too.
                unfit |= {(label, change), (int(turned.argmax()), change)}
    return unfit
