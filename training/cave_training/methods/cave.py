"""CAVE behind evaluation's protocol. An ablation is the same with another head or attribution."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from cave.arrays import Bools, Floats, Weights
from cave.engine import Engine, Reading
from cave.head.base import CellHead
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame, Framing
from cave_training.methods.protocol import BASELINE, Found, Masking, Verdict

Attribute = Callable[[Reading, int, list[int]], Floats]  # (reading, class, concepts) to (n, H, W)
Masked = Callable[[Reading, Bools, Masking], Floats]  # This is `Look.masked`, for a reading.


@dataclass(frozen=True)
class Cave:
    engine: Engine
    baseline: Weights | None = None
    variants: Mapping[str, CellHead] = field(default_factory=dict)  # scored on the same features
    attribute: Attribute | None = None  # in place of the tracer
    top: int | None = None  # Only this many of each class's first concepts are traced.
    masked: Masked | None = None

    @property
    def classes(self) -> list[str]:
        return self.engine.head.classes

    @property
    def framing(self) -> Framing:
        return self.engine.framing

    def look(self, photo: Photo, place: Box | Frame) -> "CaveLook":
        return CaveLook(self, self.engine.read(photo, place))


@dataclass(frozen=True)
class CaveLook:
    cave: Cave
    reading: Reading

    @property
    def frame(self) -> Frame:
        return self.reading.frame

    def verdict(self) -> Verdict:
        cave, reading, match = self.cave, self.reading, self.reading.match
        others = {
            name: head.match(reading.features, match.counted).logits
            for name, head in cave.variants.items()
        }
        if cave.baseline and reading.pooled is not None:
            others[BASELINE] = cave.baseline["weight"] @ reading.pooled + cave.baseline["bias"]
        calibration = cave.engine.head.calibration
        confidence = float(calibration.probabilities(match.logits).max())
        recognised = bool(calibration.recognises(np.array(match.recognition)))
        return Verdict(match.logits, confidence, match.recognition, recognised, others)

    def concepts(self, name: str) -> dict[int, Found]:
        cave, match, label = self.cave, self.reading.match, self.cave.classes.index(name)
        contributions = match.contributions[label]
        if not (present := np.flatnonzero(contributions[: cave.top]).tolist()):
            return {}
        maps = (cave.attribute or cave.engine.maps)(self.reading, label, present)
        return {
            i: Found(values, float(contributions[i]), match.lead(label, i))
            for i, values in zip(present, maps, strict=True)
        }

    def masked(self, kept: Bools, masking: Masking) -> Floats:
        assert self.cave.masked
        return self.cave.masked(self.reading, kept, masking)
