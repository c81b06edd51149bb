"""What a bundle keeps of its photos, from which it is calibrated again without them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter
from safetensors.numpy import load

from cave.arrays import Floats, Ints, Weights
from cave.bundle.writing import tensor_file
from cave.head.inspection import InspectionHead, Signs, log_odds_of, signs_of
from cave_training.learners.base import Validation
from cave_training.learners.entries import UNUSED, Answered, Entry
from cave_training.learners.inspection.normal import novelty_of

KEPT = 16  # of a photo's most novel cells, and as many of the perceptron's


class Kept(NamedTuple):
    """The cells that decide some photos, each as seen by weights that left that photo out."""

    cells: Floats  # photos, cells, C; in half precision
    nearness: Floats  # photos, cells
    margins: Floats  # photos, cells, the classes that the perceptron knows
    recognition: Floats

    @classmethod
    def of(cls, weights: Weights, cells: Floats) -> "Kept":
        signs = signs_of(weights, cells)
        novel, rest = np.split(np.argsort(signs.nearness), [KEPT])
        rows = np.append(novel, rest[np.argsort(-signs.mixed[rest], kind="stable")[:KEPT]])
        rows = np.resize(rows, 2 * KEPT)
        own = signs.nearness[rows], signs.margins[rows], np.median(signs.nearness).clip(min=0)
        return cls(cells[None, rows].astype(np.float16), *(np.array([x], "f") for x in own))

    @classmethod
    def joined(cls, parts: Sequence["Kept"]) -> "Kept":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class _Facts(NamedTuple):
    entries: list[Entry]
    labels: list[str]
    baseline: list[int]
    trained: tuple[int, int]
    settings: dict[str, Any]


@dataclass(frozen=True)
class Memory:
    entries: list[Entry]  # Those that it was trained on come first.
    kept: Kept
    labels: list[str]  # of those first ones, as they were in training
    baseline: list[int]  # the linear classifier's answers to them
    trained: tuple[int, int]  # the rows of `usual` and of `hidden` that come before any lesson's
    settings: dict[str, Any]
    lessons: Mapping[str, Floats]  # each taught photo's cells, by its key

    def encode(self) -> bytes:
        facts = TypeAdapter(_Facts).dump_json(_Facts(*(getattr(self, n) for n in _Facts._fields)))
        own = self.kept._asdict() | dict(sorted(self.lessons.items()))
        return tensor_file(own | {"facts": np.frombuffer(facts, np.uint8)})

    @classmethod
    def decode(cls, content: bytes) -> "Memory":
        arrays = load(content)
        facts = TypeAdapter(_Facts).validate_json(arrays.pop("facts").tobytes())
        kept = Kept(*map(arrays.pop, Kept._fields))
        return cls(kept=kept, lessons=arrays, **facts._asdict())

    def untaught(self, weights: Weights) -> Weights:
        """Return a head's weights without its lessons."""
        (usual, hidden), kinds = self.trained, self.kept.margins.shape[2]
        own = {"usual": weights["usual"][:usual], "readout": weights["readout"][:kinds, :hidden]}
        own |= {name: weights[name][:hidden] for name in ("hidden", "lift")}
        return weights | own | {"bias": weights["bias"][:kinds]}

    def nearness(self, weights: Weights) -> Floats:
        """Return the kept cells' nearness, now that some cells have been taught to be normal."""
        taught = self.kept.cells.astype(np.float32) @ weights["usual"][self.trained[0] :].T
        return np.maximum(self.kept.nearness, taught.max(axis=2, initial=-1))

    def novelty(self, head: InspectionHead) -> Floats:
        """Fit the head's novelty to the normal photos that it did not learn."""
        labels = [
            *self.labels,
            *(e.label if e.calibrates else "" for e in self.entries[len(self.labels) :]),
        ]
        good = np.array(labels) == head.classes[head.normal or 0]
        subjects = len({entry.group for entry, own in zip(self.entries, good, strict=True) if own})
        return novelty_of(self.kept.nearness[good], subjects, head.false_alarm_rate)


@dataclass(frozen=True)
class Inspected(Answered):
    head: InspectionHead
    memory: Memory

    @classmethod
    def of(cls, head: InspectionHead, memory: Memory) -> "Inspected":
        """Answer each photo. A defect gets no help from lessons, so that none raises a limit."""
        weights, (usual, spread) = head.weights, head.weights["novelty"]
        labels: Ints = np.array(
            [UNUSED if e.left_out else head.classes.index(e.label) for e in memory.entries]
        )
        hidden, lift = (weights[name][memory.trained[1] :] for name in ("hidden", "lift"))
        kept, logits = memory.kept, []
        for cells, near, margins, label in zip(
            kept.cells, memory.nearness(weights), kept.margins, labels, strict=True
        ):
            margins = margins if margins.size else np.tile(weights["bias"], (len(cells), 1))
            if label == head.normal:
                taught = (cells.astype(np.float32) @ hidden.T + lift).clip(min=0)
                margins = margins + taught @ weights["readout"][:, memory.trained[1] :].T
            signs = Signs(near, (usual - near.astype(float)) / spread, margins.astype(float))
            gate, scores = head.scored(signs, log_odds_of(weights, signs))
            logits.append(gate @ scores)
        folds = np.array([entry.fold for entry in memory.entries])
        answers = labels, folds, np.array(logits)[..., None], kept.recognition
        return cls(head, memory.entries, *answers, memory)

    def validation(self, with_linear: bool = True) -> Validation:
        baseline = np.pad(self.memory.baseline, (0, len(self.entries) - len(self.memory.baseline)))
        found = self._answers(self.folded)
        return replace(found, baseline=baseline[self.scored], settings=self.memory.settings)
