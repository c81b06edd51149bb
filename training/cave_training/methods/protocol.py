"""All that evaluation knows of a method: a photo and a box in, scores and concept maps out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from cave.arrays import Bools, Floats
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame, Framing

Masking = Literal["input", "colour", "crop"]
BASELINE = "baseline"  # among a verdict's others: a linear classifier on the same backbone


class Verdict(NamedTuple):
    logits: Floats  # classes; all 0 if nothing matched
    confidence: float
    recognition: float  # higher for a photo of a known class
    recognised: bool
    others: Mapping[str, Floats] = {}  # the logits of models that are scored alongside, by name


class Found(NamedTuple):
    """One concept in one photo."""

    map: Floats  # H, W, on the canvas
    importance: float  # to the class's logit, here
    lead: float | None = None  # over the other classes, if the method has one


class Look(Protocol):
    """A method's view of one photo."""

    @property
    def frame(self) -> Frame: ...

    def verdict(self) -> Verdict: ...

    def concepts(self, name: str) -> dict[int, Found]:
        """Return the concepts of the class `name` that the photo shows."""

    def masked(self, kept: Bools, masking: Masking) -> Floats:
        """Return logits (n, classes) when only the pixels in each of `kept` (n, H, W) are shown."""


class Method(Protocol):
    @property
    def classes(self) -> list[str]: ...

    @property
    def framing(self) -> Framing: ...

    def look(self, photo: Photo, place: Box | Frame) -> Look: ...


@dataclass(frozen=True)
class OtherMethod:
    """A method in CAVE's place, and what a report says about it."""

    method: Method
    name: str
    classes: tuple[str, ...]  # those that it has concepts of
    masking: tuple[Masking, ...]  # its own way to hide pixels, if it has one
    setting: dict[str, Any]  # This tells one fit from another by the same method.
    note: str
    classifies: bool = False  # A post-hoc method does not, since it explains another model.
