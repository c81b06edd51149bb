"""A stored discovery, behind evaluation's protocol."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import softmax

from cave import Model
from cave.arrays import Bools, Floats
from cave.engine import Engine, Reading
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame, Framing
from cave_research.posthoc.hu_mcd import HuMcd
from cave_research.posthoc.runner import Finder, load_finder
from cave_training.methods.protocol import Found, Masking, OtherMethod, Verdict


def load_discovery(folder: Path, model: Model, work: Path | None) -> OtherMethod:
    fitted, discovery = load_finder(folder, model, work)
    name, own = discovery.options.method, (fitted.masking,) if isinstance(fitted, HuMcd) else ()
    return OtherMethod(
        _Discovered(model.engine, fitted),
        name + "".join(f" ({masking})" for masking in own if masking != "input"),
        tuple(discovery.classes),
        own,
        discovery.setting(),
        f"These are the concepts that {name.upper()} found for {discovery.explains()}, not CAVE's.",
    )


@dataclass(frozen=True)
class _Discovered:
    engine: Engine  # It frames the photo, and gives the activations that most methods read.
    fitted: Finder

    @property
    def classes(self) -> list[str]:
        return self.fitted.classifier.classes

    @property
    def framing(self) -> Framing:
        return self.engine.framing

    def look(self, photo: Photo, place: Box | Frame) -> "_Look":
        return _Look(self.fitted, self.engine.read(photo, place))


@dataclass(frozen=True)
class _Look:
    fitted: Finder
    reading: Reading

    @property
    def frame(self) -> Frame:
        return self.reading.frame

    def verdict(self) -> Verdict:
        """Return the explained classifier's verdict. With no threshold, it labels every photo."""
        logits = self.masked(np.ones_like(self.reading.image[:1], bool), "colour")[0]
        return Verdict(logits, float(softmax(logits).max()), float(logits.max()), True)

    def concepts(self, name: str) -> dict[int, Found]:
        return self.fitted.explain(self.reading, name)

    def masked(self, kept: Bools, masking: Masking) -> Floats:
        return self.fitted.classifier.logits(self.reading, kept, masking)
