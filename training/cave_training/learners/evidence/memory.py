"""What a bundle keeps of its photos, so that it can be fitted and calibrated again without them."""

from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter
from safetensors.numpy import load

from cave.arrays import Floats, Ints
from cave.bundle.writing import tensor_file
from cave.close_ups.finder import Finder
from cave_training.learners.entries import Entry
from cave_training.learners.evidence.reader import Table


class _Facts(NamedTuple):
    entries: list[Entry]
    classes: list[str]
    origin: str
    views: float


@dataclass(frozen=True)
class Memory:
    """The objects of a model. Those that it was trained on come first."""

    entries: list[Entry]
    table: Table
    labels: Ints  # of those first objects, as they were in training
    folds: Ints  # likewise
    classes: list[str]  # likewise; a label beyond them is for no class
    looks: Floats  # classes, slots, C: each concept's vector, even if it is switched off
    origin: str  # identifies the finder that training made, and so what its parts' numbers mean
    views: float  # for each of the first objects

    def encode(self) -> bytes:
        facts = TypeAdapter(_Facts).dump_json(
            _Facts(self.entries, self.classes, self.origin, self.views)
        )
        own = {"labels": self.labels, "folds": self.folds, "looks": self.looks}
        return tensor_file(vars(self.table) | own | {"facts": np.frombuffer(facts, np.uint8)})

    @classmethod
    def decode(cls, content: bytes) -> "Memory":
        arrays = load(content)
        facts = TypeAdapter(_Facts).validate_json(arrays.pop("facts").tobytes())
        labels, folds, looks = map(arrays.pop, ("labels", "folds", "looks"))
        return cls(
            table=Table(**arrays), labels=labels, folds=folds, looks=looks, **facts._asdict()
        )


def identity(finder: Finder) -> str:
    arrays = (values.tobytes() for _, values in sorted(finder.weights.items()))
    return sha256(b"".join(arrays)).hexdigest()[:16]
