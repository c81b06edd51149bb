"""Each head's arithmetic, as a graph. Cells are rows, and `counted` is (cells, 1)."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from cave.arrays import Ints
from cave.head import inspection
from cave.head.gated import FAINT, GatedHead
from cave.head.matching import BACKGROUND, CLEAREST, PLAIN_PART, Head
from cave.standalone.graph import NEVER, Standard


class Paid(NamedTuple):
    payments: str  # cells, classes
    winners: str  # cells, classes, concepts: 1 for the one that takes that payment
    recognition: str  # 1, 1


def paid_by(add: Standard, head: Head, cells: str, counted: str) -> Paid:
    if isinstance(head, inspection.InspectionHead):
        return _inspection(add, head, cells, counted)
    if isinstance(head, GatedHead):
        return _gated(add, head, cells, counted)
    return _matching(add, head, cells, counted)


def _matching(add: Standard, head: Head, cells: str, counted: str) -> Paid:
    cosines = add("Sub", add("MatMul", cells, head.vectors.T), 1.0 - head.vectors.any(axis=1))
    best, weights = add.most(cosines), add.floats(counted)
    winner = add("ArgMax", cosines, axis=1)
    owner = add("Gather", head.owners.astype(np.int64), winner)
    rivals = add("Where", add("Equal", owner, head.owners.astype(np.int64)), -1.0, cosines)
    lead = add("Sub", best, add.most(rivals))
    price = lead if head.payment == "lead" else add("Add", best, 1.0)
    if head.parts is not None:
        parts = head.part_of.astype(np.int64)
        others = add("Where", add("Equal", add("Gather", parts, winner), parts), -1.0, cosines)
        plain = add("Div", add("Sub", best, add.most(others)), PLAIN_PART)
        price = add("Mul", price, add("Clip", plain, 0.0, 1.0))
    won = add("Mul", add.floats(add("Equal", owner, np.arange(len(head.classes)))), weights)
    count = add.total(weights, 0)
    payments = add("Mul", won, add("Div", price, add("Mul", count, 2.0)))

    top = add.total(add("Mul", won, add.winners(add.total(payments, 0), len(head.classes))), 1)
    ground = add.most(add("Where", head.owners == BACKGROUND, cosines, -1.0))
    scores = {"lead": lead, "background": add("Sub", best, ground), "match": best}
    clarity = add("Mul", top, scores[head.calibration.score])
    few = add("Max", add("Round", add("Mul", count, CLEAREST)), 1.0)
    clearest = _highest(add, add("Where", counted, clarity, NEVER), few)
    winners = add.winners(_by_class(add, cosines, head.rows), head.most_concepts)
    return Paid(payments, winners, add("Div", add.total(clearest, 0), few))


def _gated(add: Standard, head: GatedHead, cells: str, counted: str) -> Paid:
    weights, classes, (distinct, columns) = head.weights, len(head.classes), head.distinct
    cosines = add("Sub", add("MatMul", cells, distinct.T), 2.0 * ~distinct.any(axis=1))
    near = _by_class(add, cosines, [columns[rows] for rows in head.rows])
    barred = add.most(_by_class(add, cosines, [columns[head.owners == BACKGROUND]]))
    best, barred = add.reshape(add.most(near), -1, classes), add.reshape(barred, -1, 1)
    allowed = add("And", counted, add("GreaterOrEqual", add.most(best), barred))

    usual, typical, known = (
        add.most(add("MatMul", cells, weights[name].T)) for name in ("usual", "parts", "known")
    )
    logits = add("MatMul", cells, weights["gate"][:, None])
    gate = _shares(add, add("Sum", logits, add("Mul", usual, weights["pull"]), typical), allowed)
    scores = add("Gemm", cells, weights["readout"].T, weights["bias"])
    paid = add("Mul", gate, add("Clip", scores, 0.0, 1.0))
    open_ = add.floats(add("GreaterOrEqual", best, barred))
    payments = add("Mul", add.cut(paid, 1, 0, classes), open_)

    strangers = add("Mul", add.total(paid, 0), 1.0 * (np.arange(len(weights["bias"])) >= classes))
    ahead = add("Greater", add.most(add.total(payments, 0)), add.most(strangers))
    familiarity = add("Relu", add.total(add("Mul", gate, known), 0))
    winners = add.winners(near, head.most_concepts)
    return Paid(payments, winners, add("Mul", familiarity, add.floats(ahead)))


def _inspection(add: Standard, head: inspection.InspectionHead, cells: str, counted: str) -> Paid:
    weights, normal, classes = head.weights, head.normal or 0, len(head.classes)
    nearness, (usual, spread) = (
        add.most(add("MatMul", cells, weights["usual"].T)),
        weights["novelty"],
    )
    novelty = add("Div", add("Sub", usual, nearness), spread)
    doubts = add("Mul", add("Sub", novelty, inspection.STRANGE), inspection.STEEPNESS)
    novel = kinds = add("Add", add("Mul", doubts, 0.0), 1.0)
    if weights["bias"].size:
        hidden = add("Relu", add("Gemm", cells, weights["hidden"].T, weights["lift"]))
        margins = add("Gemm", hidden, weights["readout"].T, weights["bias"])
        margin = add("Sub", add.most(margins), add.most(add("LogSoftmax", margins)))
        mixed, (slope, offset) = (
            add("Add", margin, add("Mul", novelty, inspection.MIXED)),
            weights["odds"],
        )
        doubts = add("Max", doubts, add("Add", add("Mul", mixed, slope), offset))
        novel = add.floats(add("LessOrEqual", margin, 0.0))
        kinds = add("Softmax", add("Mul", margins, weights["sharpness"]))

    count = add.total(add.floats(counted), 0)
    few = add("Min", count, float(inspection.DECIDING))
    odds = add("Div", add.total(_highest(add, add("Where", counted, doubts, NEVER), few), 0), few)
    beyond = add("Relu", add("Sub", add("Abs", odds), inspection.SUREST))
    excess = add("Sub", beyond, add("Log", add("Add", beyond, 1.0)))
    odds = add("Sub", odds, add("Mul", add("Sign", odds), excess))
    places = np.eye(classes)
    others = add("Mul", add("MatMul", kinds, np.delete(places, normal, 0)), add("Sigmoid", odds))
    scores = add("Add", others, add("Mul", add("Sigmoid", add("Neg", odds)), places[normal]))

    concepts = np.eye(head.most_concepts)
    first, last = concepts[[0] * classes], concepts[[len(rows) - 1 for rows in head.rows]]
    winners = add("Add", add("Mul", add.reshape(novel, -1, 1, 1), last - first), first)
    half = add("Ceil", add("Mul", count, 0.5))
    upper = _highest(add, add("Where", counted, nearness, NEVER), half)
    median = add("Relu", add("ReduceMin", upper))
    return Paid(add("Mul", _shares(add, doubts, counted), scores), winners, median)


def _by_class(add: Standard, cosines: str, columns: list[Ints]) -> str:
    """(cells, groups, the most columns of any)."""
    places = np.full((len(columns), max(1, *map(len, columns))), -1)
    for row, own in zip(places, columns, strict=True):
        row[: len(own)] = own
    return add("Where", places >= 0, add("Gather", cosines, places.clip(min=0), axis=1), -2.0)


def _shares(add: Standard, logits: str, allowed: str) -> str:
    shares = add("Softmax", add("Where", allowed, logits, NEVER), axis=0)
    usual = add.total(add("Mul", shares, shares), 0)
    shares = add(
        "Mul", add("Relu", add("Sub", shares, add("Mul", usual, FAINT))), add.floats(allowed)
    )
    return add("Div", shares, add("Max", add.total(shares, 0), 1e-30))


def _highest(add: Standard, values: str, count: str) -> str:
    return add("TopK", values, add("Cast", add.reshape(count, 1), to=TensorProto.INT64), axis=0)
